"""A recipe's loss terms as one objective: prepared in the trainer, computed in the engine."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from verl_agentic.errors import TrainingError
from verl_agentic.training.config import TrainingOptions
from verl_agentic.training.loss import Loss, LossBatch, reported_metrics
from verl_agentic.training.mini_batch import MiniBatch
from verl_agentic.training.rows import Spread

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Objective:
    """The weighted sum of the terms, with an entropy bonus and a KL loss."""

    terms: Sequence[Loss]
    options: TrainingOptions = field(default_factory=TrainingOptions)

    def prepare(self, batch: MiniBatch) -> np.ndarray:
        """Adds each term's targets and divisors to the mini-batch, and tells which rows can change the gradient."""
        masks, advantages = batch.per_token["mask"], batch.per_token["advantages"]
        trained = np.array(list(map(np.count_nonzero, masks)), dtype=bool)
        if isinstance(advantages, Spread):
            advantaged = advantages.nonzero_under(masks)
        else:
            advantaged = [values[mask].any() for values, mask in zip(advantages, masks, strict=True)]
        # Padding a mini-batch is costly, and most losses prepare nothing.
        padded = batch.padded() if batch.rows and any(map(_prepares, self.terms)) else None
        wanted = np.zeros(len(batch.rows), dtype=bool)
        for index, term in enumerate(self.terms):
            prepared = term.prepare(self.view(padded)) if padded and _prepares(term) else {}
            default = advantaged if term.scales_with_advantage else trained
            wanted |= np.asarray(prepared.get("reads", default)).astype(bool)
            batch.add({_prefix(index) + name: value for name, value in prepared.items()})
        return wanted

    def total(
        self, arrays: Mapping[str, Tensor], names: Sequence[str], divergence: Callable[[Tensor, Tensor], Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """`compute` with the regularisers. `divergence` estimates the KL from the policy's and reference's numbers."""
        loss, shares = self.compute({"old_logprobs": arrays["logprobs"].detach(), **arrays}, names)
        batch = self.view(arrays)
        if "entropy" in batch:
            shares["entropy_loss"] = batch.aggregate(batch["entropy"], corrected=False)
            loss = loss - self.options.entropy_coef * shares["entropy_loss"]
        if self.options.kl_loss_coef is not None:
            shares["kl_loss"] = batch.aggregate(divergence(batch.logprobs, batch["ref_logprobs"]), corrected=False)
            loss = loss + self.options.kl_loss_coef * shares["kl_loss"]
        return loss, shares

    def compute(self, arrays: Mapping[str, Tensor], names: Sequence[str]) -> tuple[Tensor, dict[str, Tensor]]:
        """A micro-batch's share of the loss, and of each metric. `names` identify its rows in an error."""
        # This zero depends on the model, so the backward pass runs even if every term is a constant.
        total = arrays["logprobs"].masked_fill(~arrays["actions"].bool(), 0).sum() * 0
        metrics: dict[str, Tensor] = {}
        for index, term in enumerate(self.terms):
            prefix = _prefix(index)
            own = {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}
            batch = self.view({**arrays, **own})
            loss = term.compute(batch)
            if getattr(loss, "shape", None) not in ((), (1,)):
                raise TrainingError(f"the {term} must return a tensor of one number, as `batch.aggregate` does")
            _check_finite(loss, arrays, term, names)
            total = total + term.weight * loss
            for name, value in {f"loss/{term.name}": loss.detach(), **reported_metrics(batch)}.items():
                metrics[f"{name}_{index}" if name in metrics else name] = value
        return total, metrics

    def view(self, arrays: Mapping[str, Tensor]) -> LossBatch:
        return LossBatch(arrays, self.options.aggregation, self.options.horizon)


def _prepares(term: Loss) -> bool:
    return type(term).prepare is not Loss.prepare


def _prefix(index: int) -> str:
    """Keeps apart what two terms prepare under the same name."""
    return f"{index}:"


def _check_finite(loss: Tensor, arrays: Mapping[str, Tensor], term: Loss, names: Sequence[str]) -> None:
    """verl would only skip the update. The gradient by the model's outputs is cheap, and shows the rows at fault."""
    import torch

    outputs = [arrays[name] for name in ("logprobs", "candidate_logprobs") if name in arrays]
    bad_rows: list[int] = []
    if loss.requires_grad and all(output.requires_grad for output in outputs):
        gradients = torch.autograd.grad(loss, outputs, retain_graph=True, materialize_grads=True)
        finite = torch.cat([gradient.flatten(1) for gradient in gradients], 1).isfinite().all(1)
        bad_rows = (~finite).nonzero().flatten().tolist()
    if bad_rows or not loss.isfinite():
        suspects = [names[row] for row in bad_rows] or names
        raise TrainingError(f"the {term} is not finite, in value or gradient, for {', '.join(suspects[:4])}")
