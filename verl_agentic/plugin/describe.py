"""A plugin's documentation as JSON values, from its docstrings and typed fields."""

import inspect
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from verl_agentic.plugin.base import Plugin
from verl_agentic.plugin.registry import Entry

EVIDENCE = {
    "code": "written to follow the authors' code",
    "paper": "written from the paper",
    "abstract": "our reading of its abstract alone",
}


def describe(entry: Entry) -> dict[str, Any]:
    plugin = entry.plugin
    description = inspect.cleandoc(plugin.__doc__ or "")
    own_first = sorted(plugin.model_fields, key=lambda name: name not in inspect.get_annotations(plugin))
    return {
        "kind": plugin.kind,
        "name": plugin.name,
        "package": entry.package,
        "summary": " ".join(description.partition("\n\n")[0].split()),
        "description": description,
        "paper": _claim(plugin, "paper"),
        "evidence": _claim(plugin, "evidence"),
        "parameters": {name: _parameter(plugin.model_fields[name]) for name in own_first},
    }


def _claim(plugin: type[Plugin], name: str) -> str | None:
    """What one package says of its plugin's source isn't true of another package's subclass."""
    setter = next(base for base in plugin.__mro__ if name in vars(base))
    return getattr(plugin, name) if setter.__module__.split(".")[0] == plugin.__module__.split(".")[0] else None


def _parameter(field: FieldInfo) -> dict[str, Any]:
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    if isinstance(default, Plugin):
        default = {"name": default.name, **default.model_dump(exclude_unset=True)}
    return {
        "type": _type_name(field.annotation),
        "required": field.is_required(),
        "default": to_jsonable_python(default, fallback=str),
        "description": field.description,
    }


def _type_name(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _type_name(arguments[0])
    if origin is Literal:
        return " | ".join(map(repr, arguments))
    if origin in (Union, UnionType):
        return " | ".join(map(_type_name, arguments))
    if isinstance(annotation, list):  # The arguments of a Callable.
        return f"[{', '.join(map(_type_name, annotation))}]"
    if arguments:
        return f"{_type_name(origin)}[{', '.join(map(_type_name, arguments))}]"
    return {type(None): "null", ...: "..."}.get(annotation) or getattr(annotation, "__name__", str(annotation))
