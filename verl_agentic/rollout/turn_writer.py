"""Adds turns to a live episode: chooses each one's row and prompt, and samples its action."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from verl_agentic.episode import Episode, Message, Segment, Turn
from verl_agentic.errors import InfrastructureError, TrainingError
from verl_agentic.plugin.base import derive_seed
from verl_agentic.rollout.faults import STOPS_THE_RUN, describe, generator_failures, is_infrastructure
from verl_agentic.rollout.forks import start_of
from verl_agentic.rollout.frozen_turns import frozen_prompt
from verl_agentic.rollout.generator import POLICY, ChatModel, frozen_model, generator_for, is_untrained
from verl_agentic.rollout.guide import Guide
from verl_agentic.rollout.opening import Opening
from verl_agentic.rollout.prompts import PromptSource, add_to_message, with_system_prompt
from verl_agentic.rollout.routing import routed_tokens, routing_of
from verl_agentic.rollout.tool_manager import Toolbox
from verl_agentic.rollout.transcript import Transcript
from verl_agentic.rollout.tree_context import TreeContext

if TYPE_CHECKING:
    from verl_agentic.rollout.tree import Tree


@dataclass(frozen=True)
class EpisodeStart:
    """How an episode begins. Its forks inherit this."""

    prompt: Sequence[Message]
    system_prompt: str | None = None
    prefix: str = ""
    tools: bool = True
    banned_ids: tuple[int, ...] = ()
    guides: Sequence[Guide] = ()

    def messages(self, default_system_prompt: str | None, toolbox: Toolbox) -> list[Message]:
        """The prompt, with its system message and the tool manager's instructions."""
        messages = with_system_prompt(self.prompt, self.system_prompt, replace=True)
        instructions = toolbox.instructions if self.tools else toolbox.manager.instructions({})
        return add_to_message(with_system_prompt(messages, default_system_prompt), "system", instructions)


