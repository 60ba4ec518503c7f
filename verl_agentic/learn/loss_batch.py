"""What a loss sees."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from torch import Tensor

Aggregation = Literal["token-mean", "token-sum", "seq-mean-token-mean", "seq-mean-token-sum", "seq-mean-token-sum-norm"]

MASKS = ("mask", "actions", "observed")


def spread_table(table: Tensor, actions: Tensor) -> Tensor:
    """From the action tokens of all rows, end to end, to padded rows."""
    return table.new_zeros(*actions.shape, *table.shape[1:]).index_put((actions.bool(),), table)


@dataclass
class LossBatch:
    """Rows as padded tensors over response positions. Wherever no token was sampled, they hold 0.

    `batch[name]` is one of these, an entry of the episodes' `arrays`, or a result of the loss's own `prepare`:

    - per token: `logprobs`, `old_logprobs`, `rollout_logprobs`, `advantages`, `turn` (its index in the episode),
      `mask` (trained), `actions` (sampled, trained or not), and, where needed, `entropy` and `ref_logprobs`;
    - per row: `group` and `episode` (indices in the mini-batch), `reward`, and `episode_tokens` (the trained tokens
      in all rows of its episode);
    - for the whole mini-batch, on all ranks: the divisors `tokens` and `episodes`.

    Two lie over observations instead: `observed` marks the tokens of `Turn.predicted_positions`, and
    `observation_logprobs` has theirs. `compute` also gets the episodes' `tables`, with their further axes, and
    `candidate_logprobs`: the policy's log-probabilities of the ids in the table `candidate_ids`.
    """

    arrays: dict[str, Tensor]
    aggregation: Aggregation = "token-mean"
    """The recipe's `loss_agg_mode`."""
    horizon: float = 1.0
    """The constant divisor of `seq-mean-token-sum-norm`."""
    metrics: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def whole(cls, arrays: Mapping[str, Tensor]) -> LossBatch:
        """A mini-batch from padded arrays with a `mask`. What they lack is filled in as for one episode a row."""
        import torch

        mask = arrays["mask"].bool()
        tokens = mask.sum(-1)
        starts = mask & ~torch.nn.functional.pad(mask, (1, 0))[:, :-1]
        defaults = {
            "actions": mask,
            "observed": torch.zeros_like(mask),
            "turn": starts.cumsum(-1) - 1,
            "group": torch.zeros(len(mask), dtype=torch.long),
            "episode": torch.arange(len(mask)),
            "episode_tokens": tokens,
            "tokens": tokens.sum().clamp(min=1),
            "episodes": tokens.count_nonzero().clamp(min=1),
        }
        return cls({**defaults, **arrays})

    def __post_init__(self) -> None:
        masks = {name: self.arrays[name].bool() for name in MASKS if name in self.arrays}
        unsampled, observations = ~masks["actions"], {}
        if "logprobs" in self.arrays and "observed" in masks:
            logprobs = self.arrays.get("observation_logprobs", self.arrays["logprobs"])
            observations["observation_logprobs"] = logprobs.masked_fill(~masks["observed"], 0)
        # Multiplying by a mask would let a NaN at an observation through, in the value or in its gradient.
        self.arrays = {
            name: array.masked_fill(unsampled[(..., *[None] * (array.dim() - 2))], 0) if array.dim() >= 2 else array
            for name, array in self.arrays.items()
        }
        self.arrays |= masks | observations

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.arrays:
            raise KeyError(f"the loss reads '{name}', but the batch has only: {', '.join(sorted(self.arrays))}")
        return self.arrays[name]

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    @property
    def logprobs(self) -> Tensor:
        return self["logprobs"]

    @property
    def old_logprobs(self) -> Tensor:
        return self["old_logprobs"]

    @property
    def advantages(self) -> Tensor:
        return self["advantages"]

    @property
    def mask(self) -> Tensor:
        return self["mask"]

    def aggregate(self, values: Tensor, mode: Aggregation | None = None, corrected: bool = True) -> Tensor:
        """This micro-batch's share of a mean over the mini-batch, where a "seq" is an episode, in however many rows.

        `corrected` applies verl's rollout correction weights, if any: right for a policy term, not for a regulariser.
        """
        if corrected and "rollout_is_weights" in self:
            values = values * self["rollout_is_weights"]
        rows = self.row_sum(values)
        match mode or self.aggregation:
            case "token-mean":
                return rows.sum() / self["tokens"]
            case "token-sum":
                return rows.sum()
            case "seq-mean-token-mean":
                return (rows / self["episode_tokens"].clamp(min=1)).sum() / self["episodes"]
            case "seq-mean-token-sum":
                return rows.sum() / self["episodes"]
            case "seq-mean-token-sum-norm":
                return rows.sum() / self["episodes"] / self.horizon
        raise ValueError(f"unknown aggregation '{mode or self.aggregation}'")

    def row_sum(self, values: Tensor) -> Tensor:
        """The sum over each row's trained tokens."""
        return values.masked_fill(~self.mask, 0).sum(-1)

    def turn_mean(self, values: Tensor) -> Tensor:
        """At each trained token, the mean over the trained tokens of its turn."""
        turn = self["turn"].long().clamp(min=0)
        empty = values.new_zeros(len(values), int(turn.max()) + 1)
        sums = empty.scatter_add(1, turn, values.masked_fill(~self.mask, 0))
        counts = empty.scatter_add(1, turn, self.mask.to(values.dtype))
        return (sums / counts.clamp(min=1)).gather(1, turn).masked_fill(~self.mask, 0)

    def report(self, name: str, values: Tensor) -> None:
        """Logs the mean of a per-token value as `actor/NAME`. Rows that the engine skipped count as 0."""
        self.metrics[name] = self.aggregate(values.detach().float(), "token-mean", corrected=False)
