"""An episode's `Environment`, which answers its turns, and the plugin kind that builds one."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

from verl_agentic.episode import Call, Episode, Message, Result, Task, Turn
from verl_agentic.errors import TrainingError
from verl_agentic.plugin.base import Context, Plugin
from verl_agentic.rollout.tool import ToolSession, ToolSpec

CallHandler = Callable[[Call], Awaitable[Result]]


@dataclass(frozen=True)
class Observation:
    """An environment's answer to a turn."""

    reply: str | list[Message] | None = None
    """Text that continues the model's message, or new messages. Only an episode's last turn may go without."""
    reward: float = 0.0
    """It is added to the turn's reward."""
    done: bool = False
    """Ends the episode."""
    state: str | None = None
    """A key for the environment's state, by which methods match turns."""
    tools: Sequence[ToolSpec] = ()
    """In a first observation: further tools that the model is told of. Answer their calls with `step_with`."""


class Environment:
    """What happens in one episode. The agent decides what the model sees of it.

    A subclass wraps `inner`, at first the recipe's tools, and overrides what it does differently.
    """

    def __init_subclass__(cls) -> None:
        if cls.close is not Environment.close and cls.fork is Environment.fork:
            raise TypeError(f"{cls.__name__} has `close`, so it must define `fork`, or a fork would close it")

    def __init__(self, inner: Environment) -> None:
        self.inner = inner

    @cached_property
    def context(self) -> Context:
        """Where the run stands, such as whether it is validating."""
        return self.inner.context

    async def open(self) -> Observation:
        """The first observation. A fork of an open one is not opened again.

        Its `reply` is added to the prompt, and a system message in it to the prompt's own.
        """
        return await self.inner.open()

    async def step(self, turn: Turn) -> Observation | None:
        """Answers the turn's `calls`, and sets its `results`, or answers its plain text, `speech`.

        None means that there is nothing to answer, so that the turn is the model's final answer.
        """
        return await self.inner.step(turn)

    async def step_with(self, handler: CallHandler, turn: Turn, offered: Collection[str] | None = None) -> Observation:
        """Has `handler` answer the turn's calls in place of the tools, under their limits and in their format.

        `offered` names what can be called, if not the recipe's tools.
        """
        return await self.inner.step_with(handler, turn, offered)

    async def call(self, call: Call) -> Result:
        """Runs one call whose result the model is not shown, for a verifier or an agent."""
        return await self.inner.call(call)

    async def session(self, tool: str) -> ToolSession:
        """The episode's session of the recipe's tool with this name, for a verifier that knows that tool's state."""
        return await self.inner.session(tool)

    def fork(self, episode: Episode) -> Self:
        """The environment of another episode, in the state that follows that episode's turns so far.

        By default it is a shallow copy. One with state of its own rebuilds it from `episode.turns`.
        """
        other = copy.copy(self)
        other.inner = self.inner.fork(episode)
        return other

    async def close(self) -> None:
        """Frees what it holds, once, however the episode ends. Verifiers that look at it have finished by then."""
        await self.inner.close()


class SealedEnvironment(Environment):
    """That of an imagined episode. Only a handler answers its calls."""

    async def step(self, turn: Turn) -> Observation | None:
        if turn.calls:
            await self.call(turn.calls[0])
        return None

    async def call(self, call: Call) -> Result:
        raise TrainingError(f"an imagined episode cannot run '{call.name:.80}'. Give `call_tools` a handler")


class EnvironmentBuilder(Plugin):
    """Gives each episode its environment. To wrap another's, declare a parameter of type `EnvironmentBuilder`."""

    kind: ClassVar[str] = "environment"
    gives_rewards: ClassVar[bool] = False
    """Whether its observations carry rewards, so that the recipe needs no verifier."""
    opens_episodes: ClassVar[bool] = False
    """Whether its first observation says what to do, so that a task needs no prompt."""
    brings_tools: ClassVar[bool] = False
    """Whether its first observation has `tools`, so that the chat template is checked for them before the run."""

    @abstractmethod
    def build(self, tools: Environment, task: Task, seed: int) -> Environment:
        """A new environment around the recipe's tools. All episodes of a group get the same seed.

        It must be quick: slow work belongs in `Environment.open`.
        """
