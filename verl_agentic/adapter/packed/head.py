"""Log-probabilities and entropy from hidden states, a slice of the vocabulary at a time.

The whole logits never exist: the backward pass makes each slice again.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

VOCABULARY_SLICE = 2048
"""On a CPU, a slice should stay in the cache."""
GPU_SLICE_LOGITS = 2**27
"""On a GPU, small slices would leave it waiting for kernel launches. This many take 512 MiB."""


def score_tokens(
    hidden: Tensor, weight: Tensor, sources: Tensor, targets: Tensor, scale: float, with_entropy: bool
) -> dict[str, Tensor]:
    """For each `i`, scores `targets[i]` under `softmax(scale * hidden[sources[i]] @ weight.T)`."""
    log_probs, entropy = _SlicedSoftmax.apply(hidden.to(weight.dtype), weight, sources, targets, scale, with_entropy)
    return {"log_probs": log_probs} | ({"entropy": entropy[sources]} if with_entropy else {})


def slice_width(hidden: Tensor) -> int:
    """How many words are scored at a time for these hidden states."""
    return VOCABULARY_SLICE * (1 if hidden.is_cpu else max(1, GPU_SLICE_LOGITS // (len(hidden) * VOCABULARY_SLICE)))


def _slices(
    hidden: Tensor, weight: Tensor, targets: Tensor, scale: float
) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
    """Each slice of the vocabulary with its logits, which targets it holds, and their columns."""
    width = slice_width(hidden)
    for start in range(0, len(weight), width):
        words = slice(start, start + width)
        logits = (hidden @ weight[words].T).float()
        columns = (targets - start).clamp(0, logits.shape[1] - 1)
        yield words, logits if scale == 1 else logits.mul_(scale), columns == targets - start, columns


class _SlicedSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, sources: Tensor, targets: Tensor, scale: float, with_entropy: bool
    ) -> tuple[Tensor, Tensor | None]:
        chosen = torch.zeros_like(targets, dtype=torch.float32)
        log_sums, mean_logits = [], []
        for _, logits, held, columns in _slices(hidden, weight, targets, scale):
            chosen = torch.where(held, logits[sources, columns], chosen)
            top = logits.amax(1)
            logits -= top[:, None]
            odds = logits.exp() if with_entropy else logits.exp_()
            total = odds.sum(1)
            log_sums.append(top + total.log())
            if with_entropy:
                mean_logits.append(top + odds.mul_(logits).sum(1) / total)
        by_slice = torch.stack(log_sums)
        log_sum = by_slice.logsumexp(0)
        entropy = (by_slice.softmax(0) * (log_sum - torch.stack(mean_logits))).sum(0) if with_entropy else None
        ctx.save_for_backward(hidden, weight, sources, targets, log_sum, entropy)
        ctx.set_materialize_grads(False)
        ctx.scale = scale
        return chosen - log_sum[sources], entropy

    @staticmethod
    def backward(ctx: Any, grad_log_probs: Tensor | None, grad_entropy: Tensor | None) -> tuple[Tensor | None, ...]:
        hidden, weight, sources, targets, log_sum, entropy = ctx.saved_tensors
        # A log-probability's gradient pulls its target's logit up, and pushes all logits down by their probabilities.
        pull = log_sum.new_zeros(len(targets)) if grad_log_probs is None else grad_log_probs * ctx.scale
        push = torch.zeros_like(log_sum).index_add_(0, sources, -pull)[:, None]
        grad_hidden = torch.zeros_like(hidden, dtype=torch.float32)
        grad_weight = torch.empty_like(weight) if ctx.needs_input_grad[1] else None
        for words, logits, held, columns in _slices(hidden, weight, targets, ctx.scale):
            log_probs = logits.sub_(log_sum[:, None])
            factor = push
            if grad_entropy is not None:
                factor = push - (log_probs + entropy[:, None]) * (grad_entropy[:, None] * ctx.scale)
            grad_logits = log_probs.exp_().mul_(factor)
            grad_logits.view(-1).index_add_(0, sources * logits.shape[1] + columns, pull * held)
            grad_logits = grad_logits.to(weight.dtype)
            grad_hidden += grad_logits @ weight[words]
            if grad_weight is not None:
                torch.mm(grad_logits.T, hidden, out=grad_weight[words])
        return grad_hidden.to(hidden.dtype), grad_weight, None, None, None, None
