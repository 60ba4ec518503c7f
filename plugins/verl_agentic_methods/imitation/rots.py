"""RoTS: a tree that provokes the policy's own errors where success is fragile, and recovers from them with advice."""

import asyncio
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from verl_agentic import Episode, InfrastructureError, LiveEpisode, Need, Tree, Turn
from verl_agentic_methods._shared.episodes import response_ids
from verl_agentic_methods._shared.hints import HIDDEN_HINTS
from verl_agentic_methods._shared.judging import QUOTING_NOTE, ask_within_context, quoted, transcript_of
from verl_agentic_methods._shared.parameters import ChatModel, Rate
from verl_agentic_methods._shared.tasks import last_user_message
from verl_agentic_methods._shared.teacher import ask
from verl_agentic_methods.basic._wrapper import Wrapper
from verl_agentic_methods.trees._forks import mask_prefix, without_failed

logger = logging.getLogger("verl_agentic")

MAX_CHARS = 4000
RECOVERY = "recovers_after"
"""A recovery's label: how many turns it inherited."""

RATING = """{note}

Task: {task}
The steps so far:
{history}
The next action:
{action}

Would that action bring the task closer to being solved? Reply Yes or No."""
REFLECTION = """An agent failed at this task.

Task: {task}
{steps}

Where other attempts acted otherwise:
{neighbours}

Name the step of its first error, rate from 0 to 1 how likely it is to recover after that step, and tell it how. Reply:
Step: NUMBER
Priority: NUMBER
Advice: TEXT"""
_VERDICT = re.compile(r"step\W*(\d+).*?priority\W*?(\d*\.?\d+).*?advice[\s*]*:[\s*]*(.+)", re.IGNORECASE | re.DOTALL)

Node = tuple[tuple[int, ...], ...]
"""The tokens of each turn that leads to it."""


class Candidate(NamedTuple):
    """A place to fork."""

    live: LiveEpisode
    turns: int
    value: float
    advice: str = ""


@dataclass
class _Frontier:
    """The places for one kind of fork, and how often such a fork has passed through each node."""

    exploration: float
    candidates: list[Candidate] = field(default_factory=list)
    _visits: Counter[Node] = field(default_factory=Counter)

    def take(self) -> Candidate | None:
        if chosen := max(self.candidates, key=self._score, default=None):
            node = _node(chosen.live.episode, chosen.turns)
            self._visits.update(node[:depth] for depth in range(len(node) + 1))
        return chosen

    def _score(self, candidate: Candidate) -> float:
        node = _node(candidate.live.episode, candidate.turns)
        bonus = math.sqrt(math.log(self._visits[node[:-1]] + 1) / (self._visits[node] + 1))
        return candidate.value + self.exploration * bonus


