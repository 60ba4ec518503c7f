import re
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from verl_agentic import Call, CallError, Message, Result, ToolManager, ToolSpec, ToolSpecs
from verl_agentic_methods._shared.arguments import read_body, write_body

_FENCE = re.compile(r"^[ \t]*+```[ \t]*+(?P<language>[^`\s]*+)[ \t\r]*+$", re.MULTILINE)
_CLOSING_FENCE = "\n```\n"


class Code(ToolManager):
    """Fenced code blocks, each run by the tool that its language names. Blocks in other languages are plain text."""

    name = "code"

    languages: dict[str, str] = {}  # noqa: RUF012
    """Further languages, each with the tool that runs it, such as `{py: python, sh: bash}`."""
    result_language: str = "output"
    """The language on the fence around each result."""
    placement: Literal["inline", "message"] = "inline"
    """`inline` ends the turn at a block's closing fence. With `message`, results follow the model's whole message."""
    describe: bool = True
    """Whether to add instructions on the tools and the fences to the system message."""

    def setup(self, specs: ToolSpecs, write_call: Callable[[Call], str]) -> None:
        if unknown := sorted(set(self.languages.values()) - specs.keys()):
            raise ValueError(f"`languages` names '{unknown[0]}', but the tools are: {', '.join(specs) or 'none'}")

    def instructions(self, specs: ToolSpecs) -> str:
        if not self.describe:
            return ""
        lines = [f"```{name}: {spec.description}" for name, spec in specs.items()]
        if lines:
            results = f"A block's result comes back in a ```{self.result_language} block."
            lines = ["To run something, write it in a fenced block that opens with one of these:", *lines, results]
        return "\n".join([*lines, super().instructions(specs)]).strip()

    def stop_strings(self, specs: ToolSpecs) -> list[str]:
        return [_CLOSING_FENCE] if specs and self.placement == "inline" else []

    def ends_turn(self, text: str, specs: ToolSpecs) -> bool:
        return any(closing for _, _, closing in self._blocks(text, specs))

    def parse(self, text: str, specs: ToolSpecs) -> list[Call]:
        calls = []
        for name, opening, closing in self._blocks(text, specs):
            try:
                if closing is None:
                    raise CallError("the block is never closed. End it with ``` on a line of its own.")
                calls.append(Call(name, read_body(text[opening.end() : closing.start()], specs[name])))
            except CallError as error:
                calls.append(Call(name, error=str(error)))
        return calls

    def reply(self, calls: Sequence[Call], results: Sequence[Result]) -> str | list[Message]:
        text = "".join(f"```{self.result_language}\n{result.text.rstrip()}\n```\n" for result in results)
        return text if self.placement == "inline" else [{"role": "user", "content": text.rstrip()}]

    def call_start(self, name: str) -> str:
        return f"```{name}\n"

    def write_call(self, call: Call, spec: ToolSpec) -> str:
        return f"{self.call_start(call.name)}{write_body(call.arguments, spec).rstrip()}{_CLOSING_FENCE}"

    def call_opening(self, text: str, specs: ToolSpecs) -> int | None:
        return next((opening.end() for _, opening, _ in self._blocks(text, specs)), None)

    def call_spans(self, text: str, specs: ToolSpecs) -> Iterator[tuple[int, int]]:
        return ((opening.start(), closing.end()) for _, opening, closing in self._blocks(text, specs) if closing)

    def _blocks(self, text: str, specs: ToolSpecs) -> Iterator[tuple[str, re.Match[str], re.Match[str] | None]]:
        """The tool, the opening fence and the closing one, of each block that calls a tool."""
        fences = _FENCE.finditer(text)
        for opening in fences:
            closing = next((fence for fence in fences if not fence["language"]), None)
            if (name := self.languages.get(opening["language"], opening["language"])) in specs:
                yield name, opening, closing
