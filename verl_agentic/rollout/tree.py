"""A task's growing tree, and the `Strategy` kind that grows it."""

from __future__ import annotations

import copy
import random
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from verl_agentic.episode import Episode, Message, Segment, Task, Turn
from verl_agentic.errors import TrainingError
from verl_agentic.plugin.base import Context, Plugin
from verl_agentic.rollout.faults import generator_failures
from verl_agentic.rollout.guarded_environment import GuardedEnvironment
from verl_agentic.rollout.guide import Guide, Hint, LateHint
from verl_agentic.rollout.live import Agent, LiveEpisode, with_helpers
from verl_agentic.rollout.prompts import PromptSource
from verl_agentic.rollout.scope import together
from verl_agentic.rollout.tool_environment import ToolEnvironment
from verl_agentic.rollout.tool_manager import ToolManager, ToolSpecs
from verl_agentic.rollout.transcript import Transcript
from verl_agentic.rollout.tree_context import TreeContext
from verl_agentic.rollout.turn_writer import EpisodeStart, TurnWriter
from verl_agentic.rollout.verifier import Verifier


class Tree:
    """A task's tree while it grows. The core makes one for each task of a step."""

    task: Task
    index: int
    """The task's place among those dispatched together."""
    context: Context
    seed: int
    """Depends on the run's seed, the step, the task and `index`, never on the worker. Validation's ignores the step."""
    rng: random.Random
    """Random numbers from `seed`."""
    agent: Agent
    tool_manager: ToolManager
    verifiers: Sequence[Verifier]
    specs: ToolSpecs
    """What the model can call."""
    system_prompt: str | None
    """The recipe's system message, which a prompt gets unless it has its own."""
    max_turns: int
    max_turn_tokens: int
    max_context_tokens: int
    """The longest sequence that the generator takes, its prompt included."""

    def __init__(self, shared: TreeContext, guides: Sequence[Guide], labels: Mapping[str, Any] | None = None) -> None:
        self._shared, self._guides, self._labels = shared, guides, labels or {}
        self.task, self.index, self.context = shared.task, shared.index, shared.context
        self.seed, self.rng = shared.seed, shared.rng
        self.agent, self.tool_manager = shared.environment.agent, shared.environment.tool_manager
        self.system_prompt = shared.environment.system_prompt
        self.verifiers = shared.environment.verifiers
        self.specs, self.max_turns = shared.toolbox.specs, shared.max_turns
        self.max_turn_tokens, self.max_context_tokens = shared.limits.turn, shared.limits.context

    # Growing.

    @property
    def episodes(self) -> Sequence[LiveEpisode]:
        """Every episode started or forked so far."""
        return self._shared.episodes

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
        if isinstance(prompt, str):
            raise TypeError("`prompt` is a list of messages, such as [{'role': 'user', 'content': TEXT}]")
        shared, toolbox = self._shared, self._shared.toolbox
        episode = Episode(str(shared.roots), labels={**self._labels, **(labels or {})})
        shared.roots += 1
        start = EpisodeStart(prompt or self.task.prompt, system_prompt, prefix, tools, tuple(banned_ids), self._guides)
        transcript = Transcript(shared.chat, shared.limits, toolbox.stop_strings, toolbox.ends_turn)
        default = ToolEnvironment(
            toolbox, episode, self.task, self.seed, shared.scope, shared.forking, tools, self.context
        )
        environment = shared.environment.environment.build(default, self.task, self.seed)
        if shared.guards:
            environment = GuardedEnvironment(environment, shared.guards, episode, self.task, toolbox)
        live = LiveEpisode(TurnWriter(self, shared, episode, start, transcript, toolbox), environment)
        shared.episodes.append(live)
        return live

    def hinted(self, text: str, *, hidden: bool = True, labels: Mapping[str, Any] | None = None) -> Tree:
        """The same tree, but the episodes that it starts have these labels, and `text` after the last user message.

        Any strategy can grow it. A `hidden` hint is left out of the prompt that the episodes are trained after.
        """
        guides = [*self._guides, Hint(text=text, hidden=hidden)] if text else self._guides
        return Tree(self._shared, guides, {**self._labels, **(labels or {})}).played_by(self.agent)

    def advise(self, live: LiveEpisode, text: str) -> LiveEpisode:
        """Returns the episode, such as a fork, whose further turns see `text` as a note and are trained without it.

        It replaces any advice that the episode had, so an empty text ends that.
        """
        guides = [guide for guide in live.tree._guides if not isinstance(guide, LateHint)]
        live.tree = live._writer.tree = copy.copy(live.tree)
        live.tree._guides = [*guides, LateHint(text=text, hidden=True)]
        live._writer.start = replace(live._writer.start, guides=live.tree._guides)
        return live

    def played_by(self, agent: Agent) -> Tree:
        """The same tree, but this agent plays the episodes that it starts."""
        other = copy.copy(self)
        other.agent = agent
        return other

    async def finish(self, episodes: Iterable[LiveEpisode]) -> list[LiveEpisode]:
        """Plays these episodes to their ends, all at once, and scores them."""

        async def complete(live: LiveEpisode) -> None:
            await live.finish()
            await live.score()
            for guide in reversed(live.tree._guides):
                if isinstance(guide, Hint):
                    for episode in with_helpers(live):  # An agent may have passed the hinted question on.
                        guide.hide(episode, self._shared.prompts)

        chosen = list(episodes)
        for live in chosen:
            if not isinstance(live, LiveEpisode):
                raise TypeError(f"expected what `tree.start` or `fork` returns, not a {type(live).__name__}")
        await together(map(complete, dict.fromkeys(chosen)))
        return chosen

    async def exchange(self, value: Any) -> dict[int, Any]:
        """Waits for the tasks dispatched with this one, and returns their values by `index`, its own included.

        A task that finishes without calling it is not waited for.
        """
        shared = self._shared
        shared.exchanges += 1
        with shared.scope.working():
            return await shared.barrier.exchange(shared.index, shared.exchanges, value)

    # The policy's tokens.

    async def logprobs(self, context_ids: Sequence[int], continuation_ids: Sequence[int]) -> list[float]:
        """The policy's log-probability of each token of the continuation. Declare `Need.SCORING` to use it."""
        if (vision := self._shared.chat.vision) and vision.image_id in context_ids:
            raise TrainingError("`Tree.logprobs` cannot score a context with images, as token ids don't tell which")
        with self._shared.scope.working(), generator_failures():
            return await self._shared.generator.score(context_ids, continuation_ids, str(self.seed))

    @property
    def vocab_size(self) -> int:
        return self._shared.chat.vocab_size

    def encode(self, text: str, *, special_tokens: bool = False) -> list[int]:
        """Tokens for text that continues other tokens. A special token's text stays plain, unless `special_tokens`."""
        chat = self._shared.chat
        return chat.encode_rendered(text, continues=True) if special_tokens else chat.encode(text)

    def decode(self, ids: Sequence[int], *, special_tokens: bool = True) -> str:
        """The text of these tokens, with or without the special ones."""
        chat = self._shared.chat
        return chat.decode(ids) if special_tokens else chat.tokenizer.decode(list(ids), skip_special_tokens=True)

    def prompt(self, messages: Sequence[Message], tools: Sequence[Mapping[str, Any]] | None = None) -> Segment:
        """The tokens that the model sees for these messages. Equal prompts are one segment.

        `tools` are schemas for the chat template in place of the recipe's, such as a turn's `offered_tools`.
        """
        toolbox = self._shared.toolbox
        schemas = toolbox.schemas if tools is None or not toolbox.manager.uses_template else list(tools)
        return self._shared.prompts.prompt(PromptSource(list(messages), schemas))

    def reply_frame(self, turn: Turn) -> list[str]:
        """The chat template's own text in a turn's observation: before each message of its reply, and after the last.

        It is empty if the reply is not a list of messages.
        """
        if not isinstance(turn.reply, list):
            return []
        return self._shared.chat.reply_frame(turn.reply, turn)


class Strategy(Plugin):
    """Decides how a task's tree grows. To wrap another strategy, declare a parameter of type `Strategy`."""

    kind: ClassVar[str] = "strategy"
    needs_scores: ClassVar[bool] = True
    """False for one that learns from demonstrations alone, so that only held-out tasks need a verifier."""

    @abstractmethod
    async def grow(self, tree: Tree, size: int) -> Sequence[LiveEpisode]:
        """Returns the group's episodes, for a budget of `size`. The core finishes and scores any that aren't yet."""
