import json
import re
from collections.abc import Sequence

from verl_agentic import Call, Message, Result, ToolManager, ToolSpecs

_CALL = re.compile(r"^CALL (\S+)(.*)$", re.MULTILINE)


class CallLines(ToolManager):
    """A call is a line with CALL, the tool's name and its arguments in JSON."""

    name = "call_lines"

    def instructions(self, specs: ToolSpecs) -> str:
        tools = [f"{name}: {spec.description} {json.dumps(spec.parameters)}" for name, spec in specs.items()]
        how = ["To use one of these tools, write a line: CALL name {JSON arguments}"] if tools else []
        return "\n".join([*how, *tools, super().instructions(specs)]).strip()

    def parse(self, text: str, specs: ToolSpecs) -> list[Call]:
        return [_read_call(name, arguments) for name, arguments in _CALL.findall(text)]

    def reply(self, calls: Sequence[Call], results: Sequence[Result]) -> list[Message]:
        return [{"role": "user", "content": "\n".join(f"RESULT {result.text}" for result in results)}]


def _read_call(name: str, text: str) -> Call:
    try:
        if isinstance(arguments := json.loads(text), dict):
            return Call(name, arguments)
    except (ValueError, RecursionError):
        pass
    return Call(name, error="the arguments must be a JSON object.")
