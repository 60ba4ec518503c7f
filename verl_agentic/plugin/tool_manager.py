"""How calls are written, parsed and limited."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from verl_agentic.episode import Call, Message, Result
from verl_agentic.plugin.base import Plugin
from verl_agentic.plugin.tool import ToolSpec

ToolSpecs = Mapping[str, ToolSpec]


class ToolManager(Plugin):
    """A format for calls, results and the final answer. The text that it reads has no reasoning blocks."""

    kind: ClassVar[str] = "tool_manager"
    uses_template: ClassVar[bool] = False
    """Whether the model's chat template describes the tools."""

    max_parallel_calls: PositiveInt = 8
    """Calls of a turn that run. The rest get an error."""
    max_calls: NonNegativeInt | None = None
    """Calls of an episode that run. The rest get an error."""
    max_result_chars: int = Field(8000, ge=32)
    """A longer result is cut to this many characters, its marker included."""
    keep: Literal["head", "tail", "ends"] = "ends"
    """What stays of a result that is cut."""
    answer_tag: str | None = None
    """The tag around the final answer, such as `answer`. With none, the whole last turn is the answer."""

    def setup(self, specs: ToolSpecs, write_call: Callable[[Call], str]) -> None:
        """Raises ValueError, with the reason, if it cannot serve these tools. It runs once the tools have started.

        `write_call` gives the text in which the model's chat template writes a call.
        """

    def instructions(self, specs: ToolSpecs) -> str:
        """Text for the system message that tells the model how to call these tools, which may be none."""
        return f"Give your final answer in <{self.answer_tag}></{self.answer_tag}>." if self.answer_tag else ""

    def stop_strings(self, specs: ToolSpecs) -> Sequence[str]:
        """Text that ends a turn."""
        return ()

    def ends_turn(self, text: str, specs: ToolSpecs) -> bool:
        """Whether the stop string that the text ends with really ends the turn. If not, sampling goes on."""
        return True

    @abstractmethod
    def parse(self, text: str, specs: ToolSpecs) -> list[Call]:
        """The calls in a turn. It never raises: a malformed call has its `error` set."""

    @abstractmethod
    def reply(self, calls: Sequence[Call], results: Sequence[Result]) -> str | list[Message]:
        """The observation: text that continues the model's message, or new messages."""

    def answer(self, text: str) -> str | None:
        """The final answer in a turn, if it has one."""
        if self.answer_tag is None:
            return text.strip()
        before, _, _ = text.rpartition(f"</{self.answer_tag}>")
        _, opening, answer = before.rpartition(f"<{self.answer_tag}>")
        return answer.strip() if opening else None

    def call_opening(self, text: str, specs: ToolSpecs) -> int | None:
        """Where in the text the marker that opens the first call ends."""
        return None
