"""The commands `view`, `data` and `doctor`, which show runs, tasks and machines."""

import errno
import json
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from verl_agentic.cli import argument, option
from verl_agentic.errors import InputError

PORT = 8642
EPISODES_MB = 50


def view(
    folders: Annotated[list[str], argument("RUN_DIR", "A run folder, or a folder of them.")],
    port: Annotated[int | None, option("N", f"The port on 127.0.0.1. By default {PORT}, or any free one.")] = None,
    out: Annotated[Path | None, option("FILE", "Write one HTML file instead of serving.")] = None,
    episodes_mb: Annotated[
        float | None, option("MB", f"About how many megabytes of episodes that file holds. By default {EPISODES_MB}.")
    ] = None,
) -> None:
    """Look at runs' curves and episodes in a browser."""
    from verl_agentic.viewer.page import export
    from verl_agentic.viewer.run import open_runs

    if out and port is not None:
        raise InputError("give only one of --port and --out")
    if episodes_mb is not None and not (out and episodes_mb >= 0):
        raise InputError("--episodes-mb takes a size of 0 or more, and goes with --out")
    runs = open_runs(folders)
    if not out:
        with _listen(port) as listener, suppress(KeyboardInterrupt):
            print(f"The viewer is at http://127.0.0.1:{listener.getsockname()[1]}/ until Ctrl-C.", flush=True)
            from verl_agentic.viewer.server import create_server  # A request waits in the socket's queue meanwhile.

            create_server(runs).run([listener])
        return
    if out.suffix.lower() not in (".html", ".htm"):  # A slip must not overwrite a run's own file.
        raise InputError(f"--out: {out} must end in .html")
    written, steps, problems = export(runs, out, 1e6 * (EPISODES_MB if episodes_mb is None else episodes_mb))
    for problem in problems:
        print(f"Left out: {problem}", file=sys.stderr)
    partly = f" It has the episodes of {written} of {steps} steps; --episodes-mb adds more."
    print(f"Wrote {out}.{partly if written < steps else ''}")


def data(
    file: Annotated[str, argument("FILE", "Parquet, JSON Lines, JSON, CSV or TSV; a pattern; a dataset folder.")],
    prompt: Annotated[str, option("COLUMN", "The column with the prompt; a.b reaches inside a.")] = "",
    answer: Annotated[str, option("COLUMN", "The column with the answer.")] = "",
    id: Annotated[str, option("COLUMN", "The column with the id.")] = "",
    no_prompt: Annotated[bool, option(None, "The environment opens the episodes.", "--no-prompt")] = False,
) -> None:
    """Print a file's tasks as they are read, in JSON Lines."""
    from verl_agentic.data import Columns, read_tasks

    columns = Columns(prompt=prompt or None, answer=answer or None, id=id or None)
    for task in read_tasks(file, columns, needs_prompts=not no_prompt):
        shown = {"id": task.id, "prompt": task.prompt, "answer": task.answer}
        line = json.dumps({**shown, "extra": task.extra} if task.extra else shown, ensure_ascii=False)
        sys.stdout.buffer.write(f"{line}\n".encode())  # JSON is UTF-8, whatever the locale.


def doctor(
    address: Annotated[str, option("HOST:PORT", "A Ray cluster, or `auto`. By default RAY_ADDRESS.")] = "",
) -> int:
    """Check versions, devices, the sandbox and plugins.

    It checks this machine and every node of the cluster, and exits with 1 on a problem.
    """
    from verl_agentic.adapter.doctor import differences, problems, survey
    from verl_agentic.adapter.node_checks import survey_cluster

    surveys = {"this machine": survey()}
    if (address := address or os.environ.get("RAY_ADDRESS", "")) and address != "local":
        surveys |= survey_cluster(address)
    for description in dict.fromkeys(map(str, surveys.values())):
        print(f"{', '.join(node for node, found in surveys.items() if str(found) == description)}\n{description}\n")
    wrong = [f"{node}: {problem}" for node, found in surveys.items() for problem in problems(found)]
    wrong += differences(surveys)
    print("\n".join(f"problem: {problem}" for problem in wrong) or "No problem found.")
    return int(bool(wrong))


def _listen(port: int | None) -> socket.socket:
    wanted = PORT if port is None else port
    try:
        return socket.create_server(("127.0.0.1", wanted))
    except (OSError, OverflowError) as error:
        if port is None and getattr(error, "errno", None) == errno.EADDRINUSE:
            return _listen(0)
        raise InputError(f"--port: cannot listen on {wanted}: {error}") from None
