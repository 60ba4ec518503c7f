"""Starts the driver process that trains, relays its events, and kills all that it leaves behind."""

import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from typing import Any

import psutil
from omegaconf import DictConfig

from verl_agentic.adapter.cluster import address_to_join
from verl_agentic.adapter.node_checks import key_variables
from verl_agentic.errors import InputError, TrainingError
from verl_agentic.recipe.phases import on_first_model
from verl_agentic.recipe.recipe import Recipe
from verl_agentic.redaction import known_secrets

Report = Callable[[str, Any], None]
"""Takes an event and its JSON value: `status`, `notice` or `phase` (text), `begin` (step, total) or `metrics`."""


def check_installed(recipe: Recipe) -> None:
    """Refuses a GPU backend whose libraries this machine needs and lacks."""
    if recipe.backend == "cpu":
        return
    for phase in recipe.phase_recipes:
        check_installed(phase)
    libraries = [recipe.config.actor_rollout_ref.rollout.name]  # The driver imports that one, on any cluster.
    if recipe.backend == "megatron" and not address_to_join(recipe.backend, recipe.config):
        libraries.append("megatron")
    for library in libraries:
        if not find_spec(library):
            remedy = "Install it" if library == "sglang" else f"Install verl-agentic with the extra `{library}`"
            raise InputError(
                f"backend={recipe.backend} needs {library}, which is missing. {remedy}, or set backend=cpu."
            )


class Driver(ExitStack):
    """A process that imports torch while it waits for recipes. Closing this ends it, and all that it started."""

    def __init__(self) -> None:
        super().__init__()
        read_end, write_end = os.pipe()
        self._events = self.enter_context(os.fdopen(read_end))
        # Ray's sockets lie here, and a socket's whole path may have about 100 characters.
        short = "/tmp" if len(tempfile.gettempdir()) > 16 else None
        scratch = self.enter_context(tempfile.TemporaryDirectory(prefix="ray-", dir=short, ignore_cleanup_errors=True))
        self._input, its_input = map(self.enter_context, socket.socketpair())
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "verl_agentic.adapter.launch.driver", str(write_end), scratch],
            stdin=its_input.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=(write_end,),
            start_new_session=True,
        )
        self.callback(_end, self._process)
        os.close(write_end)
        its_input.close()

    def drive(self, recipes: Sequence[Recipe], report: Report, lock: int, previous: DictConfig | None = None) -> None:
        """Trains, then closes. `previous` is the model of the phase before, if its weights must be taken over."""
        with self:
            self._send(recipes, lock, previous)
            for line in self._events:
                match json.loads(line):
                    case "done", _:
                        return
                    case "input_error", message:
                        raise InputError(message)
                    case "error", message:
                        raise TrainingError(message)
                    case event, value:
                        report(event, value)
            status = self._process.wait()
            raise TrainingError(f"the training process ended with status {status}. See {recipes[0].folder.log}.")

    def _send(self, recipes: Sequence[Recipe], lock: int, previous: DictConfig | None) -> None:
        """With the environment as it is now, since a recipe's own files may have changed it."""
        recipe, work = recipes[0], pickle.dumps((recipes, previous))
        keys = [name for each in recipes for name in key_variables(each)]
        job = dict(os.environ), recipe.backend, recipe.config, keys, work, known_secrets()
        with recipe.folder.log.open("ab") as log, suppress(ConnectionError):
            socket.send_fds(self._input, [b"\0"], [log.fileno(), lock])
            self._input.sendall(pickle.dumps(job))


def launch(recipes: Sequence[Recipe], report: Report, lock: int, driver: Driver | None = None) -> None:
    """Trains the recipes in turn, on the same workers. However it ends, no process of the run is left.

    The driver gets `lock`, a file descriptor, so that the run folder stays locked for as long as it lives. It may have
    been started ahead.
    """
    if recipes[0].phase_recipes:
        (recipe,) = recipes
        return _launch_phases(recipe, report, lock, driver)
    (driver or Driver()).drive(recipes, report, lock)


def _launch_phases(recipe: Recipe, report: Report, lock: int, driver: Driver | None) -> None:
    """Each phase that is left gets a driver and workers of its own, so that phases may differ in any key."""
    saved = max(recipe.folder.checkpoint_steps(), default=0)
    previous = None
    for phase in (on_first_model(each, recipe.folder.checkpoints) for each in recipe.phase_recipes):
        place = phase.phase
        assert place
        if saved >= place.run_steps:
            return report("begin", {"step": saved, "total": place.run_steps})
        if saved < place.end:
            report("phase", f"{place}: steps {place.start + 1} to {place.end}")
            folder, resumes = place.first_model(recipe.folder.checkpoints), saved > place.start
            if resumes and folder and not folder.is_dir():
                raise InputError(f"the phase '{place.name}' resumes on the weights in {folder}, which is missing")
            (driver or Driver()).drive([phase], report, lock, None if resumes else previous)
            driver = None
        previous = phase.config.actor_rollout_ref.model


def _end(driver: subprocess.Popen) -> None:
    # A second Ctrl-C must not interrupt the clean-up after the first.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        end_session(driver.pid)
        driver.wait()
    finally:
        signal.signal(signal.SIGINT, handler)


def end_session(leader: int) -> None:
    """Kills every other process of the session that `leader` started, and their children in other sessions."""
    deadline = time.monotonic() + 10
    while (members := _members(leader)) and time.monotonic() < deadline:
        for process in members:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)


def _members(leader: int) -> set[psutil.Process]:
    members: set[psutil.Process] = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == leader:
                family = [process, *process.children(recursive=True)]
                members.update(p for p in family if p.pid != os.getpid() and p.status() != psutil.STATUS_ZOMBIE)
    return members
