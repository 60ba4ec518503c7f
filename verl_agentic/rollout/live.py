"""An episode that can still grow, and the `Agent` kind that plays its turns."""

from __future__ import annotations

import asyncio
import logging
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from verl_agentic.episode import Call, Episode, Message, Parent, Result, StopReason, Turn
from verl_agentic.errors import InfrastructureError, InputError, TrainingError
from verl_agentic.plugin.base import Plugin
from verl_agentic.rollout.decisions import renumber_decisions
from verl_agentic.rollout.environment import CallHandler, Environment, SealedEnvironment
from verl_agentic.rollout.faults import (
    STOPS_THE_RUN,
    describe,
    is_infrastructure,
    record_error,
    tracebacks,
    without_faults,
)
from verl_agentic.rollout.forks import first_tokens, first_turns
from verl_agentic.rollout.guarded_environment import GuardedEnvironment
from verl_agentic.rollout.images import checked, reply_with_images
from verl_agentic.rollout.opening import Opening
from verl_agentic.rollout.prompts import add_to_message
from verl_agentic.rollout.resampling import sample_guarded
from verl_agentic.rollout.scoring import Scorer, final_answer, share_outcome
from verl_agentic.rollout.tool import ToolSpec
from verl_agentic.rollout.tool_environment import ToolEnvironment
from verl_agentic.rollout.tool_manager import ToolSpecs
from verl_agentic.rollout.turn_writer import TurnWriter

if TYPE_CHECKING:
    from verl_agentic.rollout.tree import Tree

sampling_for: ContextVar[LiveEpisode] = ContextVar("sampling_for")
"""Lets a generator, which is given only tokens, or a tool find the episode whose turn is being played."""


class Agent(Plugin):
    """Decides what the model sees each turn, and in which role."""

    kind: ClassVar[str] = "agent"

    @abstractmethod
    async def step(self, live: LiveEpisode) -> None:
        """Plays one turn: calls `live.generate` once, then answers it or ends the episode.

        What it needs to remember it reads from `live.episode`, so that a fork can take over anywhere.
        """


