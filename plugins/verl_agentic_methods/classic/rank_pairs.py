from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import PositiveFloat

from verl_agentic import Setup
from verl_agentic_methods._shared.episode_loss import Episodes, RewardLoss

if TYPE_CHECKING:
    from torch import Tensor


class RankPairs(RewardLoss):
    """Makes the better of two episodes likelier per token than the worse, over a group's pairs with unequal rewards.

    Only the order of the rewards matters, which suits scores whose gaps shrink as the policy improves. It has no
    reference model, and takes a pass without gradient before each update. The paper's local search is left out.
    """

    name = "rank_pairs"
    paper = "after Preference Optimization for combinatorial problems"
    evidence = "abstract"
    against = None

    alpha: PositiveFloat = 1.0
    """Scales the gap in mean log-probability."""

    def check(self, setup: Setup) -> None:
        setup.require_groups()

    def objective(self, episodes: Episodes) -> Tensor:
        means = episodes.log_ratios / episodes["episode_tokens"].clamp(min=1)
        return replace(episodes, log_ratios=means).mean_over_groups(self._group_loss)

    def _group_loss(self, means: Tensor, rewards: Tensor) -> Tensor:
        from torch.nn.functional import logsigmoid

        leads = (means[:, None] - means)[rewards[:, None] > rewards]
        return -logsigmoid(self.alpha * leads).sum() / max(len(leads), 1)
