"""A task's reference actions, as lines of text to show in a prompt."""

import json
import re
from collections.abc import Sequence
from typing import Any

from verl_agentic import InputError, Task
from verl_agentic_methods._shared.tasks import list_column

_LIST_OPENING = re.compile(r"""\s*\[\s*["'{]""")


def numbered(lines: Sequence[str]) -> str:
    return "\n".join(f"{number}. {line}" for number, line in enumerate(lines, 1))


def action_lines(task: Task, column: str) -> list[str]:
    """A line for each action in the column, which holds a list or a text of lines. A task may lack it."""
    actions = list_column(task, column)
    # Broken JSON, or a list as pandas writes it to CSV, would otherwise pass for a single action.
    if isinstance(actions, str) and not _LIST_OPENING.match(actions):
        return [line for line in actions.splitlines() if line.strip()]
    if not isinstance(actions, list | None):
        raise InputError(f"task {task.id}: `{column}` must be a JSON list of actions, not {actions!r:.80}")
    return [_line(action, task, column) for action in actions or ()]


def _line(action: Any, task: Task, column: str) -> str:
    match action:
        case str():
            return action
        case {"function": {"name": str()} as call}:
            return _line(call, task, column)
        case {"name": str(name), "arguments": str(arguments)}:
            return f"{name}: {arguments}"
        case {"name": str(name), **rest} if rest.keys() <= {"arguments", "box"}:
            shown = [json.dumps(rest.get("arguments") or {}, ensure_ascii=False)]
            if box := rest.get("box"):  # As `action_match` reads it: where a click must fall.
                shown.append(f"within {json.dumps(box)}")
            return f"{name}: {' '.join(shown)}"
    raise InputError(f"task {task.id}: an action in `{column}` must be text or {{name, arguments}}, not {action!r:.80}")
