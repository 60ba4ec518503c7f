"""Filtered behaviour cloning: sample, keep what succeeded, and imitate it."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from verl_agentic import Context, Episode, Group, Selector, State, Task
from verl_agentic_methods._shared.episodes import response_ids

BUFFER = "_buffer"
"""The state's key for the stored attempts, oldest first."""

Attempt = tuple[Task, list[Episode]]
"""An episode, followed by those that it delegated to, with its task."""


class FilteredBc(Selector):
    """Trains only the episodes that succeeded, each distinct one once a step. Use it with the loss `sft`.

    An episode that was cut off, or that its strategy left untrained, is never kept. Sub-agents' episodes go with their
    caller's. With `replay` or `shortest`, up to `capacity` whole episodes are held in memory and in each checkpoint.

    This is the update of PAE, whose code gave the filter, and BPO's refinement. BPO's "planning quaternions" are left
    out, as its abstract doesn't define them.
    """

    name = "filtered_bc"
    paper = "arXiv 2508.03018"
    evidence = "abstract"

    threshold: float = 0.0
    """An episode is kept if its total reward is above this."""
    shortest: float = Field(1.0, ge=0, le=1)
    """Of a task's kept and stored episodes, those with more turns than this quantile are dropped. PAE has 0.2."""
    capacity: PositiveInt = 4096
    """How many of the latest kept episodes are stored."""
    replay: NonNegativeInt = 0
    """How many stored episodes are trained again in each step."""

    def keep(self, groups: list[Group], context: Context) -> list[Group]:
        stored, fresh = context.state(self).get(BUFFER, []), self._successes(groups)
        short = self._short(_distinct([*fresh, *stored]))
        wanted = {episode for _, episodes in short for episode in episodes}
        # New groups, so that the step's metrics still describe what the policy did.
        kept = [replace(group, episodes=[each for each in group.episodes if each in wanted]) for group in groups]
        count = sum(episodes[0] in wanted for _, episodes in fresh)
        context.metrics["filtered_bc/kept"] = context.metrics.get("filtered_bc/kept", 0) + count
        if self.replay and "filtered_bc/replayed" not in context.metrics:  # A step that refills comes here again.
            older = short[count:]
            drawn = context.rng(self.name).sample(older, min(self.replay, len(older)))
            kept += [Group(task, deepcopy(episodes)) for task, episodes in drawn]
            context.metrics["filtered_bc/replayed"] = len(drawn)
        return [group for group in kept if group.episodes]

    def after_step(self, state: State, groups: Sequence[Group], context: Context) -> None:
        if self.replay or self.shortest < 1:
            fresh = [(task, list(map(_for_replay, episodes))) for task, episodes in self._successes(groups)]
            newest_first = _distinct(reversed([*state.get(BUFFER, []), *fresh]))
            state[BUFFER] = self._short(newest_first)[: self.capacity][::-1]

    def _successes(self, groups: Sequence[Group]) -> list[Attempt]:
        return [
            (group.task, [episode, *(each for each in group.episodes if each.id.startswith(f"{episode.id}/"))])
            for group in groups
            for episode in group.episodes
            if "caller" not in episode.labels and self._succeeded(episode)
        ]

    def _succeeded(self, episode: Episode) -> bool:
        is_whole = not (episode.stop and episode.stop.cut_off)
        return episode.trained and is_whole and episode.action_tokens > 0 and episode.total_reward > self.threshold

    def _short(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        turns = defaultdict(list)
        for task, episodes in attempts:
            turns[task.id].append(len(episodes[0].turns))
        most = {name: np.quantile(counts, self.shortest) for name, counts in turns.items()}
        return [(task, episodes) for task, episodes in attempts if len(episodes[0].turns) <= most[task.id]]


def _distinct(attempts: Iterable[Attempt]) -> list[Attempt]:
    """The first of each set that would be trained on the same tokens."""
    first: dict[Hashable, Attempt] = {}
    for task, episodes in attempts:
        first.setdefault((task.id, *map(_trained_tokens, episodes)), (task, episodes))
    return list(first.values())


def _trained_tokens(episode: Episode) -> Hashable:
    prompts = (turn.trained_prompt or turn.prompt for turn in episode.turns)
    return episode.train_from, tuple(response_ids(episode.turns)), *(tuple(each.ids) for each in prompts if each)


def _for_replay(episode: Episode) -> Episode:
    """It keeps `train_from`, as what a fork left untrained may be the mistake that it recovers from."""
    return replace(episode, parent=None, arrays={}, labels={**episode.labels, "replayed": True}, replayed=True)