@dataclass
class TurnWriter:
    """The tokens' side of a live episode."""

    tree: Tree
    """What the episode's plugins are given."""
    shared: TreeContext
    episode: Episode
    start: EpisodeStart
    transcript: Transcript
    shown: Toolbox
    """The tools that the model is told of."""
    begun: Turn | None = None
    """The start of a turn that the episode was forked in."""
    sampled: bool = False
    """Whether a token of the last turn was sampled, even if only by a model that is not trained."""
    _left_rows: dict[int, Transcript] = field(default_factory=dict)
    """The rows that the agent may return to, by the identity of their last turns."""
    _taken_back: int = 0
    """How many samples have been taken back, which gives the next one another seed."""

    def fork(self, episode: Episode, begun: Turn | None) -> TurnWriter:
        transcript = self.transcript.resumed([*episode.turns, begun] if begun else episode.turns)
        return replace(self, episode=episode, transcript=transcript, begun=begun, _left_rows={})

    async def sample(self, blank: Turn, opening: Opening, stop: Sequence[str], max_tokens: int | None) -> Turn:
        """Samples the next turn. In a fork that was made inside a turn, that turn goes on in place of `blank`."""
        transcript = self.transcript
        transcript.stop_at(self.shown, tuple(stop), opening.says)
        turn = await self._next_turn(blank, opening)
        limit = min(max_tokens or transcript.limits.turn, transcript.limits.turn)
        if model := frozen_model(turn.role, self.shared.generator):
            await self._ask(model, limit)
        else:
            await _sample_action(self.episode, transcript, self.shared, self.start.banned_ids, limit, self._taken_back)
        self.sampled = bool(turn.action_tokens)
        if is_untrained(turn.role, self.shared.generator):
            turn.action = [replace(own, kind="forced", logprobs=(), entropies=(), routing=None) for own in turn.action]
        return turn

    async def write(self, blank: Turn, text: str, trained: bool) -> Turn:
        """Adds a turn with this text. In a fork that was made inside a turn, the text must go on from there."""
        transcript = self.transcript
        transcript.stop_at(self.shown)
        resumed = self.begun is not None
        turn = await self._next_turn(blank, Opening())
        ids = self._as_turn(text)
        if resumed:
            if transcript.complete:
                return turn
            shared = [token for segment in turn.action for token in segment.ids]
            if ids[: len(shared)] != shared:
                raise TrainingError(f"the {self.tree.agent} cannot write other text in a turn that a fork divides")
            ids = ids[len(shared) :]
        self._add_written(ids, trained)
        return turn

    def take_back(self, keep: int) -> None:
        """Undoes the last turn but for its first `keep` tokens, from which the next one goes on."""
        self.begun = start_of(self.episode.turns.pop(), keep)
        self.transcript = self.transcript.resumed([*self.episode.turns, self.begun])
        self._taken_back += 1

    def reply(self, reply: str | list[Message]) -> bool:
        """Answers the last turn, and returns whether there was room for the observation."""
        turns = self.episode.turns
        if self.begun or not turns or turns[-1].reply is not None:
            raise ValueError("there is no turn that waits for an observation")
        return self.transcript.add_reply(turns[-1], reply)

    def return_to(self, turn: Turn) -> None:
        turns = self.episode.turns
        if id(turn) not in self._left_rows:
            raise ValueError("an agent can only return to a conversation's last turn")
        self._left_rows[id(turns[-1])], self.transcript = self.transcript, self._left_rows.pop(id(turn))
        end = 1 + next(index for index, each in enumerate(turns) if each is turn)
        start = max(index for index in range(end) if turns[index].context is not None)
        turns[start:] = [*turns[end:], *turns[start:end]]

    async def _ask(self, model: ChatModel, limit: int) -> None:
        """A frozen model writes the last turn. If it runs out of tokens, what it has written is taken as the whole."""
        shared, episode = self.shared, self.episode
        if not self.transcript.complete and self.transcript.room > 0:
            messages = frozen_prompt(episode.turns, self.shown.schemas if self.start.tools else [], shared.chat)
            seed = derive_seed(shared.seed, episode.id, len(episode.turns), self._taken_back)
            text = await model.chat(messages, max_tokens=limit, temperature=shared.sampling.temperature, seed=seed)
            self._add_written(self._as_turn(text), trained=False)

    def _as_turn(self, text: str) -> list[int]:
        return [*self.shared.chat.encode_turn(text), self.shared.chat.end_id(self.shown.makes_native_call(text))]

    def _add_written(self, ids: list[int], trained: bool) -> None:
        turn, transcript = self.episode.turns[-1], self.transcript
        if ids := ids[: max(transcript.room, 0)]:
            # It is added as an action, because only those are cut at their stop string.
            transcript.add_action(turn, Segment("action", ids))
            turn.action[-1] = replace(turn.action[-1], kind="action" if trained else "forced")
            self.episode.replayed |= trained

    async def _next_turn(self, blank: Turn, opening: Opening) -> Turn:
        turn = self.begun or await self._begin(blank, opening)
        self.begun = None
        self.episode.turns.append(turn)
        return turn

    async def _begin(self, turn: Turn, opening: Opening) -> Turn:
        """Gives a new turn its prompt, if it starts a row, and its forced opening."""
        turns, transcript = self.episode.turns, self.transcript
        if turn.role == POLICY:  # So a strategy can cast the episodes of an agent that knows no roles.
            turn.role = str(self.episode.labels.get("role", POLICY))
        turn.prompt = self._prompt(turn.context)
        await self._add_notes(turn)
        if turns and turn.context is not None:
            self._left_rows[id(turns[-1])] = copy(transcript)
        transcript.begin(turn)
        if not turns and self.start.prefix:  # The strategy's comes before the agent's.
            opening = Opening(self.start.prefix)
        if (ids := opening.ids(self.shared.chat, self.shown, transcript.ids)) and transcript.room > 0:
            transcript.add_action(turn, Segment("forced", ids[: transcript.room]))
        return turn

    async def _add_notes(self, turn: Turn) -> None:
        """Puts the guides' notes in the next turn's prompt. Other notes than before start a new row."""
        if not (guides := [guide for guide in self.start.guides if type(guide).note is not Guide.note]):
            return
        turn.note = "\n\n".join(filter(None, [await self._note(guide) for guide in guides]))
        if not self.shared.prompts.show_note(self.episode, turn):
            raise TrainingError(f"the {guides[0]} cannot add its note to a prompt of the {self.tree.agent}")

    async def _note(self, guide: Guide) -> str:
        try:
            return await guide.note(self.episode, self.tree)
        except Exception as error:  # It would pass through the agent, and the model be blamed for it.
            if isinstance(error, STOPS_THE_RUN) or is_infrastructure(error):
                raise
            raise TrainingError(f"the {guide} raised {describe(error)}") from error

    def _prompt(self, context: list[Message] | None) -> Segment | None:
        """The prompt of the row that the next turn starts, or None if it extends the current row."""
        shared, schemas = self.shared, self.shown.schemas if self.start.tools else []
        if context is not None:
            return shared.prompts.prompt(PromptSource(list(context), schemas))
        last = self.episode.turns[-1]
        if last.observation is None:
            raise TrainingError("a turn cannot follow one that has no observation: call `reply` first")
        if shared.environment.history == "rerender" and isinstance(last.reply, list):
            messages = self.episode.messages()
            if not shared.chat.spells(
                self.transcript.ids, shared.chat.render(messages, schemas), self.transcript.images
            ):
                return shared.prompts.prompt(PromptSource(messages, schemas))
        return None


