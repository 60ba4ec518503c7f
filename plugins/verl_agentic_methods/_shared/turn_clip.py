"""Clipped losses whose importance ratio belongs to a whole turn."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from verl_agentic import Aggregation, LossBatch, clipped_loss
from verl_agentic_methods.basic.ppo_clip import PpoClip

if TYPE_CHECKING:
    from torch import Tensor

MAX_LOG_RATIO = 10.0


class TurnClip(PpoClip):
    clip_c: float | None = Field(None, gt=1)
    """The dual clip, for negative advantages."""
    agg: Aggregation | None = "seq-mean-token-mean"
    """How tokens are averaged. With none, verl's `loss_agg_mode` decides."""

    def token_losses(self, batch: LossBatch, advantages: Tensor) -> Tensor:
        log_ratio = batch.logprobs - batch.old_logprobs
        # As in GSPO, the value is the turn's and the gradient is the token's own.
        log_ratio = batch.turn_mean(log_ratio.detach()) + (log_ratio - log_ratio.detach())
        ratio = log_ratio.clamp(max=MAX_LOG_RATIO).exp()
        scale = self.clip_scale(batch)
        clipped = ratio.clamp(min=1 - self.clip_low * scale).clamp(max=1 + self.clip_high * scale)
        batch.report("pg_clipfrac", -advantages * clipped > -advantages * ratio)
        return clipped_loss(ratio, clipped, advantages, self.clip_c)

    def clip_scale(self, batch: LossBatch) -> Tensor | float:
        return 1.0


class TurnMeanClip(TurnClip):
    """Equal to GSPO on a row per turn, without computing each turn's context again."""

    agg: Aggregation | None = "seq-mean-token-mean"
    """How tokens are averaged, where a "seq" is a turn. With none, verl's `loss_agg_mode` decides."""

    def prepare(self, batch: LossBatch) -> dict[str, Tensor | float]:
        return turn_divisors(batch)

    def compute(self, batch: LossBatch) -> Tensor:
        return aggregate_by_turn(batch, self.token_losses(batch, batch.advantages), self.agg)


def turn_divisors(batch: LossBatch) -> dict[str, Tensor | float]:
    turn, trained = batch["turn"].long(), batch.mask.long()
    tokens = trained.new_zeros(len(turn), int(turn.max()) + 1).scatter_add(1, turn, trained)
    return {"turn_tokens": tokens.gather(1, turn).float(), "turns": max(1.0, float(tokens.count_nonzero()))}


def aggregate_by_turn(batch: LossBatch, losses: Tensor, mode: Aggregation | None) -> Tensor:
    """`batch.aggregate`, where a "seq" is a turn. The loss's `prepare` must return `turn_divisors`."""
    mode = mode or batch.aggregation
    if mode == "seq-mean-token-mean":
        return batch.aggregate(losses / batch["turn_tokens"].clamp(min=1), "token-sum") / batch["turns"]
    loss = batch.aggregate(losses, mode)
    return loss * batch["episodes"] / batch["turns"] if mode.startswith("seq-mean") else loss
