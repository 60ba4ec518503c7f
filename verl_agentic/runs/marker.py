"""A checkpoint's `agentic.json`. It holds what verl doesn't save, and is written last to mark the rest as complete."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from verl_agentic.episode import Episode, Group, Task
from verl_agentic.errors import TrainingError
from verl_agentic.plugin.base import State
from verl_agentic.runs.episodes import decode_group, encode_group, plain
from verl_agentic.runs.files import check_version, reading, write_atomically

MARKER = "agentic.json"
VERSION = 1
"""It also stands for the layout of the bundled plugins' states."""
_TYPE = "$type"


@dataclass(frozen=True)
class Marker:
    step: int = 0
    states: dict[str, State] = field(default_factory=dict)
    """By the name of the plugins that share each."""
    kl_coefficient: float | None = None
    """That of verl's KL in reward, which may adapt."""
    untrained_tasks: Sequence[Task] = ()
    """The tasks that an asynchronous run had drawn and not yet trained."""
    phase: str | None = None
    """The name of the phase that saved it, in a run that has phases."""


def write_marker(checkpoint: Path, marker: Marker) -> None:
    record = {"version": VERSION, **plain(marker), "states": encode_states(marker.states)}
    write_atomically(checkpoint / MARKER, [json.dumps(record, default=plain)])


def read_marker(checkpoint: Path) -> Marker:
    """A checkpoint of stock verl has no such file, and only its name tells its step."""
    if not (file := checkpoint / MARKER).exists():
        return Marker(step_of(checkpoint) or 0)
    with reading(file, "a checkpoint's state"):
        record = json.loads(file.read_bytes())
        check_version(record, VERSION, file)
        tasks = [Task(**task) for task in record["untrained_tasks"]]
        states = decode_states(record["states"])
        return Marker(record["step"], states, record["kl_coefficient"], tasks, record.get("phase"))


def step_of(checkpoint: Path) -> int | None:
    """None unless the folder is named `global_step_N`."""
    start, _, digits = checkpoint.name.rpartition("_")
    return int(digits) if start == "global_step" and digits.isdecimal() else None


def encode_states(states: Mapping[str, State]) -> dict[str, Any]:
    """Plugins' states as JSON values. What comes back equals what was saved, or saving is refused.

    A task's columns and an episode's labels are the exception: as in an episode file, they come back as JSON values.
    """
    return {name: _encode(state, name) for name, state in states.items()}


def decode_states(record: Mapping[str, Any]) -> dict[str, State]:
    return {name: _decode(state) for name, state in record.items()}


def _encode(value: Any, owner: str) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if type(value) is list:
        return [_encode(item, owner) for item in value]
    if type(value) is tuple:
        return {_TYPE: "tuple", "value": _encode(list(value), owner)}
    if type(value) is dict:
        if _TYPE not in value and all(isinstance(key, str) for key in value):
            return {key: _encode(item, owner) for key, item in value.items()}
        return {_TYPE: "dict", "value": _encode([list(pair) for pair in value.items()], owner)}
    if isinstance(value, Task):
        return {_TYPE: "task", "value": _as_json(value)}
    if isinstance(value, Episode):
        return {_TYPE: "episode", "value": _as_json(encode_group(Group(Task("", []), [value])))}
    raise TrainingError(
        f"the state of '{owner}' holds a {type(value).__name__}, which cannot be saved. "
        "Use numbers, text, lists, tuples, dicts, tasks and episodes."
    )


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(value, default=plain))


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    match value.get(_TYPE):
        case None:
            return {key: _decode(item) for key, item in value.items()}
        case "tuple":
            return tuple(_decode(value["value"]))
        case "dict":
            return dict(_decode(value["value"]))
        case "task":
            return Task(**value["value"])
        case "episode":
            return decode_group(value["value"], "an episode in a plugin's state").episodes[0]
    raise ValueError(f"a value has the unknown type {value[_TYPE]!r}")