def _route(episode: Episode, shared: TreeContext) -> str:
    """Forks and helpers, whose ids extend their root's, stay with the replica that has cached its tokens."""
    return f"{shared.seed}/{re.split('[./]', episode.id)[0]}" if shared.route_by_root else str(shared.seed)


async def _sample_action(
    episode: Episode, transcript: Transcript, shared: TreeContext, banned_ids: tuple[int, ...], limit: int, salt: int
) -> None:
    """Extends the last turn until it is complete or out of tokens, of which it samples at most `limit`.

    A request also ends when new weights abort it, or at a stop string that doesn't count, as in reasoning.
    """
    turn = episode.turns[-1]
    generator = generator_for(turn.role, shared.generator)
    images, vision = shared.chat.images(transcript.images), shared.chat.vision
    banned_ids += vision.reserved_ids if vision else ()
    while not transcript.complete:
        sampled = turn.action_tokens
        if (room := min(transcript.room, limit - sampled)) <= 0:
            return
        seed = derive_seed(shared.seed, episode.id, len(episode.turns), sampled, *[salt] * bool(salt))
        stop = transcript.stops_for(turn)
        routed = routed_tokens(episode.turns)
        sampling = replace(
            shared.sampling, max_tokens=room, seed=seed, stop=stop, banned_ids=banned_ids, images=images, routed=routed
        )
        with generator_failures():
            sample = await generator.generate(transcript.ids, sampling, _route(episode, shared))
        shared.generated_tokens += len(sample.ids)
        if not math.isfinite(sum(sample.logprobs)):
            where = f"episode {episode.id} of task {shared.task.id}"
            raise TrainingError(f"the generator gave a log-probability that is not finite in {where}")
        if sample.ids:
            segment = Segment("action", sample.ids, sample.logprobs, sample.entropies, sample.version)
            if sample.experts is not None:
                segment = replace(
                    segment, routing=routing_of(sample.experts, routed, len(sample.ids), shared.routed_contexts)
                )
            transcript.add_action(turn, segment.head(room))
        if sample.finish == "spent":
            return
        if not sample.ids and sample.finish != "aborted":
            raise InfrastructureError("the generator returned no token")
