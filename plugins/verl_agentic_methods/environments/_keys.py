"""An episode's seed, and the key of a state."""

import hashlib

from verl_agentic import InputError, Task
from verl_agentic_methods._shared.tasks import column


def seed_of(task: Task, default: int | None = None) -> int:
    """The task's `seed` column. Without a default, it must have one."""
    given = column(task, "seed", None)
    if given in (None, "") and default is not None:
        return default
    try:
        return int(str(column(task, "seed")).strip().removesuffix(".0"))
    except ValueError:
        raise InputError(f"the `seed` of task {task.id} must be a whole number, not {given!r:.40}") from None


def state_key(state: object) -> str:
    return hashlib.blake2b(str(state).encode(errors="replace"), digest_size=8).hexdigest()
