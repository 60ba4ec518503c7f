"""An environment's tools in one rollout worker, and how the model is told of them."""

import copy
import logging
from collections.abc import Sequence
from typing import Any

from verl_agentic.episode import Call, Result
from verl_agentic.errors import InputError
from verl_agentic.plugin.tool import Tool, ToolSpec
from verl_agentic.plugin.tool_manager import ToolManager, ToolSpecs
from verl_agentic.rollout.chat import Chat
from verl_agentic.rollout.tool_runner import ToolRunner

_USE_TAGS = "Use the tag manager: agentic.tool_manager.name=tags"
NO_TOOL_TEMPLATE = f"agentic.tool_manager: this model's chat template has no tool calls. {_USE_TAGS}"

logger = logging.getLogger("verl_agentic")


class Toolbox:
    def __init__(self, tools: Sequence[Tool], manager: ToolManager) -> None:
        self.manager = manager
        self.specs: dict[str, ToolSpec] = {}
        self.runners: dict[str, ToolRunner] = {}
        self.instructions = ""
        self.schemas: list[dict[str, Any]] = []
        """For the chat template, if it is the one to describe the tools."""
        self.stop_strings: tuple[str, ...] = ()
        self._all = [ToolRunner(tool, manager) for tool in tools]
        self._started: list[Tool] = []
        self._template_checked = False
        self.environments = [runner for runner in self._all if runner.tool.is_environment]

    async def setup(self, chat: Chat) -> None:
        for runner in self._all:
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

    def ends_turn(self, speech: str) -> bool:
        return self.manager.ends_turn(speech, self.specs)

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
            self._check_template(chat)
            self._template_checked = True
        try:
            self.manager.setup(self.specs, chat.render_call)
        except (ValueError, InputError) as error:
            raise InputError(f"agentic.tool_manager: {error}") from None

    def _check_template(self, chat: Chat) -> None:
        """The chat template must show the model both the tools and their results."""
        messages = [{"role": "user", "content": "?"}]
        if chat.render(messages, [spec.as_openai() for spec in self.specs.values()]) == chat.render(messages):
            raise InputError(NO_TOOL_TEMPLATE)
        result = Result("a-result-8f3a1c")
        reply = self.manager.reply([Call(next(iter(self.specs)))], [result])
        try:
            shown = reply if isinstance(reply, str) else chat.render_reply(reply, closed=True)
        except InputError:
            shown = ""
        if result.text not in shown:
            raise InputError(f"agentic.tool_manager: this model's chat template does not show results. {_USE_TAGS}")
