"""Losses that are functions of whole episodes' log-ratios."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from verl_agentic import Context, Group, Loss, LossBatch, Need

if TYPE_CHECKING:
    from torch import Tensor

UNCOUNTED = "uncounted"


def episode_sums(batch: LossBatch, per_row: Tensor) -> Tensor:
    """The sum over each episode's rows, by episode index. It takes a whole mini-batch."""
    episode = batch["episode"]
    return per_row.new_zeros(int(episode.max()) + 1).index_add(0, episode, per_row)


@dataclass(frozen=True)
class Episodes:
    """A mini-batch indexed by episode. `episodes[name]` has the batch's per-row array with one value for each."""

    log_ratios: Tensor
    """The sum over each episode's trained tokens."""
    batch: LossBatch
    rows: Tensor
    """The index of one row of each episode."""

    def __getitem__(self, name: str) -> Tensor:
        return self.batch[name][self.rows]

    def mean_over_groups(self, loss: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """The mean of `loss(log_ratios, rewards)` over the groups that have episodes to compare."""
        groups, rewards = self["group"], self["reward"].double()
        indices, sizes = groups.unique(return_counts=True)
        losses = [loss(self.log_ratios[groups == index], rewards[groups == index]) for index in indices[sizes > 1]]
        return sum(losses, self.log_ratios.sum() * 0) / max(len(losses), 1)


class EpisodeLoss(Loss):
    """A loss on whole episodes' log-ratios, which may lie in many rows and micro-batches.

    `prepare` computes the loss over the whole mini-batch, and its slope by each episode's log-ratio. `compute` then
    multiplies each row's part of the log-ratio by that slope, which by the chain rule gives the loss's gradient.
    """

    against: ClassVar[Need | None]
    """The policy that the log-ratios are against. With None they are plain log-probabilities."""

    @abstractmethod
    def objective(self, episodes: Episodes) -> Tensor:
        """The mini-batch's loss."""

    def needs(self) -> set[str]:
        return {Need.CURRENT_LOGPROBS, *([self.against] if self.against else [])}

    def left_out(self, batch: LossBatch) -> Tensor:
        """Marks the rows whose episodes the objective doesn't see: those that have tokens, of which none is trained."""
        return batch["actions"].any(-1) & (batch["episode_tokens"] == 0)

    def prepare(self, batch: LossBatch) -> dict[str, Tensor]:
        import torch

        episode, tokens = batch["episode"], batch.mask.sum(-1)
        left_out = self.left_out(batch)
        row_of = {index: row for row, index in enumerate(episode.tolist()) if not left_out[row]}
        rows = torch.tensor(list(row_of.values()), dtype=torch.long)
        anchor = batch[self.against] if self.against else 0
        log_ratios = episode_sums(batch, batch.row_sum(batch.logprobs - anchor).double()).detach()
        with torch.enable_grad():
            loss = self.objective(Episodes(log_ratios.requires_grad_()[episode[rows]], batch, rows))
            (slopes,) = torch.autograd.grad(loss, log_ratios)
        # The rows share the loss's value, so that the logged sum is the loss.
        shares = loss.detach() * tokens / tokens.sum().clamp(min=1)
        return {"slope": slopes[episode].to(batch.logprobs.dtype), "share": shares.to(batch.logprobs.dtype)}

    def compute(self, batch: LossBatch) -> Tensor:
        change = batch.row_sum(batch.logprobs - batch.logprobs.detach())  # 0 in value, but not in gradient.
        return (batch["share"] + batch["slope"] * change).sum()


class RewardLoss(EpisodeLoss):
    """An `EpisodeLoss` that reads rewards. It leaves out uncounted episodes, such as a sub-agent's, which have none."""

    def annotate(self, groups: Sequence[Group], context: Context) -> None:
        for group in groups:
            for episode in group.episodes:
                episode.arrays[UNCOUNTED] = float(not episode.counted)

    def left_out(self, batch: LossBatch) -> Tensor:
        untrained = super().left_out(batch)
        return untrained | batch[UNCOUNTED].bool() if UNCOUNTED in batch else untrained  # Vector files lack it.
