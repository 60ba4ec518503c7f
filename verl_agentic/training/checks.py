"""Checks what a plugin has done to a step's groups, so that a fault is blamed on its source."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from verl_agentic.episode import Array, Episode, Group
from verl_agentic.errors import TrainingError
from verl_agentic.plugin.base import Context, Plugin
from verl_agentic.training.loss import RESERVED_NAMES
from verl_agentic.training.rows import is_array


def check_numbers(groups: Sequence[Group], source: object) -> None:
    """Raises if a reward or an array is not finite, or an array has a wrong length or name, and blames `source`."""
    for group in groups:
        for episode in group.episodes:
            if fault := _first_fault(episode):
                name, problem = fault
                raise TrainingError(
                    f"after the {source}, `{name}` of episode {episode.id} of task {group.task.id} {problem}"
                )


def check_finite(groups: Sequence[Group], source: object) -> None:
    """`check_numbers` for the core's own arrays, whose names and lengths are right."""
    arrays = (value for group in groups for episode in group.episodes for value in episode.arrays.values())
    if not all(map(_is_finite, arrays)):
        check_numbers(groups, source)


def _first_fault(episode: Episode) -> tuple[str, str] | None:
    """The name of what is wrong, and how it is wrong."""
    for name in (*episode.arrays, *episode.tables):
        if name in RESERVED_NAMES:
            return name, "has the name of an array that every loss gets from the core. Choose another"
    if not math.isfinite(episode.total_reward):
        return "reward", "is not finite"
    wanted = None
    for name, value in episode.arrays.items():
        if not _is_finite(value):
            return name, "is not finite"
        if is_array(value) and np.shape(value) != (wanted := wanted or (episode.action_tokens,)):
            return name, f"has shape {np.shape(value)} for {episode.action_tokens} action tokens"
    return None


def _is_finite(value: Array | float) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    finite = np.isfinite(value)
    return bool(np.count_nonzero(finite) == finite.size)


def run_in_place(
    hook: Callable[..., object], groups: Sequence[Group], context: Context, plugin: Plugin, field: str
) -> None:
    """Runs a hook that changes the groups. Numbers that it returned would be lost without a word."""
    if hook(groups, context) is not None:
        raise TrainingError(f"the {plugin} returned a value. It must set each episode's `{field}` in place")
    check_numbers(groups, plugin)
