"""Reading a call's arguments from the model's text. Whatever cannot be read raises CallError."""

import json
import math
import re
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from verl_agentic import CallError, ToolSpec

MAX_DEPTH = 32
_TOO_DEEP = f"the JSON is nested more than {MAX_DEPTH} deep."
_VISIBLE = re.compile(r"\S|\Z")


def read_json(text: str) -> Any:
    """A value that is safe to pass on and to store: finite, shallow and valid Unicode."""
    value, end = read_json_at(text, 0)
    if text[end:].strip():
        raise CallError("the call is not valid JSON (more text follows the value).")
    return value


def read_json_at(text: str, start: int) -> tuple[Any, int]:
    """The same for the value that starts here, after any white space, with the place where it ends."""
    try:
        value, end = _DECODER.raw_decode(text, _VISIBLE.search(text, start).start())  # type: ignore[union-attr]
        _check_depth(value)
        json.dumps(value, ensure_ascii=False).encode()
    except RecursionError:
        raise CallError(_TOO_DEEP) from None
    except UnicodeError:
        raise CallError("the JSON holds half of a surrogate pair.") from None
    except json.JSONDecodeError as error:
        raise CallError(f"the call is not valid JSON ({error.msg}: {text[error.pos : error.pos + 20]!r}).") from None
    except ValueError as error:
        raise CallError(f"the call is not valid JSON ({error}).") from None
    return value, end


def read_value(text: str, schema: Any) -> Any:
    """Unquoted text as the type that the schema asks for. What doesn't fit stays text, for the tool to refuse."""
    options = schema.get("anyOf", [schema]) if isinstance(schema, Mapping) else []
    types = [option.get("type", option.get("$ref", "string")) for option in options if isinstance(option, Mapping)]
    if not types or any(kind == "string" or (isinstance(kind, list) and "string" in kind) for kind in types):
        return text
    try:
        return read_json(text.lower() if text in ("True", "False") else text)
    except CallError:
        return text


def main_argument(spec: ToolSpec) -> str | None:
    """The argument that bare text fills, unless the tool has none or needs several."""
    required = spec.parameters.get("required") or []
    if len(required) > 1:
        return None
    return next(iter(required or spec.parameters.get("properties") or ()), None)


def read_body(body: str, spec: ToolSpec) -> dict[str, Any]:
    """The arguments in a call that is bare text, or a JSON object for a tool that takes several."""
    body = textwrap.dedent(body).strip()
    properties, main = spec.parameters.get("properties") or {}, main_argument(spec)
    if not properties or not (body or spec.parameters.get("required")):
        return {}
    if len(properties) > 1 and body.startswith("{"):
        if main is None:
            return read_json(body)
        with suppress(CallError):  # Else the braces belong to the main argument's own text.
            if main in (arguments := read_json(body)):
                return arguments
    if main is None:
        raise CallError(f"{spec.name} takes a JSON object with the keys {', '.join(properties)}.")
    return {main: read_value(body, properties.get(main))}


def write_body(arguments: Mapping[str, Any], spec: ToolSpec) -> str:
    """The reverse of `read_body`."""
    if (main := main_argument(spec)) and list(arguments) == [main]:
        value = arguments[main]
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return json.dumps(arguments, ensure_ascii=False) if arguments else ""


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("a number is not finite")
    return number


def _integer(text: str) -> int:
    # Converting digits takes quadratic time.
    if len(text) > 1000:
        raise ValueError("a number has over 1000 digits")
    return int(text)


_DECODER = json.JSONDecoder(strict=False, parse_float=_finite, parse_constant=_finite, parse_int=_integer)


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item.values() if isinstance(item, dict) else item for item in level if type(item) in (dict, list)]
        if not containers:
            return
        level = [child for container in containers for child in container]
    raise CallError(_TOO_DEEP)
