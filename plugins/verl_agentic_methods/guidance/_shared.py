"""What these methods have in common."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from verl_agentic import InputError, Task
from verl_agentic_methods._shared.tasks import column


def numbered(lines: Sequence[str]) -> str:
    return "\n".join(f"{number}. {line}" for number, line in enumerate(lines, 1))


def reference_actions(task: Task, name: str) -> list[str]:
    """A line for each action in the task's column, which it may lack."""
    actions = column(task, name, None)
    if isinstance(actions, str):
        text, actions = actions, [line for line in actions.splitlines() if line.strip()]
        with suppress(ValueError):  # A table's cell holds a list as JSON.
            actions = json.loads(text) if text.lstrip().startswith("[") else actions
    if not isinstance(actions, list | None):
        raise InputError(f"task {task.id}: `{name}` must be a list of actions, not {actions!r:.80}")
    return [_line(action, task, name) for action in actions or ()]


def _line(action: Any, task: Task, column_name: str) -> str:
    match action:
        case str():
            return action
        case {"function": {"name": str()} as call}:
            return _line(call, task, column_name)
        case {"name": str(name), "arguments": str(arguments)}:
            return f"{name}: {arguments}"
        case {"name": str(name), **rest} if rest.keys() <= {"arguments"}:
            return f"{name}: {json.dumps(rest.get('arguments') or {}, ensure_ascii=False)}"
    raise InputError(
        f"task {task.id}: an action in `{column_name}` must be text or {{name, arguments}}, not {action!r:.80}"
    )
