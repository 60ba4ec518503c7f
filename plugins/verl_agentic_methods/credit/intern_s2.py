from collections.abc import Sequence

import numpy as np
from pydantic import Field, PositiveFloat

from verl_agentic import Advantage, Context, Episode, Group
from verl_agentic_methods._shared.parameters import Rate


class InternS2(Advantage):
    """Moves positive advantage from long correct episodes to short ones, in groups that are mostly correct.

    Failures and hard tasks are left alone, so it doesn't discourage exploring. List it after an estimator. The
    constants are our choice. The report's weighting by entropy and its distillation are left out.
    """

    name = "intern_s2"
    paper = "arXiv 2608.13505"
    evidence = "abstract"
    transforms = True

    min_solved: Rate = 0.5
    """The share of a group that must be correct."""
    floor: float = Field(0.5, gt=0, le=1)
    """The weight of the longest correct episode, where the shortest has 1."""
    power: PositiveFloat = 1.0
    """Above 1, the weight falls sooner."""
    correct_threshold: float = 0.5
    """The least accuracy that counts as correct."""

    def assign(self, groups: Sequence[Group], context: Context) -> None:
        for episodes in (group.counted for group in groups):
            correct = [each for each in episodes if each.accuracy >= self.correct_threshold and each.action_tokens]
            if correct and len(correct) >= self.min_solved * len(episodes):
                self._favour_short(correct)

    def _favour_short(self, episodes: Sequence[Episode]) -> None:
        lengths = np.array([episode.action_tokens for episode in episodes])
        excess = (lengths - lengths.min()) / max(np.ptp(lengths), 1)
        weights = self.floor + (1 - self.floor) * (1 - excess) ** self.power
        credit = np.array([episode.advantages.clip(min=0).mean() for episode in episodes])
        if credit.any():
            for episode, weight in zip(episodes, weights * credit.sum() / (weights @ credit), strict=True):
                episode.advantages = np.where(episode.advantages > 0, weight, 1) * episode.advantages
