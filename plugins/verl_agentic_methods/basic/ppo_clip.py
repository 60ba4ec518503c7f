from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field, NonNegativeFloat

from verl_agentic import Aggregation, Loss, LossBatch, clipped_loss, importance_ratio

if TYPE_CHECKING:
    from torch import Tensor


class PpoClip(Loss):
    """PPO's clipped loss, equal to verl's `vanilla`."""

    name = "ppo_clip"
    paper = "arXiv 1707.06347"
    evidence = "code"
    scales_with_advantage = True

    clip_low: NonNegativeFloat = 0.2
    """The ratio is clipped at 1 - clip_low."""
    clip_high: NonNegativeFloat = 0.2
    """The ratio is clipped at 1 + clip_high. DAPO's clip-higher is 0.28."""
    clip_c: float | None = Field(3.0, gt=1)
    """The dual clip: a cap on the ratio where the advantage is negative. null turns it off."""
    agg: Aggregation | None = None
    """How tokens are averaged. With null, verl's `loss_agg_mode` decides."""

    def compute(self, batch: LossBatch) -> Tensor:
        return batch.aggregate(self.token_losses(batch, batch.advantages), self.agg)

    def token_losses(self, batch: LossBatch, advantages: Tensor) -> Tensor:
        ratio = importance_ratio(batch.logprobs - batch.old_logprobs)
        return self.clipped_losses(batch, ratio, ratio.clamp(1 - self.clip_low, 1 + self.clip_high), advantages)

    def clipped_losses(self, batch: LossBatch, ratio: Tensor, clipped: Tensor, advantages: Tensor) -> Tensor:
        """The pessimistic loss of each token, given its ratio before and after the clip."""
        batch.report("pg_clipfrac", -advantages * clipped > -advantages * ratio)
        return clipped_loss(ratio, clipped, advantages, self.clip_c)
