"""Tool-R1's reward and its queue of episodes. Its agent is in `tool_r1_code.py`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from verl_agentic import Context, Episode, Group, LiveEpisode, Selector, Setup, State, Strategy, Tree
from verl_agentic_methods.basic.flat import Flat
from verl_agentic_methods.rewards._answer_score import AroundAnswer
from verl_agentic_methods.rewards.tool_r1_code import PAPER

QUEUED = "queued"


class CodeReward(AroundAnswer):
    """The answer's score, and the shares of calls that parse and that then run. It takes the place of other rewards."""

    name = "tool_r1"
    paper = PAPER
    evidence = "abstract"

    parse_weight: NonNegativeFloat = 0.3
    """For the share of calls that parse."""
    exec_weight: NonNegativeFloat = 0.3
    """For the share of those that run without an error."""

    def reward(self, episode: Episode, answer_score: float) -> float:
        pairs = [pair for turn in episode.turns for pair in zip(turn.calls, turn.results, strict=False)]
        ran = [result.status == "ok" for call, result in pairs if not call.error]
        parsing, running = len(ran) / max(len(pairs), 1), sum(ran) / max(len(ran), 1)
        return answer_score + self.parse_weight * parsing + self.exec_weight * running


class FreshEpisodes(Strategy):
    """Samples only a part of the group of a task whose queue can fill the rest."""

    name = "tool_r1"
    paper = PAPER
    evidence = "abstract"

    inner: Strategy = Flat()
    """Grows the new episodes."""
    fresh: PositiveInt | None = None
    """New episodes for a task that has been seen. The default is half of `rollout.n`."""

    def needs(self) -> set[str]:
        return {QUEUED}

    def check(self, setup: Setup) -> None:
        if self._fresh(setup.group_size) > setup.group_size:
            raise ValueError(f"fresh must not exceed actor_rollout_ref.rollout.n, which is {setup.group_size}")
        for size in (setup.group_size, self._fresh(setup.group_size)):
            self.inner.check(replace(setup, group_size=size))

    async def grow(self, tree: Tree, size: int) -> Sequence[LiveEpisode]:
        stored = 0 if tree.context.validating else tree.context.state(self).get("lengths", {}).get(tree.task.id, 0)
        return await self.inner.grow(tree, max(self._fresh(size), size - stored))

    def _fresh(self, size: int) -> int:
        return self.fresh or (size + 1) // 2


class Queue(Selector):
    """Fills each group with the task's latest episodes, whose ratios are against the policy that sampled them."""

    name = "tool_r1"
    paper = PAPER
    evidence = "abstract"

    group_size: PositiveInt = 16
    """The queue's capacity, which must be `rollout.n`."""
    evict: Literal["oldest", "worst"] = "oldest"
    """Which of the earlier episodes make room for new ones."""

    def gives(self) -> set[str]:
        return {QUEUED}

    def check(self, setup: Setup) -> None:
        if self.group_size != setup.group_size:
            raise ValueError(f"group_size must be actor_rollout_ref.rollout.n, which is {setup.group_size}")

    def keep(self, groups: list[Group], context: Context) -> list[Group]:
        queues, filled = context.state(self).get("_queues", {}), []
        for group in groups:
            old = self._survivors(queues.get(group.task.id, []), len(group.counted))
            # A new group, so that the step's metrics still describe what the policy did.
            filled.append(replace(group, episodes=[*map(_own_copy, old), *group.episodes]))
            context.metrics["tool_r1/reused"] = context.metrics.get("tool_r1/reused", 0) + len(old)
        return filled

    def repeat(self, groups: list[Group], context: Context) -> list[Group]:
        for episode in (episode for group in groups for episode in group.episodes if QUEUED in episode.labels):
            episode.arrays["old_logprobs"] = np.array([value for turn in episode.turns for value in turn.logprobs])
        return groups

    def after_step(self, state: State, groups: Sequence[Group], context: Context) -> None:
        queues = state.setdefault("_queues", {})
        for index, group in enumerate(groups):
            new = [_for_queue(episode, f"{context.step}/{index}") for episode in group.counted if not episode.replayed]
            queues[group.task.id] = [*self._survivors(queues.get(group.task.id, []), len(new)), *new][
                -self.group_size :
            ]
        state["lengths"] = {task: len(queue) for task, queue in queues.items()}

    def _survivors(self, queue: Sequence[Episode], new: int) -> list[Episode]:
        first_out = sorted(queue, key=lambda episode: episode.total_reward) if self.evict == "worst" else queue
        evicted = first_out[: max(len(queue) + new - self.group_size, 0)]
        return [episode for episode in queue if episode not in evicted]


def _for_queue(episode: Episode, origin: str) -> Episode:
    """The episode without its ties to the tree and the step that it came from."""
    labels = {**episode.labels, QUEUED: True}
    return replace(
        episode, id=f"{origin}/{episode.id}", parent=None, train_from=0, arrays={}, labels=labels, replayed=True
    )


def _own_copy(episode: Episode) -> Episode:
    """One that a step may change. It shares its tokens with the stored one."""
    return replace(episode, turns=[replace(turn) for turn in episode.turns], arrays={}, labels=dict(episode.labels))
