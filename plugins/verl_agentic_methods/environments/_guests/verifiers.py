"""Loads an environment of `verifiers`, with a local runtime and our harness in place of its defaults."""

import copy
import inspect
import itertools
import os
import sys
from typing import Any

from verl_agentic_methods.environments._guests.errors import InputError, require

_CLOUD = "pinference.ai"
_HOSTED_RUNTIMES = ("prime", "modal", "e2b")
_HARNESS = "verl_agentic_chat"

_environment: Any = None
_tasks: list[Any] | None = None
"""None for a taskset without an end."""
_has_runtime = False


def prepare(taskset: str, given: dict[str, Any], runtime: dict[str, Any] | None) -> None:
    global _environment, _tasks, _has_runtime
    require("verifiers", 'pip install "verl-agentic[verifiers]"')
    require("verifiers.v1", "it must be version 0.4")
    sys.path.append(os.curdir)
    from verifiers.v1.utils import loaders

    from verl_agentic_methods.environments._guests import verifiers_episode

    sys.modules[_HARNESS] = verifiers_episode
    named = repr([given, runtime])
    if _CLOUD not in named:
        _refuse_default_judges()
    config = loaders.resolve_env_config(
        {**copy.deepcopy(given), "taskset": {**given.get("taskset", {}), "id": taskset}}
    )
    config = config.model_copy(update=_local_seats(config, runtime))
    _refuse_clouds(config.model_dump(mode="json"), "config", named)
    _environment, _has_runtime = loaders.load_environment(config), runtime is not None
    _tasks = list(_environment.taskset) if _environment.taskset.bounded else None


def start(position: int) -> Any:
    from verl_agentic_methods.environments._guests.verifiers_episode import Episode

    if position < 0 or (_tasks is not None and position >= len(_tasks)):
        raise InputError(
            f"the taskset has no task at position {position}" + (f": it has {len(_tasks)}" if _tasks else "")
        )
    task = _tasks[position] if _tasks else next(itertools.islice(_environment.taskset, position, None))
    if not _has_runtime and _runs_commands(task):
        choices = "{type: docker}, or {type: subprocess} to run them as you, with no sandbox"
        raise InputError(f"the task runs commands, which may hold the model's text. Choose a `runtime`: {choices}")
    task.plugged_judges()
    return Episode(_environment, task)


def _local_seats(config: Any, runtime: dict[str, Any] | None) -> dict[str, Any]:
    from verifiers.v1.configs.agent import agent_config_fields
    from verifiers.v1.utils.loaders import default_harness_id

    seats = agent_config_fields(config)
    if len(free := [name for name, seat in seats.items() if seat.client is None]) != 1:
        example = "config: {NAME: {model: MODEL, client: {base_url: URL, api_key_var: VARIABLE}}}"
        raise InputError(f"the policy takes one seat, and {len(free)} are free {free}. Fill another with {example}")
    for name, seat in seats.items():
        harness = seat.harness.id if seat.harness else default_harness_id(config.taskset.id).removeprefix("bash")
        if harness not in ("", "null"):
            raise InputError(f"the seat '{name}' has the harness '{harness}', a program that cannot be forked")
    local = {"harness": {"id": _HARNESS}, "runtime": runtime or {"type": "subprocess"}}
    return {name: type(seat).model_validate({**dict(seat), **copy.deepcopy(local)}) for name, seat in seats.items()}


def _refuse_default_judges() -> None:
    """A task may also make a judge in its own code."""
    from verifiers.v1 import Judge

    initialise = Judge.__init__

    def checked(judge: Any, *args: Any, **kwargs: Any) -> None:
        initialise(judge, *args, **kwargs)
        _refuse_clouds(judge.config.model_dump(mode="json"), type(judge).__name__, "")

    Judge.__init__ = checked


def _refuse_clouds(value: Any, place: str, named: str) -> None:
    """`named` is the text of what the recipe itself asks for."""
    if isinstance(value, dict):
        if _CLOUD in str(value.get("base_url")) and _CLOUD not in named:
            raise InputError(f"{place} would send episodes to {value['base_url']}. Give it a `base_url` in `config`")
        if place.endswith(".runtime") and value.get("type") in _HOSTED_RUNTIMES and repr(value["type"]) not in named:
            raise InputError(f"{place} would run on the service '{value['type']}'. Give it a `type` in `config`")
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        _refuse_clouds(item, f"{place}.{key}", named)


def _runs_commands(task: Any) -> bool:
    from verifiers.v1 import Task

    hooks = [*task.hooks("reward"), *task.hooks("metric")]
    hooks += [own for name in ("setup", "finalize") if (own := getattr(type(task), name)) is not getattr(Task, name)]
    is_given_one = any("runtime" in inspect.signature(hook).parameters for hook in hooks)
    return is_given_one or task.NEEDS_CONTAINER or task.data.image is not None
