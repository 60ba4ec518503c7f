"""The `ToolManager` kind, which writes, parses and limits calls, and the tools that it serves."""

import copy
import logging
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from verl_agentic.episode import Call, Message, Result, Turn
from verl_agentic.errors import InputError
from verl_agentic.plugin.base import Plugin
from verl_agentic.rollout.chat import Chat
from verl_agentic.rollout.tool import Tool, ToolSpec
from verl_agentic.rollout.tool_runner import ToolRunner

ToolSpecs = Mapping[str, ToolSpec]

_CUT = "\n[... cut ...]\n"
_USE_TAGS = "Use the tag manager: agentic.tool_manager.name=tags"
NO_TOOL_TEMPLATE = f"agentic.tool_manager: this model's chat template has no tool calls. {_USE_TAGS}"

logger = logging.getLogger("verl_agentic")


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

    def call_start(self, name: str) -> str:
        """The text with which a call to this tool starts, to force one. A chat template's own calls need none."""
        return ""

    def write_call(self, call: Call, spec: ToolSpec) -> str:
        """The text that makes this call, for a supervised phase on conversations. A template's own calls need none."""
        return ""

    def call_spans(self, text: str, specs: ToolSpecs) -> Iterable[tuple[int, int]]:
        """Where each call starts and ends, in order. Within one, `<think>` is an argument's text, not reasoning."""
        return ()


class Toolbox:
    """An environment's tools in one rollout worker, and what the model is told of them."""

    def __init__(self, tools: Sequence[Tool], manager: ToolManager) -> None:
        self.manager = manager
        self.specs: dict[str, ToolSpec] = {}
        self.runners: dict[str, ToolRunner] = {}
        self.instructions = ""
        self.schemas: list[dict[str, Any]] = []
        """For the chat template, if it is the one to describe the tools."""
        self.stop_strings: tuple[str, ...] = ()
        self._all = [ToolRunner(tool, self.truncate) for tool in tools]
        self._started: list[Tool] = []
        self._template_checked = False
        self.environments = [runner for runner in self._all if runner.tool.is_environment]

    async def setup(self, chat: Chat) -> None:
        for runner in self._all:
            runner.passes_images = bool(chat.vision) or not runner.tool.images_are_optional
            for spec in await self._start(runner.tool):
                if other := self.runners.get(spec.name):
                    raise InputError(f"the {other.tool} and the {runner.tool} both offer '{spec.name}'")
                self.specs[spec.name], self.runners[spec.name] = spec, runner
        self._prepare_manager(chat)
        self._describe()

    def showing(self, specs: ToolSpecs, chat: Chat) -> "Toolbox":
        """A copy that tells the model of these tools instead, for an agent that offers its own."""
        other = copy.copy(self)
        other.specs = dict(specs)
        if specs and self.manager.uses_template and not self._template_checked:
            other._prepare_manager(chat)
            self._template_checked = True
        other._describe()
        return other

    def truncate(self, result: Result) -> Result:
        """The result within the manager's size limit, and without lone surrogates, which nothing can encode."""
        text, limit = result.text, self.manager.max_result_chars
        if len(text) > limit:
            room = limit - len(_CUT)
            head = {"head": room, "tail": 0, "ends": room - room // 2}[self.manager.keep]
            result = replace(result, text=text[:head] + _CUT + text[len(text) - (room - head) :], truncated=True)
        return result if result.text.isascii() else replace(result, text=result.text.encode(errors="replace").decode())

    def ends_turn(self, speech: str) -> bool:
        return self.manager.ends_turn(speech, self.specs)

    def past_call(self, text: str, position: int) -> int:
        """The end of the call that holds this place in the text. Outside calls, the place itself."""
        if self.manager.call_opening(text[:position], self.specs) is not None:
            for start, end in self.manager.call_spans(text, self.specs):
                if end > position:
                    return end if start < position else position
        return position

    def makes_native_call(self, text: str) -> bool:
        """Whether the text has a call in the chat template's syntax."""
        return self.manager.uses_template and self.manager.call_opening(text, self.specs) is not None

    async def teardown(self) -> None:
        self.specs.clear()
        self.runners.clear()
        while self._started:
            tool = self._started.pop()
            try:
                await tool.teardown()
            except Exception:
                logger.warning("The %s failed to stop", tool, exc_info=True)

    async def _start(self, tool: Tool) -> Sequence[ToolSpec]:
        self._started.append(tool)
        try:
            specs = await tool.setup()
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"the {tool} could not start: {type(error).__name__}: {error}") from error
        if not isinstance(specs, Sequence) or not all(isinstance(spec, ToolSpec) for spec in specs):
            raise InputError(f"the {tool} must return a list of ToolSpec from `setup`, not {specs!r:.80}")
        return specs

    def _describe(self) -> None:
        self.schemas = [spec.as_openai() for spec in self.specs.values() if self.manager.uses_template]
        self.instructions = self.manager.instructions(self.specs)
        self.stop_strings = tuple(self.manager.stop_strings(self.specs))

    def _prepare_manager(self, chat: Chat) -> None:
        if self.specs and self.manager.uses_template:
            check_shows_tools(chat, self.manager, self.specs)
            self._template_checked = True
        try:
            self.manager.setup(self.specs, chat.render_call)
        except (ValueError, InputError) as error:
            raise InputError(f"agentic.tool_manager: {error}") from None


def check_shows_tools(chat: Chat, manager: ToolManager, specs: ToolSpecs) -> None:
    """The chat template must show the model both the tools and their results."""
    messages = [{"role": "user", "content": "?"}]
    if chat.render(messages, [spec.as_openai() for spec in specs.values()]) == chat.render(messages):
        raise InputError(NO_TOOL_TEMPLATE)
    result = Result("a-result-8f3a1c")
    reply = manager.reply([Call(next(iter(specs)))], [result])
    try:
        shown = reply if isinstance(reply, str) else chat.render_reply(reply, Turn())
    except InputError:
        shown = ""
    if result.text not in shown:
        raise InputError(f"agentic.tool_manager: this model's chat template does not show results. {_USE_TAGS}")
