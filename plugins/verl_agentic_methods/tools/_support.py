"""What several tools, environments and verifiers need."""

import importlib.util
import re
from collections.abc import Callable, Mapping
from typing import Any

from verl_agentic import Call, CallError, InputError, Task, ToolSpec, import_file

_REQUIRED = object()


def text_spec(name: str, description: str, argument: str) -> ToolSpec:
    """The spec of a call that takes one text."""
    schema = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    return ToolSpec(name, description, schema)


def text_of(call: Call, spec: ToolSpec) -> str:
    """The argument of a call to a `text_spec`."""
    (argument,) = spec.parameters["required"]
    value = call.arguments.get(argument)
    if len(call.arguments) != 1 or not isinstance(value, str | int | float):
        raise CallError(f"{spec.name} takes one argument, the text '{argument}'")
    return str(value)


def column(task: Task, name: str, default: Any = _REQUIRED) -> Any:
    """A column of the task's row, or a key of its `extra_info`."""
    for holder in (task.extra, task.extra.get("extra_info")):
        if isinstance(holder, Mapping) and name in holder:
            return holder[name]
    if default is _REQUIRED:
        raise InputError(f"task {task.id} has no column '{name}'. It has: {', '.join(task.extra) or 'none'}.")
    return default


def unfenced(text: str) -> str:
    """The last Markdown code block, or all the text if it has none."""
    blocks = re.split(r"(?m)^ {0,3}```[^`\n]*$", text)[1::2]
    return blocks[-1].strip("\n") if blocks else text


def require_extra(module: str, extra: str) -> None:
    """Raises ValueError if an optional dependency is missing. It imports nothing."""
    if importlib.util.find_spec(module) is None:
        raise ValueError(f'it needs the package {module}: pip install "verl-agentic[{extra}]"')


def load_callable(path: str, name: str) -> Callable[..., Any]:
    """A function or a class from a user's file. Raises ValueError if it isn't there."""
    try:
        module = import_file(path)
    except InputError as error:
        raise ValueError(str(error)) from None
    if not callable(found := getattr(module, name, None)):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise ValueError(f"{path} has no function or class '{name}'. It has: {', '.join(own) or 'none'}.")
    return found
