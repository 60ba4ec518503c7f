"""Means and standard scores, where methods need other conventions than those of `verl_agentic.standardize`."""

from collections.abc import Sequence

import numpy as np

from verl_agentic import Array, standardize


def exact_mean(values: Array) -> float:
    """The mean, with no rounding error on ties."""
    return float(values.min() + (values - values.min()).mean())


def standardize_like_verl(values: Sequence[float] | Array, *, scale: bool = True, eps: float = 1e-6) -> Array:
    """`standardize`, except that a single value is compared with a mean of 0 and a deviation of 1.

    verl's GRPO does this, and so does the code of the many methods that are forks of verl.
    """
    if len(values) == 1:
        return np.array(values, dtype=np.float64) / (1 + eps if scale else 1)
    return standardize(values, scale=scale, eps=eps)