class LiveEpisode:
    """An episode that can still grow. Get one from `Tree.start` or `fork`."""

    tree: Tree
    episode: Episode
    """What it has played so far."""
    environment: Environment
    helpers: list[LiveEpisode]
    """The episodes that it has delegated to."""
    rejected: list[Episode]
    """The samples that its guards set aside, each as an episode of one turn."""

    def __init__(self, writer: TurnWriter, environment: Environment) -> None:
        self.tree, self.episode, self.environment, self.helpers = writer.tree, writer.episode, environment, []
        self.rejected = []
        self._shared = writer.shared
        self._writer = writer
        self._stepping = asyncio.Lock()
        self._opening: list[Message] | None = None
        self._state: str | None = None
        """The key of the environment's state, for the next turn."""
        self._answered = False
        """Whether it was forked after a final answer, which stands unless it gets a reply."""
        self._given_answer: str | None = None
        """The answer that the agent gave to `end`."""
        self._forks = self._imagined = 0
        self._outcome: Sequence[Episode] = ()
        self._scored = self._closed = False
        self._shared.scope.on_close(self._close)

    @property
    def done(self) -> bool:
        return self.episode.stop is not None

    @property
    def failed(self) -> bool:
        """Whether the infrastructure failed it. Its reward means nothing, and the core leaves it out of the group."""
        return self.episode.stop is StopReason.FAILURE

    @property
    def turn_cut_off(self) -> bool:
        """Whether the turn that was just played ran out of tokens. It is false again once that turn has a reply."""
        writer, turns = self._writer, self.episode.turns
        return not writer.transcript.complete and writer.begun is None and bool(turns) and turns[-1].reply is None

    @property
    def specs(self) -> ToolSpecs:
        """What the model is told that it can call."""
        return self._writer.shown.specs if self._writer.start.tools else {}

    # For strategies.

    async def step(self) -> None:
        """Plays one turn, with its tool calls."""
        if self.done:
            return
        with self._shared.scope.working():
            async with self._stepping:
                try:
                    await self._play_turn()
                except InfrastructureError as error:
                    self._fail(str(error))
                if len(self.episode.turns) >= self.tree.max_turns:
                    self.end(StopReason.TURN_LIMIT)
                if self.done and (self._is_helper or not self._shared.scorer.looking):
                    await self._close()

    async def finish(self) -> LiveEpisode:
        """Plays to the end."""
        while not self.done:
            await self.step()
        return self

    async def score(self) -> float:
        """The verifiers' reward for the episode so far. For a finished one it is worked out once."""
        if not self._scored and not self.failed:
            final = self.done
            try:
                with self._shared.scope.working():
                    await self._score()
            except InfrastructureError as error:
                self._fail(str(error))
            self._scored = final
        return self.episode.reward

    def fork(self, *, turns: int | None = None, tokens: int | None = None) -> LiveEpisode:
        """A new live episode that shares this one's first `turns` turns, or its first `tokens` response tokens.

        With neither it shares everything so far. The environment is as it was at that point. A fork that shares a
        whole finished episode ends as that did, but `reply` lets it go on after an answer.
        """
        if turns is not None and tokens is not None:
            raise ValueError("give either turns or tokens")
        # This episode may itself be a fork that has not yet finished the turn that it was forked in.
        own = [*self.episode.turns, self._writer.begun] if self._writer.begun else self.episode.turns
        if self._writer.begun and turns is None and tokens is None:
            tokens = sum(turn.tokens for turn in own)
        if tokens is None:
            inherited, begun = first_turns(self.episode.turns, len(own) if turns is None else turns), None
            tokens = sum(turn.tokens for turn in inherited)
        else:
            inherited, begun = first_tokens(own, tokens)
        labels = without_faults(self.episode)
        episode = Episode(f"{self.episode.id}.{self._forks}", inherited, Parent(self.episode.id, tokens), labels)
        episode.replayed = self.episode.replayed
        self._forks += 1
        child = LiveEpisode(self._writer.fork(episode, begun), self.environment.fork(episode))
        self._shared.episodes.append(child)
        child._opening = self._opening
        child._state = own[len(inherited)].state if len(inherited) < len(own) else self._state
        if inherited and len(inherited) == len(own):
            child._inherit_ending(self)
        return child

    # For agents.

    async def opening(self) -> list[Message]:
        """The first messages: the task, with the tools' instructions, the environment's opening and any guidance."""
        if self._opening is None:
            first, start = await self.environment.open(), self._writer.start
            self._state = first.state
            if first.tools:
                self.offer([*self.specs.values(), *first.tools])
            messages = start.messages(self._shared.environment.system_prompt, self._writer.shown)
            if isinstance(first.reply, str):
                messages = add_to_message(messages, "user", first.reply)
            else:
                for message in first.reply or []:
                    if message["role"] == "system":
                        messages = add_to_message(messages, "system", message["content"])
                    else:
                        messages.append(message)
            if not start.prompt and all(message["role"] == "system" for message in messages):
                raise InputError(f"task {self.tree.task.id} has no prompt, and its environment opened with no message")
            for guide in start.guides:
                messages = await guide.guide(messages, self.episode, self.tree)
                if not isinstance(messages, list):
                    raise TrainingError(f"the {guide} must return a list of messages, not {type(messages).__name__}")
            self._opening = checked(messages)
        return list(self._opening)

    def offer(self, specs: Iterable[ToolSpec]) -> None:
        """From now on the model is told of these tools, which may be none, in place of the environment's."""
        self._writer.shown = self._shared.toolbox.showing({spec.name: spec for spec in specs}, self._shared.chat)

    async def generate(
        self,
        context: list[Message] | None = None,
        role: str = "policy",
        *,
        prefix: str = "",
        says: str = "",
        calls: Sequence[str] = (),
        stop: Sequence[str] = (),
        max_tokens: int | None = None,
        cut_off_ends: bool = True,
    ) -> Turn:
        """Samples a turn, which starts a new row if it is given a `context`.

        Its start may be forced, and is then not trained: `prefix` is its first text, `says` the first of its message,
        and `calls` opens a call to one of these tools. The last two skip any reasoning.

        `stop` adds to the tool manager's stop strings, and `max_tokens` lowers the recipe's limit. A turn that runs out
        of tokens ends the episode if `cut_off_ends`, and always if there was no room for a single one.
        """
        blank = await self._blank_turn(context, role)
        opening = Opening(prefix, says, [calls] if isinstance(calls, str) else calls)
        sample = partial(self._writer.sample, blank, opening, [stop] if isinstance(stop, str) else stop, max_tokens)
        turn = await (sample_guarded(self._writer, self._guards, sample, self.rejected) if self._guards else sample())
        if self.turn_cut_off and (cut_off_ends or not self._writer.sampled):
            if not turn.action and len(self.episode.turns) > 1:  # Its context left no room for a token.
                self.episode.turns.pop()
            self.end(StopReason.LENGTH)
        return turn

    async def write(
        self, text: str, context: list[Message] | None = None, role: str = "policy", *, trained: bool = False
    ) -> Turn:
        """Like `generate`, but the turn is this text, such as a side model's, up to any stop string in it.

        It is masked unless `trained`, which makes the episode `replayed`.
        """
        turn = await self._writer.write(await self._blank_turn(context, role), text, trained)
        if self.turn_cut_off:
            self.end(StopReason.LENGTH)
        return turn

    async def call_tools(self, calls: Sequence[Call] | None = None, *, handler: CallHandler | None = None) -> bool:
        """Gives the environment the last turn, with its calls or the given ones, and shows the model the answer.

        It returns whether there was one: tools answer only calls, and other environments may answer plain text.
        `handler` answers the calls to the tools that the agent offered.
        """
        turn, shown = self.episode.turns[-1], self._writer.shown
        turn.calls = shown.manager.parse(turn.speech, shown.specs) if calls is None else list(calls)
        if not turn.calls and self._is_helper:  # Its plain text is for its caller.
            return not await self.admit()
        if turn.calls and handler:
            observation = await self.environment.step_with(handler, turn, shown.specs)
        elif (answer := await self.environment.step(turn)) is not None:
            observation = answer
        else:
            return False
        turn.reward += observation.reward
        self._state = self._state if observation.state is None else observation.state
        if observation.done:
            self.end(StopReason.ENVIRONMENT if turn.calls else StopReason.ANSWER)
        if observation.reply is not None:
            self.reply(reply_with_images(observation.reply, turn.results))
        return True

    async def admit(self) -> bool:
        """Whether the guards allow the last turn, with its `calls`, for an agent that runs them itself.

        If not, the model has been told why.
        """
        refusal = await self._guards.refusal(self.episode.turns[-1]) if self._guards else None
        if refusal and refusal.reply is not None:
            self.reply(refusal.reply)
        return refusal is None

    async def run_tool(self, call: Call) -> Result:
        """Runs a call to one of the environment's tools, as a `handler` may need to. The model is shown nothing."""
        return await self.environment.call(call)

    def reply(self, reply: str | list[Message]) -> None:
        """Answers the last turn, with text inside the model's message or with new messages."""
        fits = self._writer.reply(reply)
        self._answered, self._given_answer = False, None
        if not fits:
            last = len(self.episode.turns) >= self.tree.max_turns
            self.end(StopReason.TURN_LIMIT if last else StopReason.LENGTH)

    def return_to(self, turn: Turn) -> None:
        """Goes back to the conversation that ends with this turn, for `reply` and `generate` to extend.

        That conversation's turns move to the end of `episode.turns`.
        """
        if turn is not self.episode.turns[-1]:
            if self._shared.forking:
                raise ValueError("an agent can only return to an earlier conversation in a run without forks")
            before = list(self.episode.turns)
            self._writer.return_to(turn)
            renumber_decisions(self.episode, before)

    async def delegate(self, role: str, prompt: Sequence[Message], labels: Mapping[str, Any] | None = None) -> Episode:
        """Has the agent play another episode to its end, with the labels `role` and `caller` and tools of its own.

        It joins the group with this one and is trained, but is neither guided, scored nor counted.
        """
        labels = {**(labels or {}), "role": role, "caller": self.episode.id}
        episode = Episode(f"{self.episode.id}/{len(self.helpers)}", labels=labels, counted=False)
        start = replace(self._writer.start, prompt=prompt, system_prompt=None, prefix="", guides=())
        writer = replace(self._writer.fork(episode, None), start=start, shown=self._shared.toolbox)
        helper = LiveEpisode(writer, self.environment.fork(episode))
        helper._opening = start.messages(None, writer.shown)
        self.helpers.append(helper)
        if (await helper.finish()).failed:
            raise InfrastructureError(episode.labels["failure"])
        return episode

    async def imagine(self) -> LiveEpisode:
        """A copy in which to try turns out. It reaches no tool or guard, and is neither scored nor trained.

        Answer its turns with `reply`, or with `call_tools` and a handler.
        """
        opening, self._imagined = await self.opening(), self._imagined + 1
        turns, begun = first_turns(self.episode.turns, len(self.episode.turns)), self._writer.begun
        episode = Episode(f"{self.episode.id}/i{self._imagined}", turns, labels=without_faults(self.episode))
        writer = self._writer.fork(episode, begun and first_turns([begun], 1)[0])
        imagined = LiveEpisode(writer, SealedEnvironment(self._tools.fork(episode)))
        imagined._opening, imagined._state = opening, self._state
        return imagined

    def end(self, reason: StopReason = StopReason.ANSWER, *, answer: str | None = None) -> None:
        """Ends the episode, unless it has ended. Its answer is the given one, or else is read from its last turn."""
        if not isinstance(reason, StopReason):
            raise TypeError("`end` takes a StopReason. Give an answer as `end(answer=...)`")
        if reason is StopReason.FAILURE:
            raise ValueError("to fail an episode, raise InfrastructureError with the cause")
        if not self.done:
            self.episode.stop = reason
            self.episode.answer = final_answer(self.episode, self.tree.tool_manager)
        if answer is not None:
            self.episode.answer = self._given_answer = answer

    def take_outcome(self, episodes: Sequence[Episode]) -> None:
        """Has it scored by these episodes, such as a `FrozenActor`'s, and not by the verifiers.

        It gets the means of their rewards and accuracies, and the last one's answer.
        """
        self._outcome = list(episodes)

    @property
    def _is_helper(self) -> bool:
        return "caller" in self.episode.labels

    @property
    def _guards(self) -> GuardedEnvironment | None:
        return self.environment if isinstance(self.environment, GuardedEnvironment) else None

    @property
    def _tools(self) -> ToolEnvironment:
        """The innermost environment."""
        environment = self.environment
        while not isinstance(environment, ToolEnvironment):
            environment = environment.inner
        return environment

    async def _score(self) -> None:
        shared = self._shared
        environment = own = self._guards.inner if self._guards else self.environment  # Guards are for the model.
        if shared.scorer.looking and not self.done:  # What they do must not change an episode that goes on.
            environment = environment.fork(replace(self.episode, stop=StopReason.TURN_LIMIT))
        try:
            scorer = Scorer(()) if self._outcome else shared.scorer
            await scorer.score(self.episode, environment, self.tree, shared.signals)
            if self._outcome:
                share_outcome(self.episode, self._outcome)
        finally:
            if environment is not own:
                await environment.close()
            elif self.done:
                await self._close()

    async def _close(self) -> None:
        if not self._closed:
            self._closed = True
            try:
                await self.environment.close()
            except Exception:
                logging.getLogger("verl_agentic").warning("An environment failed to close", exc_info=True)

    async def _play_turn(self) -> None:
        turns, agent = len(self.episode.turns), self.tree.agent
        if self._answered:
            self.end(answer=self._given_answer)
        if not self.done and turns < self.tree.max_turns:
            try:
                await agent.step(self)
            except STOPS_THE_RUN:
                raise
            except Exception as error:
                self._crash(error)
            if len(self.episode.turns) == turns and not self.done:
                raise TrainingError(f"the {agent} neither played a turn nor ended the episode")

    def _crash(self, error: Exception) -> None:
        """Ends an episode whose agent raised. It gets the lowest score, if the model can be the cause."""
        if isinstance(error, InfrastructureError):
            raise error
        if is_infrastructure(error):
            raise InfrastructureError(f"{self.tree.agent}: {describe(error)}") from error
        if not self.episode.action_tokens:
            raise error
        record_error(self.episode, self.tree.agent, error)
        self.end(StopReason.ENVIRONMENT)
        self.episode.answer = self._given_answer = None
        self._answered = False

    async def _blank_turn(self, context: list[Message] | None, role: str) -> Turn:
        sampling_for.set(self)
        opening = await self.opening()  # It also opens the environments, which sets `_state`.
        if context is None and not self.episode.turns:
            context = opening
        context = context and checked(context)
        usual_tools = self.specs == self._shared.usual_specs
        offered = None if usual_tools else [spec.as_openai() for spec in self.specs.values()]
        return Turn(context=context, state=self._state, role=role, offered_tools=offered)

    def _inherit_ending(self, parent: LiveEpisode) -> None:
        """For a fork that shares all of its parent's turns."""
        stop, self._given_answer = parent.episode.stop, parent._given_answer
        if stop is StopReason.FAILURE:
            self._fail(parent.episode.labels["failure"])
        elif stop is StopReason.ANSWER or parent._answered:
            self._answered = True
        elif stop is not None:
            self.end(stop, answer=self._given_answer)
            if str(self.tree.agent) in tracebacks(parent.episode):
                self.episode.answer, self.episode.labels = None, dict(parent.episode.labels)

    def _fail(self, cause: str) -> None:
        episode = self.episode
        episode.stop, episode.labels["failure"] = StopReason.FAILURE, cause
        episode.counted = episode.trained = False
        episode.reward, episode.accuracy, episode.reward_parts = 0.0, 0.0, {}


def with_helpers(live: LiveEpisode) -> list[Episode]:
    """Its episode, then those that it delegated to, at any depth, and their rejected samples."""
    return [live.episode, *(episode for helper in live.helpers for episode in with_helpers(helper)), *live.rejected]
