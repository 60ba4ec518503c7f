"""`verl-agentic view`: runs' curves and episodes, in a browser."""

from __future__ import annotations

import argparse
import errno
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from verl_agentic.cli.arguments import Commands, add_command
from verl_agentic.errors import InputError

if TYPE_CHECKING:
    from verl_agentic.viewer.run import ViewedRun

USUAL_PORT = 8642
EPISODES_MB = 50


def add_parser(commands: Commands) -> None:
    summary = "look at runs' curves and episodes in a browser"
    parser = add_command(commands, "view", summary, run)
    parser.add_argument("runs", metavar="RUN_DIR", nargs="+", help="a run folder, or a folder of them")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--port", type=int, help=f"the port on 127.0.0.1; by default {USUAL_PORT}, or any free one")
    how.add_argument("--out", metavar="FILE", type=Path, help="write one HTML file instead of serving")
    size = f"about how many megabytes of episodes that file holds; by default {EPISODES_MB}"
    parser.add_argument("--episodes-mb", metavar="MB", type=float, help=size)


def run(args: argparse.Namespace) -> int:
    from verl_agentic.viewer.run import open_runs

    if args.episodes_mb is not None and not (args.out and args.episodes_mb >= 0):
        raise InputError("--episodes-mb takes a size of 0 or more, and goes with --out")
    runs = open_runs(args.runs)
    if args.out:
        _write(runs, args.out, EPISODES_MB if args.episodes_mb is None else args.episodes_mb)
    else:
        _serve(runs, args.port)
    return 0


def _write(runs: list[ViewedRun], out: Path, megabytes: float) -> None:
    from verl_agentic.viewer.one_file import write_one_file

    if out.suffix.lower() not in (".html", ".htm"):  # A slip must not overwrite a run's own file.
        raise InputError(f"--out: {out} must end in .html")
    written, steps = write_one_file(runs, out, megabytes * 1e6)
    partly = f" It has the episodes of {written} of {steps} steps; --episodes-mb adds more." if written < steps else ""
    print(f"Wrote {out}.{partly}")


def _serve(runs: list[ViewedRun], port: int | None) -> None:
    from verl_agentic.viewer.server import ViewerServer

    try:
        server = ViewerServer(runs, USUAL_PORT if port is None else port)
    except (OSError, OverflowError) as error:
        if port is not None or getattr(error, "errno", None) != errno.EADDRINUSE:
            raise InputError(f"--port: cannot listen on {USUAL_PORT if port is None else port}: {error}") from None
        server = ViewerServer(runs, 0)
    with server, suppress(KeyboardInterrupt):
        print(f"The viewer is at {server.url} until Ctrl-C.", flush=True)
        server.serve_forever()
