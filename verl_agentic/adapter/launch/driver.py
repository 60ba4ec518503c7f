"""The process that trains. It has a POSIX session of its own, so that all it starts can be found and ended.

Its standard input is a socket, which brings its log, the run's lock, and pickled recipes with their secrets. It writes
events as JSON lines to a given descriptor.
"""

import importlib
import json
import os
import pickle
import shutil
import socket
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from verl_agentic.adapter.cluster import connect
from verl_agentic.adapter.launch.fork_server import preloading, set_torch_threads
from verl_agentic.adapter.launch.hand_over import hand_over
from verl_agentic.adapter.launch.local_ray import can_fork_workers, connect_with_forks
from verl_agentic.adapter.launch.shared_workers import SharedWorkers
from verl_agentic.adapter.launch.supervisor import Report, end_session
from verl_agentic.errors import InputError, TrainingError
from verl_agentic.recipe.recipe import Recipe
from verl_agentic.redaction import add_secrets, redact_output
from verl_agentic.runs.folder import RunFolder


def main(descriptor: int, scratch: str) -> None:
    os.set_inheritable(descriptor, False)
    events = os.fdopen(descriptor, "w", buffering=1)

    def report(event: str, value: Any) -> None:
        events.write(json.dumps([event, value]) + "\n")

    with suppress(Exception), preloading():  # What fails here fails again when there is a log.
        importlib.import_module("tensordict")  # Meanwhile the command checks the recipe.
    lock = _receive_log_and_lock(scratch)
    environment, backend, config, key_variables, work, secrets = pickle.load(sys.stdin.buffer)
    os.environ.clear()
    os.environ.update(environment)
    add_secrets(secrets)
    log = RunFolder(config.agentic.run_dir).log
    redact_output()  # Ray prints its workers' output through this process's streams, until it exits.
    threading.Thread(target=_end_with_parent, args=(scratch,), daemon=True).start()
    try:
        report("status", "Starting Ray")
        if can_fork_workers(backend, config):
            connect_with_forks(config, scratch, private=(descriptor, lock))
        else:
            connect(backend, config, config.agentic.pack_trees, scratch, key_variables)
        set_torch_threads()
        # Unpickling imports the recipes' own files. They may import verl, which `connect` had to prepare for.
        recipes, previous_model = pickle.loads(work)
        if previous_model:
            report("status", "Taking over the weights")
            hand_over(previous_model, recipes[0])
        _train_all(recipes, report)
    except Exception as error:
        traceback.print_exc()
        cause = error
        while getattr(cause, "cause", None) is not None:  # Ray wraps what a worker raises.
            cause = cause.cause  # type: ignore[attr-defined]
        if isinstance(cause, InputError | TrainingError):
            report("input_error" if isinstance(cause, InputError) else "error", str(cause))
        else:
            report("error", f"{type(cause).__name__}: {cause}\nThe traceback is in {log}.")
    else:
        report("done", None)


def _receive_log_and_lock(scratch: str) -> int:
    """Sends all output to the log, and returns the lock's descriptor."""
    with socket.socket(fileno=os.dup(sys.stdin.fileno())) as command:
        _, descriptors, _, _ = socket.recv_fds(command, 1, 2)
    if not descriptors:
        _end_with_parent(scratch)
    log, lock = descriptors
    for stream in (sys.stdout, sys.stderr):
        os.dup2(log, stream.fileno())
    os.close(log)
    return lock


def _train_all(recipes: Sequence[Recipe], report: Report) -> None:
    """Reports `next` between two recipes. This process's output already goes to the first recipe's log."""
    from verl_agentic.adapter.launch.one_run import train

    workers = SharedWorkers()
    train(recipes[0], report, workers.start)
    for recipe in recipes[1:]:
        report("next", None)
        with _output_to(recipe.folder.log):
            train(recipe, report, workers.restart)


@contextmanager
def _output_to(log: Path) -> Iterator[None]:
    originals = {stream: os.dup(stream.fileno()) for stream in (sys.__stdout__, sys.__stderr__) if stream}
    with log.open("ab") as file:
        for stream in originals:
            os.dup2(file.fileno(), stream.fileno())
    try:
        yield
    finally:
        for stream, original in originals.items():
            os.dup2(original, stream.fileno())
            os.close(original)


def _end_with_parent(scratch: str) -> None:
    """Standard input closes when the command dies, also by `kill -9`, which lets it clean up nothing."""
    os.read(sys.stdin.fileno(), 1)
    end_session(os.getpid())
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
