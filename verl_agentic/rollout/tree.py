"""One task's tree while it grows: the handle that a strategy is given."""

from __future__ import annotations

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from verl_agentic.episode import Episode, Message, Segment, Task, Turn
from verl_agentic.errors import TrainingError
from verl_agentic.parts import Environment
from verl_agentic.plugin.base import Context, derive_seed
from verl_agentic.plugin.rollout_kinds import Guide, Signal
from verl_agentic.plugin.tool_manager import ToolSpecs
from verl_agentic.rollout.barrier import Barrier
from verl_agentic.rollout.chat import Chat
from verl_agentic.rollout.generator import Generator, Sampling
from verl_agentic.rollout.hints import Hint
from verl_agentic.rollout.live import LiveEpisode
from verl_agentic.rollout.prompts import Start
from verl_agentic.rollout.scope import Scope, together
from verl_agentic.rollout.sessions import Sessions
from verl_agentic.rollout.toolbox import Toolbox
from verl_agentic.rollout.transcript import Budget, Transcript
from verl_agentic.rollout.turn_writer import TurnWriter
from verl_agentic.rollout.wordings import Wording, Wordings


@dataclass
class _Counts:
    """What a tree's hinted views count together."""

    tokens: int = 0
    roots: int = 0
    exchanges: int = 0


@dataclass(eq=False)
class Tree:
    task: Task
    index: int
    """The task's place among those dispatched together."""
    context: Context
    environment: Environment
    chat: Chat
    sampling: Sampling
    budget: Budget
    max_turns: int
    guides: Sequence[Guide]
    signals: Sequence[Signal]
    _generator: Generator
    _toolbox: Toolbox
    _barrier: Barrier
    _scope: Scope
    _forking: bool
    episodes: list[LiveEpisode] = field(default_factory=list)
    """Every episode started or forked so far."""
    _counts: _Counts = field(default_factory=_Counts)
    _labels: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def seed(self) -> int:
        """Depends on the run's seed, the step and the task, never on the worker. Validation's has no step."""
        step = None if self.context.validating else self.context.step
        return derive_seed(self.context.seed, step, self.task.id, self.index)

    @cached_property
    def rng(self) -> random.Random:
        return random.Random(self.seed)

    @cached_property
    def _wordings(self) -> Wordings:
        return Wordings(self.chat)

    @property
    def generated_tokens(self) -> int:
        return self._counts.tokens

    @generated_tokens.setter
    def generated_tokens(self, tokens: int) -> None:
        self._counts.tokens = tokens

    @property
    def specs(self) -> ToolSpecs:
        """What the model can call."""
        return self._toolbox.specs

    def start(
        self,
        *,
        prompt: Sequence[Message] | None = None,
        system_prompt: str | None = None,
        prefix: str = "",
        tools: bool = True,
        banned_ids: Iterable[int] = (),
        labels: Mapping[str, Any] | None = None,
    ) -> LiveEpisode:
        """A new episode, with no turn yet.

        `prompt` replaces the task's messages, and `system_prompt` its system message. `prefix` is forced as the start
        of the response, and is not trained. Without `tools`, the prompt describes none and a call runs nothing.
        """
        episode = Episode(str(self._counts.roots), labels={**self._labels, **(labels or {})})
        self._counts.roots += 1
        start = Start(prompt or self.task.prompt, system_prompt, prefix, tools, tuple(banned_ids))
        transcript = Transcript(self.chat, self.budget, self._toolbox.stop_strings, self._toolbox.ends_turn)
        sessions = Sessions(self._toolbox, self.task, self.seed, self._scope, keeps_copies=self._forking, enabled=tools)
        live = LiveEpisode(TurnWriter(self, episode, start, transcript, self._generator, self._toolbox), sessions)
        self.episodes.append(live)
        return live

    def hinted(self, text: str, *, hidden: bool = True, labels: Mapping[str, Any] | None = None) -> Tree:
        """The same tree, but the episodes that it starts have these labels, and `text` after the last user message.

        Any strategy can grow it. A `hidden` hint is left out of the prompt that the episodes are trained after.
        """
        guides = [*self.guides, Hint(text=text, hidden=hidden)] if text else self.guides
        view = replace(self, guides=guides, _labels={**self._labels, **(labels or {})})
        view.rng, view._wordings = self.rng, self._wordings
        return view

    async def finish(self, episodes: Iterable[LiveEpisode]) -> list[LiveEpisode]:
        """Plays these episodes to their ends, all at once, and scores them."""

        async def complete(live: LiveEpisode) -> None:
            await live.finish()
            await live.score()
            for guide in reversed(live.tree.guides):
                if isinstance(guide, Hint):
                    guide.hide(live.episode, self._wordings)

        chosen = list(episodes)
        await together(map(complete, dict.fromkeys(chosen)))
        return chosen

    async def exchange(self, value: Any) -> dict[int, Any]:
        """Waits for the tasks dispatched with this one, and returns their values by `index`, its own included.

        A task that finishes without calling it is not waited for.
        """
        self._counts.exchanges += 1
        with self._scope.working():
            return await self._barrier.exchange(self.index, self._counts.exchanges, value)

    async def logprobs(self, context: Sequence[int], continuation: Sequence[int]) -> list[float]:
        """The policy's log-probability of each token of `continuation`. Declare `Need.SCORING` to use it."""
        with self._scope.working():
            return await self._generator.score(context, continuation, str(self.seed))

    def prompt(self, messages: Sequence[Message], tools: bool | Sequence[Mapping[str, Any]] = True) -> Segment:
        """The tokens that the model sees for these messages. Equal prompts are one segment.

        `tools` may be schemas for the chat template, in place of the environment's.
        """
        schemas = self._toolbox.schemas if tools is True else tools or ()
        return self._wordings.prompt(Wording(list(messages), list(schemas)))

    async def add_notes(self, episode: Episode, turn: Turn) -> None:
        """Puts the guides' notes in the prompt of the episode's next turn. Other notes than before start a new row."""
        if not (guides := [guide for guide in self.guides if type(guide).note is not Guide.note]):
            return
        turn.note = "\n\n".join(filter(None, [await guide.note(episode, self) for guide in guides]))
        if not self._wordings.show_note(episode, turn):
            raise TrainingError(f"the {guides[0]} cannot add its note to a prompt of the {self.environment.agent}")
