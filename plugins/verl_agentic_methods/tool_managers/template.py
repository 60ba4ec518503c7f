import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from verl_agentic import Call, CallError, Message, Result, ToolManager, ToolSpecs
from verl_agentic_methods._shared.arguments import read_json, read_value

_OPEN, _CLOSE = "<tool_call>", "</tool_call>"
_BARE_OPENING = re.compile(r'\s*+(?:<\|python_tag\|>\s*+)?(\{)\s*+(?:"type": ?"function",\s*+)?"name"\s*+:')
_PROBE = Call("probe", {"text": "ping"})


class Template(ToolManager):
    """The calls that the model was tuned for: its own chat template describes the tools, and shows their results.

    It reads JSON in `<tool_call>` blocks (Hermes, Qwen), XML in them (Qwen3-Coder), and a turn that is one bare JSON
    object (Llama 3). A template with any other syntax is refused at start-up.
    """

    name = "template"
    uses_template = True

    _bare: bool = False
    """Whether a call is one JSON object with no tag around it."""

    def setup(self, specs: ToolSpecs, write_call: Callable[[Call], str]) -> None:
        if not specs:
            return
        written = write_call(_PROBE)
        self._bare = _OPEN not in written
        if self.parse(written, specs) != [_PROBE]:
            raise ValueError(
                f"it cannot read the calls of this model's chat template, such as {written.strip()[:200]!r}. "
                "Use the tag manager: agentic.tool_manager.name=tags"
            )

    def parse(self, text: str, specs: ToolSpecs) -> list[Call]:
        if self._bare:
            opening = _BARE_OPENING.match(text)
            return [_read_call(text[opening.start(1) :], specs)] if opening else []
        unclosed = Call("", error=f"{_OPEN} is never closed. End the call with {_CLOSE}.")
        return [_read_call(body.strip(), specs) if closed else unclosed for body, closed in _blocks(text)]

    def reply(self, calls: Sequence[Call], results: Sequence[Result]) -> list[Message]:
        pairs = zip(calls, results, strict=True)
        return [{"role": "tool", "name": call.name, "content": result.text} for call, result in pairs]

    def call_opening(self, text: str, specs: ToolSpecs) -> int | None:
        if self._bare:
            return opening.end() if (opening := _BARE_OPENING.match(text)) else None
        return found + len(_OPEN) if (found := text.find(_OPEN)) >= 0 else None


def _blocks(text: str) -> Iterator[tuple[str, bool]]:
    """Each block's body, and whether it is closed."""
    for piece in text.split(_OPEN)[1:]:
        body, closing, _ = piece.partition(_CLOSE)
        yield body, bool(closing)


def _read_call(body: str, specs: ToolSpecs) -> Call:
    try:
        return _read_xml_call(body, specs) if body.startswith("<function=") else _read_json_call(body)
    except CallError as error:
        return Call("", error=str(error))


def _read_json_call(body: str) -> Call:
    call = read_json(body)
    if not isinstance(call, dict) or not isinstance(name := call.get("name"), str):
        raise CallError('a call is a JSON object with the tool\'s "name" and its arguments.')
    arguments = call.get("arguments", call.get("parameters", {}))
    if isinstance(arguments, str):  # As OpenAI's API writes them.
        arguments = read_json(arguments)
    if not isinstance(arguments, dict):
        return Call(name, error="the arguments must be a JSON object, with a key for each.")
    return Call(name, arguments)


def _read_xml_call(body: str, specs: ToolSpecs) -> Call:
    name, _, rest = body.removeprefix("<function=").partition(">")
    if not rest.endswith("</function>"):
        raise CallError("a call is <function=NAME>, its parameters, then </function>.")
    schemas = (specs[name].parameters.get("properties") or {}) if name in specs else {}
    arguments: dict[str, Any] = {}
    for parameter in rest.split("<parameter=")[1:]:
        key, _, value = parameter.partition(">")
        value, closed, _ = value.rpartition("</parameter>")
        if not closed:
            return Call(name, error="a parameter is never closed. End each with </parameter>.")
        arguments[key] = read_value(value.removeprefix("\n").removesuffix("\n"), schemas.get(key))
    return Call(name, arguments)
