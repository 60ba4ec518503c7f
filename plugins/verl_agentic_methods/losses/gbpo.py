from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from verl_agentic import Advantage, Aggregation, Context, Group, LossBatch, importance_ratio
from verl_agentic_methods._shared.costs import relative_rewards
from verl_agentic_methods._shared.hints import AnchoredLoss
from verl_agentic_methods._shared.off_policy import OffPolicyLoss

if TYPE_CHECKING:
    from torch import Tensor


class GbpoAdvantage(Advantage):
    """GRPO's advantage, and `target_adv`: the reward's distance from its group's median.

    In a group of one, both are measured from 0.
    """

    name = "gbpo"
    paper = "arXiv 2604.18578"
    evidence = "code"

    temperature: PositiveFloat = 1e-4
    """Divides `target_adv`. Near 0, every target off the median is at an edge of the band."""
    norm_by_std: bool = True
    """Divide both by the group's sample standard deviation."""

    def gives(self) -> set[str]:
        return {"target_adv"}

    def assign(self, groups: Sequence[Group], context: Context) -> None:
        for group in groups:
            rewards = np.array([episode.total_reward for episode in group.counted])
            advantages = targets = rewards
            if len(rewards) > 1:
                advantages = relative_rewards(group.counted, scale=self.norm_by_std)
                targets = advantages - np.median(advantages)
            for episode in group.episodes:  # One that is not counted may still be trained.
                episode.arrays["target_adv"] = np.zeros(episode.action_tokens)
            for episode, advantage, target in zip(group.counted, advantages, targets, strict=True):
                episode.advantages = advantage
                episode.arrays["target_adv"] = np.full(episode.action_tokens, target / self.temperature)


class Gbpo(OffPolicyLoss, AnchoredLoss):
    """Regresses each token's ratio on a target within a band: high above the group's median, low below it.

    It needs the advantage `gbpo`. It pulls the policy towards the old one, so hidden hints are refused.
    """

    name = "gbpo"
    paper = GbpoAdvantage.paper
    evidence = "code"
    scales_with_advantage = True

    clip_low: NonNegativeFloat = 0.3
    """The band starts at 1 - clip_low."""
    clip_high: NonNegativeFloat = 0.3
    """The band ends at 1 + clip_high."""
    agg: Aggregation | None = "token-mean"
    """How tokens are averaged. With null, verl's `loss_agg_mode` decides."""

    def needs(self) -> set[str]:
        return {"target_adv"}

    def compute(self, batch: LossBatch) -> Tensor:
        ratio = importance_ratio(batch.logprobs - batch.old_logprobs)
        # Measured from the band's middle, so that rounding can't push a token that sits on its target.
        middle, half_width = 1 + (self.clip_high - self.clip_low) / 2, (self.clip_high + self.clip_low) / 2
        target = middle + half_width * (batch["target_adv"] / 2).tanh()
        return batch.aggregate(batch.advantages.abs() * (ratio - target).abs(), self.agg)
