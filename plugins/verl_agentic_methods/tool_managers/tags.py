import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Annotated, Literal

from pydantic import StringConstraints

from verl_agentic import Call, CallError, Message, Result, ToolManager, ToolSpec, ToolSpecs
from verl_agentic_methods._shared.arguments import main_argument, read_body, write_body

Tag = Annotated[str, StringConstraints(pattern=r"^[^<>/\s]+$")]
_ANY_TAG = re.compile(r"<(?P<slash>/?)(?P<tag>[^<>/\s]++)>")


class Tags(ToolManager):
    """Calls such as `<search>query</search>`, which any model can write.

    The body is the tool's one required argument, or a JSON object with several. A closing tag ends the turn.
    """

    name = "tags"

    tags: dict[str, Tag] = {}  # noqa: RUF012
    """The tag of each tool that isn't called by its own name, such as `{calculator: calc}`."""
    result_tag: Tag = "result"
    """The tag around each result."""
    answer_tag: Tag | None = "answer"
    """The tag around the final answer. With none, the whole last turn is the answer."""
    placement: Literal["inline", "message"] = "inline"
    """Whether results continue the model's own message, or come as a user's message."""
    describe: bool = True
    """Whether to add instructions on the tools and the tags to the system message."""

    def setup(self, specs: ToolSpecs, write_call: Callable[[Call], str]) -> None:
        if unknown := sorted(self.tags.keys() - specs.keys()):
            raise ValueError(f"`tags` names '{unknown[0]}', but the tools are: {', '.join(specs) or 'none'}")
        taken = [self.result_tag, self.answer_tag]
        for tag in map(self._tag, specs):
            if tag in taken or not _ANY_TAG.fullmatch(f"<{tag}>"):
                raise ValueError(f"a tool cannot have the tag <{tag}>: give it another in `tags`")
            taken.append(tag)

    def instructions(self, specs: ToolSpecs) -> str:
        if not self.describe:
            return ""
        lines = [self._usage(spec) for spec in specs.values()]
        if lines:
            results = f"A call's result comes back in <{self.result_tag}></{self.result_tag}>."
            lines = ["You can call these tools:", *lines, results]
        return "\n".join([*lines, super().instructions(specs)]).strip()

    def stop_strings(self, specs: ToolSpecs) -> list[str]:
        return [f"</{tag}>" for tag in [*map(self._tag, specs), self.answer_tag] if tag]

    def parse(self, text: str, specs: ToolSpecs) -> list[Call]:
        calls, position = [], 0
        for spec, marker in self._markers(text, specs):
            if marker.start() < position:
                continue
            opening, closing = f"<{marker['tag']}>", f"</{marker['tag']}>"
            if marker["slash"]:
                calls.append(Call(spec.name, error=f"{closing} has no {opening} before it."))
                continue
            if (end := text.find(closing, marker.end())) < 0:
                return [*calls, Call(spec.name, error=f"{opening} is never closed. End the call with {closing}.")]
            position = end + len(closing)
            try:
                # A model may mention a tag before it uses it.
                calls.append(Call(spec.name, read_body(text[marker.end() : end].rpartition(opening)[2], spec)))
            except CallError as error:
                calls.append(Call(spec.name, error=str(error)))
        return calls

    def reply(self, calls: Sequence[Call], results: Sequence[Result]) -> str | list[Message]:
        text = "".join(f"<{self.result_tag}>{result.text}</{self.result_tag}>" for result in results)
        return text if self.placement == "inline" else [{"role": "user", "content": text}]

    def call_start(self, name: str) -> str:
        return f"<{self._tag(name)}>"

    def write_call(self, call: Call, spec: ToolSpec) -> str:
        return f"{self.call_start(call.name)}{write_body(call.arguments, spec)}</{self._tag(call.name)}>"

    def call_opening(self, text: str, specs: ToolSpecs) -> int | None:
        return next((marker.end() for _, marker in self._markers(text, specs) if not marker["slash"]), None)

    def call_spans(self, text: str, specs: ToolSpecs) -> Iterator[tuple[int, int]]:
        position = 0
        for _, marker in self._markers(text, specs):
            if marker.start() >= position and not marker["slash"]:
                closing = f"</{marker['tag']}>"
                if (end := text.find(closing, marker.end())) < 0:
                    return
                position = end + len(closing)
                yield text.rfind(marker[0], marker.start(), end), position

    def _markers(self, text: str, specs: ToolSpecs) -> Iterator[tuple[ToolSpec, re.Match[str]]]:
        """The opening and closing tags that belong to a tool, each with its tool."""
        for marker in _ANY_TAG.finditer(text):
            name = self._tool_by_tag.get(marker["tag"], marker["tag"])
            if name in specs and self._tag(name) == marker["tag"]:
                yield specs[name], marker

    @cached_property
    def _tool_by_tag(self) -> dict[str, str]:
        return {tag: name for name, tag in self.tags.items()}

    def _tag(self, name: str) -> str:
        return self.tags.get(name, name)

    def _usage(self, spec: ToolSpec) -> str:
        properties, tag = spec.parameters.get("properties") or {}, self._tag(spec.name)
        body = main_argument(spec) or ("JSON" if properties else "")
        usage = f"<{tag}>{body}</{tag}>: {spec.description}"
        if len(properties) > 1:
            usage += f" Its arguments, as a JSON object: {json.dumps(spec.parameters, ensure_ascii=False)}"
        return usage
