from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat

from verl_agentic import Aggregation, Loss, LossBatch, clipped_loss, importance_ratio

if TYPE_CHECKING:
    from torch import Tensor


class Kpop(Loss):
    """The clipped loss, without the tokens on which the generator and the trainer disagree by a binary KL.

    The rest are weighted by the ratio of the two, in place of verl's rollout importance weights. Dropped tokens stay
    in the divisor.
    """

    name = "kpop"
    paper = "The Ling-2.6 and Ring-2.6 report"
    evidence = "code"
    scales_with_advantage = True

    phi: NonNegativeFloat = 2.0
    """A token is dropped if the KL, in either direction, is above this."""
    clip_low: NonNegativeFloat = 0.4
    """The ratio is clipped at 1 - clip_low."""
    clip_high: NonNegativeFloat = 0.4
    """The ratio is clipped at 1 + clip_high."""
    agg: Aggregation | None = "token-mean"
    """How tokens are averaged. With null, verl's `loss_agg_mode` decides."""

    def compute(self, batch: LossBatch) -> Tensor:
        trainer, generator = batch.old_logprobs, batch["rollout_logprobs"]
        kept = _binary_kl(trainer, generator).maximum(_binary_kl(generator, trainer)) <= self.phi
        batch.report("kpop_dropped", ~kept)
        ratio = importance_ratio(batch.logprobs - trainer)
        losses = clipped_loss(ratio, ratio.clamp(1 - self.clip_low, 1 + self.clip_high), batch.advantages)
        return batch.aggregate(kept * importance_ratio(trainer - generator) * losses, self.agg, corrected=False)


def _binary_kl(logprobs: Tensor, others: Tensor) -> Tensor:
    # In float32, 1 - 1e-8 is 1, and a certain token would give NaN.
    p, q = (values.double().exp().clamp(1e-8, 1 - 1e-8) for values in (logprobs, others))
    return p * (p / q).log() + (1 - p) * ((1 - p) / (1 - q)).log()
