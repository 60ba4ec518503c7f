"""A checkpoint's `agentic.json`. It holds what verl doesn't save, and is written last to mark the rest as complete."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from verl_agentic.episode import Task
from verl_agentic.plugin.base import State
from verl_agentic.runs.episodes import plain
from verl_agentic.runs.files import check_version, reading, write_atomically
from verl_agentic.runs.state import decode_states, encode_states

MARKER = "agentic.json"
VERSION = 1
"""It also stands for the layout of the bundled plugins' states."""


@dataclass(frozen=True)
class Marker:
    step: int = 0
    states: dict[str, State] = field(default_factory=dict)
    """By the name of the plugins that share each."""
    kl_coefficient: float | None = None
    """That of verl's KL in reward, which may adapt."""
    untrained_tasks: Sequence[Task] = ()
    """The tasks that an asynchronous run had drawn and not yet trained."""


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
        return Marker(record["step"], decode_states(record["states"]), record["kl_coefficient"], tasks)


def step_of(checkpoint: Path) -> int | None:
    """None unless the folder is named `global_step_N`."""
    start, _, digits = checkpoint.name.rpartition("_")
    return int(digits) if start == "global_step" and digits.isdecimal() else None