class Rots(Wrapper):
    """Grows a tree of errors and recoveries, whose successes `filtered_bc` imitates.

    It starts from the `rollout.n` episodes. Each round adds a fork where the judge rates the policy's likely next
    actions lowest, and one after the error that the reflector finds in a failed episode. That one is played with the
    reflector's advice and trained without it. Only a fork's own turns are trained, so the error that it recovers from
    is history and not a target. Forks stay out of the metrics. If a side model is down, there is one fork fewer.

    The authors' desktops, data and benchmark are not released. The prompts and all defaults but the share are ours.
    """

    name = "rots"
    paper = "arXiv 2605.29447"
    evidence = "abstract"

    judge: ChatModel
    """Rates next actions, which are not run."""
    reflector: ChatModel | None = None
    """Names an error and writes the advice. By default the judge."""
    rounds: NonNegativeInt = 4
    """Each adds at most one fork of each kind. The paper has 32."""
    candidates: PositiveInt = 4
    """Next actions that are sampled and rated at each node of a success."""
    exploration: NonNegativeFloat = 0.5
    """The weight of the bonus for a node that few forks have passed through."""
    reflection_share: Rate = 0.1
    """The most of a tree's trained turns that may be the first after an error, though one always may."""
    max_tokens: PositiveInt = 128
    """The most tokens of a reflection."""
    success_threshold: float = 1.0
    """The least accuracy that succeeds."""

    def needs(self) -> set[str]:
        return {Need.FORKS}

    def gives(self) -> set[str]:
        return {HIDDEN_HINTS}

    async def grow(self, tree: Tree, size: int) -> list[LiveEpisode]:
        grown, rated = await self.grow_inner(tree, size), set[Node]()
        fragile, faulty, new = _Frontier(self.exploration), _Frontier(self.exploration), without_failed(grown)
        for _ in range(self.rounds):
            nodes = {_node(live.episode, depth): (live, depth) for live in new for depth in self._depths(live.episode)}
            ratings = [self._rate(*place) for node, place in nodes.items() if node not in rated]
            reflections = [self._reflect(live, grown) for live in new if not self._succeeded(live.episode)]
            found = await asyncio.gather(asyncio.gather(*ratings), asyncio.gather(*reflections))
            rated |= nodes.keys()
            for frontier, candidates in zip((fragile, faulty), found, strict=True):
                frontier.candidates += filter(None, candidates)
            forks = [_fork(chosen, tree) for chosen in (fragile.take(), faulty.take()) if chosen]
            grown += (new := without_failed(await tree.finish(forks)))
        for live in grown:
            live.episode.trained &= self._succeeded(live.episode)
        self._limit_reflections([live.episode for live in grown if live.episode.trained])
        return grown

    def _succeeded(self, episode: Episode) -> bool:
        return episode.accuracy >= self.success_threshold

    def _depths(self, episode: Episode) -> range:
        return range(len(episode.turns) if self._succeeded(episode) else 0)

    async def _rate(self, live: LiveEpisode, depth: int) -> Candidate | None:
        """A node is worth as much as its likely next actions are bad."""
        base, played = live.tree.advise(live.fork(turns=depth), ""), live.episode.turns[depth]

        async def rating() -> float:
            imagined = await base.imagine()
            action = (await imagined.generate(played.context, played.role)).speech

            async def choose(max_chars: int) -> float:
                history, shown = quoted(transcript_of(base.episode), max_chars), quoted(action, max_chars)
                request = RATING.format(note=QUOTING_NOTE, task=_task(live.episode), history=history, action=shown)
                return (await self.judge.choose([{"role": "user", "content": request}], ["Yes", "No"]))[0]

            return await ask_within_context(choose, MAX_CHARS)

        ratings = await asyncio.gather(*(rating() for _ in range(self.candidates)), return_exceptions=True)
        for error in (each for each in ratings if isinstance(each, BaseException)):
            if not isinstance(error, InfrastructureError):
                raise error
            logger.warning("rots skips a node of task %s: %s", live.tree.task.id, error)
            return None
        return Candidate(live, depth, 1 - fmean(each for each in ratings if isinstance(each, float | int)))

    async def _reflect(self, live: LiveEpisode, grown: list[LiveEpisode]) -> Candidate | None:
        episode = live.episode
        steps = "\n".join(f"Step {number}. {_step(turn)}" for number, turn in enumerate(episode.turns, 1))
        neighbours = "\n".join(dict.fromkeys(self._neighbours(episode, grown))) or "Nowhere."
        request = REFLECTION.format(task=_task(episode), steps=steps, neighbours=neighbours)
        try:
            reply = await ask(self.reflector or self.judge, request, self.max_tokens)
        except InfrastructureError as error:
            logger.warning("rots skips a recovery of task %s: %s", live.tree.task.id, error)
            return None
        if not (episode.turns and (verdict := _VERDICT.search(reply))):
            return None
        turns = min(int(verdict[1]), len(episode.turns) - 1)  # After the faulty turn, unless that ended the episode.
        return Candidate(live, turns, min(float(verdict[2]), 1), verdict[3].strip())

    def _neighbours(self, episode: Episode, grown: list[LiveEpisode]) -> Iterator[str]:
        for other in (live.episode for live in without_failed(grown)):
            pairs = enumerate(zip(episode.turns, other.turns, strict=False), 1)
            if parting := next(((n, theirs) for n, (own, theirs) in pairs if own.text != theirs.text), None):
                outcome = "succeeded" if self._succeeded(other) else "failed"
                yield f"In step {parting[0]}, one that {outcome}: {_step(parting[1])}"

    def _limit_reflections(self, trained: list[Episode]) -> None:
        """Too many steps that undo an error teach a model to doubt sound ones, so further ones are masked."""
        starts = (accumulate((turn.tokens for turn in each.turns[:-1]), initial=0) for each in trained)
        turns = sum(start >= each.train_from for each, own in zip(trained, starts, strict=True) for start in own)
        recoveries = [episode for episode in trained if RECOVERY in episode.labels]
        for episode in recoveries[max(1, int(self.reflection_share * turns)) :]:
            episode.train_from += episode.turns[episode.labels[RECOVERY]].tokens
            episode.trained = len(episode.turns) > episode.labels[RECOVERY] + 1


def _fork(chosen: Candidate, tree: Tree) -> LiveEpisode:
    fork = mask_prefix(tree.advise(chosen.live.fork(turns=chosen.turns), chosen.advice))
    fork.episode.counted = False
    fork.episode.labels.pop(RECOVERY, None)
    fork.episode.labels |= {RECOVERY: chosen.turns} if chosen.advice else {}
    return fork


def _node(episode: Episode, turns: int) -> Node:
    return tuple(tuple(response_ids([turn])) for turn in episode.turns[:turns])


def _task(episode: Episode) -> str:
    return last_user_message(episode.turns[0].context or []) if episode.turns else ""


def _step(turn: Turn) -> str:
    return " ".join(transcript_of(Episode("", [turn])).split())
