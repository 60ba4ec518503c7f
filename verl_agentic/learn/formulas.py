"""The arithmetic that methods share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from verl_agentic.episode import Array

if TYPE_CHECKING:
    from torch import Tensor


def standardize(values: Sequence[float] | Array, *, scale: bool = True, ddof: int = 1, eps: float = 1e-6) -> Array:
    """(x - mean) / (std + eps), or x - mean without `scale`. Ties, and a single value, give exactly 0."""
    array = np.asarray(values, dtype=np.float64)
    if array.size == 0 or array.min() == array.max():
        return np.zeros_like(array)
    centred = array - array.mean()
    return centred / (array.std(ddof=ddof) + eps) if scale else centred


def discount(rewards: Sequence[float] | Array, gamma: float) -> Array:
    """The discounted sum of the rewards from each position on.

    Give it a reward for each action token or each turn, so that an observation's length discounts nothing.
    """
    returns = np.array(rewards, dtype=np.float64)
    for index in range(len(returns) - 2, -1, -1):
        returns[index] += gamma * returns[index + 1]
    return returns


def importance_ratio(log_ratio: Tensor) -> Tensor:
    """exp(log_ratio), with the exponent clamped to [-20, 20] as in verl, so that it stays finite."""
    return log_ratio.clamp(-20, 20).exp()


def clipped_loss(ratio: Tensor, clipped_ratio: Tensor, advantages: Tensor, dual_clip: float | None = None) -> Tensor:
    """PPO's loss for each token: the larger of -advantages * ratio and -advantages * clipped_ratio.

    Where the advantage is negative, `dual_clip` caps the loss at what that ratio would give.
    """
    loss = (-advantages * ratio).maximum(-advantages * clipped_ratio)
    return loss if dual_clip is None else loss.minimum(-advantages * dual_clip).where(advantages < 0, loss)
