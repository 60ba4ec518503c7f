"""Digests by which a folder knows its tasks again. They are stored, so how they are computed is part of its format."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from verl_agentic.episode import Task
from verl_agentic.runs.episodes import plain


def training_digest(tasks: Iterable[Task]) -> str:
    return _digest([[task.id, task.prompt, task.answer, sorted(task.extra.items())] for task in tasks])


def held_out_digest(tasks: Iterable[Task]) -> str:
    """It leaves out the ids and the messages before the question, in which the recipes of a comparison may differ."""
    return _digest([[task.prompt[-1:], task.answer, sorted(task.extra.items())] for task in tasks])


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=plain).encode()).hexdigest()
