from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from verl_agentic import Advantage, Aggregation, Context, Group, Loss, LossBatch

if TYPE_CHECKING:
    from torch import Tensor


class Sft(Loss):
    """The likelihood loss: the mean of -log p over the trained tokens, whatever their rewards.

    Something else must choose what is worth imitating, such as the selector `filtered_bc`. As in every loss, p is the
    policy's at the rollouts' temperature, which is 1 in a supervised phase.
    """

    name = "sft"
    imitates = True

    agg: Aggregation | None = "token-mean"
    """How tokens are averaged. With null, verl's `loss_agg_mode` decides."""

    def compute(self, batch: LossBatch) -> Tensor:
        return batch.aggregate(-batch.logprobs, self.agg, corrected=False)


class Zero(Advantage):
    """No credit, for a loss that reads none, such as `sft`. It works on groups of one."""

    name = "zero"

    def assign(self, groups: Sequence[Group], context: Context) -> None:
        for group in groups:
            for episode in group.episodes:
                episode.advantages = 0.0
