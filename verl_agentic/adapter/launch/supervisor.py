"""Starts the driver process that trains, relays its events, and kills all that it leaves behind."""

import json
import os
import pickle
import signal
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


def launch(recipes: Sequence[Recipe], report: Report, lock: int) -> None:
    """Trains the recipes in turn, on the same workers. However it ends, no process of the run is left.

    The driver inherits `lock`, a file descriptor, so that the run folder stays locked for as long as it lives.
    """
    if recipes[0].phase_recipes:
        (recipe,) = recipes
        return _launch_phases(recipe, report, lock)
    _drive(recipes, report, lock)


def _drive(recipes: Sequence[Recipe], report: Report, lock: int, previous: DictConfig | None = None) -> None:
    """`previous` is the model of the phase before, if the driver must first take over its weights."""
    recipe = recipes[0]
    read_end, write_end = os.pipe()
    with ExitStack() as stack:
        events = stack.enter_context(os.fdopen(read_end))
        log = stack.enter_context(recipe.folder.log.open("ab"))
        # Ray's sockets lie here, and a socket's whole path may have about 100 characters.
        short = "/tmp" if len(tempfile.gettempdir()) > 16 else None
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray-", dir=short, ignore_cleanup_errors=True))
        driver = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "verl_agentic.adapter.launch.driver", str(write_end), scratch],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=(write_end, lock),
            start_new_session=True,
        )
        stack.callback(_end, driver)
        os.close(write_end)
        assert driver.stdin
        with suppress(BrokenPipeError):
            keys = [name for each in recipes for name in key_variables(each)]
            work = pickle.dumps((recipes, previous))
            pickle.dump((recipe.backend, recipe.config, keys, work, known_secrets()), driver.stdin)
            driver.stdin.flush()
        for line in events:
            match json.loads(line):
                case "done", _:
                    return
                case "input_error", message:
                    raise InputError(message)
                case "error", message:
                    raise TrainingError(message)
                case event, value:
                    report(event, value)
        raise TrainingError(f"the training process ended with status {driver.wait()}. See {recipe.folder.log}.")


def _launch_phases(recipe: Recipe, report: Report, lock: int) -> None:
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
            _drive([phase], report, lock, None if resumes else previous)
        previous = phase.config.actor_rollout_ref.model


def _end(driver: subprocess.Popen) -> None:
    # A second Ctrl-C must not interrupt the clean-up after the first.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        end_session(driver.pid)
        driver.communicate()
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
