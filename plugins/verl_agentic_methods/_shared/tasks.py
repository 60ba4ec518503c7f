"""Reading a task: its columns, its question and its accepted answers."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from verl_agentic import InputError, Message, Task

_REQUIRED = object()


def column(task: Task, name: str, default: Any = _REQUIRED) -> Any:
    """A column of the task's row, or a key of its `extra_info`."""
    for holder in (task.extra, task.extra.get("extra_info")):
        if isinstance(holder, Mapping) and name in holder:
            return holder[name]
    if default is _REQUIRED:
        raise InputError(f"task {task.id} has no column '{name}'. It has: {', '.join(task.extra) or 'none'}.")
    return default


def list_column(task: Task, name: str) -> Any:
    """An optional column that may hold a list, which a CSV file's cell holds as JSON. Other values stay as they are."""
    value = column(task, name, None)
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(ValueError):
            return json.loads(value)
    return value


def last_user_message(messages: Sequence[Message]) -> str:
    """Its text, or an empty one if there is none. Earlier user messages are usually examples."""
    return next((str(message["content"]) for message in reversed(messages) if message["role"] == "user"), "")


def question_of(task: Task) -> str:
    return last_user_message(task.prompt)


def accepted_answers(task: Task) -> list[str]:
    answer: Any = task.answer
    if isinstance(answer, Mapping) and "target" in answer:  # Search-R1's task files.
        answer = answer["target"]
    answers = [item for item in (answer if isinstance(answer, list | tuple) else [answer]) if item is not None]
    if not all(isinstance(item, str | int | float) for item in answers):
        raise InputError(f"its answer must be text, a number or a list of them, not {str(answer)[:80]}")
    if not (texts := [str(item) for item in answers if str(item).strip()]):
        raise InputError("it has no answer")
    return texts
