"""Keeps a small cost small, where an estimator divides rewards by their group's standard deviation.

If a group's episodes are all right, or all wrong, their costs are all the deviation that it has. Dividing by that makes
any cost weigh as much as a wrong answer does elsewhere. So a shaper leaves a floor for the divisor on the episodes.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence

from pydantic import NonNegativeFloat

from verl_agentic import Array, Context, Episode, Group, Shaper
from verl_agentic_methods._shared.statistics import standard_scores

MIN_STD = "min_std"
USUAL_MIN_STD = 0.5


class CostShaper(Shaper):
    """A shaper whose costs or bonuses are meant to matter less than being right."""

    min_std: NonNegativeFloat = USUAL_MIN_STD
    """The least deviation that a group's rewards are divided by, so that a cost stays small where all are right.

    It is multiplied by the group's largest unshaped reward, if that is above 1. With 0, the division is plain GRPO's.
    """

    @abstractmethod
    def add_costs(self, groups: Sequence[Group], context: Context) -> None:
        """Changes the episodes' or turns' `reward` in place."""

    def shape(self, groups: Sequence[Group], context: Context) -> None:
        before = {episode: episode.total_reward for group in groups for episode in group.episodes}
        self.add_costs(groups, context)
        if not self.min_std or all(episode.total_reward == reward for episode, reward in before.items()):
            return
        for episodes in (group.counted for group in groups):
            unit = max([1.0, *(abs(before[episode]) for episode in episodes)])
            floor = max(self.min_std * unit, min_std(episodes))
            for episode in episodes:
                episode.arrays[MIN_STD] = floor


def relative_rewards(episodes: Sequence[Episode], *, scale: bool = True, ddof: int = 1) -> Array:
    """The total rewards, standardised with no less than the shapers' floor as the divisor."""
    rewards = [episode.total_reward for episode in episodes]
    return standard_scores(rewards, floor=min_std(episodes), scale=scale, ddof=ddof)


def min_std(episodes: Iterable[Episode]) -> float:
    """The least that these episodes' rewards may be divided by. It is 0 unless a shaper or a guard added costs."""
    episodes = list(episodes)
    floors = [float(episode.arrays.get(MIN_STD, 0.0)) for episode in episodes]
    penalties = [sum(turn.signals.get("guard_penalty", 0.0) for turn in episode.turns) for episode in episodes]
    if any(penalties):
        unguarded = (abs(episode.total_reward + paid) for episode, paid in zip(episodes, penalties, strict=True))
        floors.append(USUAL_MIN_STD * max(1.0, *unguarded))
    return max(floors, default=0.0)
