from __future__ import annotations

from typing import TYPE_CHECKING

from verl_agentic import LossBatch, importance_ratio
from verl_agentic_methods.basic.ppo_clip import PpoClip

if TYPE_CHECKING:
    from torch import Tensor


class DelayRatio(PpoClip):
    """The clipped loss for stale episodes: its ratio is to the old policy or the sampler, whichever is likelier.

    So a token that the policy has come to favour since it was sampled cannot get a large weight. It takes the place of
    verl's rollout importance weights. With fresh episodes it is `ppo_clip`.
    """

    name = "delay_ratio"
    paper = "after Delay-Adapted Policy Optimization"
    evidence = "abstract"  # type: ignore[assignment]

    def compute(self, batch: LossBatch) -> Tensor:
        ratio = importance_ratio(batch.logprobs - batch.old_logprobs.maximum(batch["rollout_logprobs"]))
        clipped = ratio.clamp(1 - self.clip_low, 1 + self.clip_high)
        return batch.aggregate(self.clipped_losses(batch, ratio, clipped, batch.advantages), self.agg, corrected=False)
