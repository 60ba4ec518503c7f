"""The likelihood loss on a few of a step's episodes, beside a loss that reads all of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from verl_agentic import Group, LossBatch

if TYPE_CHECKING:
    from torch import Tensor

IMITATED = "imitated"
"""The label of an episode to imitate, and the array that marks its rows."""


def mark_imitated(groups: Sequence[Group]) -> None:
    for group in groups:
        for episode in group.episodes:
            episode.arrays[IMITATED] = float(bool(episode.labels.get(IMITATED)))


def count_imitated(batch: LossBatch) -> dict[str, Tensor]:
    """For `Loss.prepare`: the divisor of `likelihood_loss`."""
    return {"imitated_tokens": (batch.mask.sum(-1) * batch[IMITATED]).sum().clamp(min=1)}


def likelihood_loss(batch: LossBatch) -> Tensor:
    """A micro-batch's share of the mean of -log p over the marked episodes' trained tokens."""
    return -(batch.row_sum(batch.logprobs) * batch[IMITATED]).sum() / batch["imitated_tokens"]
