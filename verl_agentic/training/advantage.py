"""The `Advantage` kind, and the arithmetic that estimators share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from verl_agentic.episode import Array, Group
from verl_agentic.plugin.base import Context, Plugin
from verl_agentic.rollout.decisions import credit_rejected, train_rejected
from verl_agentic.training.checks import run_in_place


class Advantage(Plugin):
    """Gives each action token its credit."""

    kind: ClassVar[str] = "advantage"
    transforms: ClassVar[bool] = False
    """Whether it changes the advantages of an estimator listed before it, rather than making its own."""

    @abstractmethod
    def assign(self, groups: Sequence[Group], context: Context) -> None:
        """Sets each episode's `advantages`, and any of its `arrays` that a loss will read."""


def assign_advantages(advantages: Sequence[Advantage], groups: Sequence[Group], context: Context) -> None:
    for advantage in advantages:
        run_in_place(advantage.assign, groups, context, advantage, "advantages")
        if not advantage.transforms:
            credit_rejected(groups)
    train_rejected(groups)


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
