"""The `Loss` kind, the batch that it sees, and the arithmetic that losses share."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from pydantic import PositiveInt

from verl_agentic.episode import Group
from verl_agentic.plugin.base import Context, Plugin

if TYPE_CHECKING:
    from torch import Tensor

Aggregation = Literal["token-mean", "token-sum", "seq-mean-token-mean", "seq-mean-token-sum", "seq-mean-token-sum-norm"]
"""How losses per token become one number. The names are those of verl's `loss_agg_mode`."""

_MASKS = ("mask", "actions", "observed")

RESERVED_NAMES = frozenset(
    {*_MASKS, "logprobs", "rollout_logprobs", "observation_logprobs", "entropy", "turn"}
    | {"group", "episode", "reward", "episode_tokens", "tokens", "episodes"}
)
"""A batch gets these from the core, so an episode may have no array or table of such a name."""


class Loss(Plugin):
    """The objective, or one weighted term of it."""

    kind: ClassVar[str] = "loss"
    scales_with_advantage: ClassVar[bool] = False
    """Whether a row whose advantages are all 0 adds nothing, so that the engine may skip it."""
    imitates: ClassVar[bool] = False
    """Whether it is a plain likelihood, which reads no old log-probability and makes no update without a row."""

    weight: float = 1.0
    """Its share of the objective."""
    min_updates: PositiveInt = 1
    """Updates a step, where the recipe would make one. In a step's first, the ratio is 1 and no clip acts."""

    def annotate(self, groups: Sequence[Group], context: Context) -> None:
        """Sets the episodes' `arrays` that it will read. It runs in the trainer, once a step, after advantages."""

    def prepare(self, batch: LossBatch) -> Mapping[str, Tensor | float]:
        """Computes what couples rows, such as targets and divisors, over a whole mini-batch and without gradient.

        `compute` finds each result under its name: a number, a value per row, or one per token. The name `reads`
        marks the rows that this term needs from the engine, which may belong to episodes that aren't `trained`.
        """
        return {}

    @abstractmethod
    def compute(self, batch: LossBatch) -> Tensor:
        """A micro-batch's share of the loss. The shares of any cut of a mini-batch must have the same sum."""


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

    The core builds it. To test a loss on arrays of your own, make one with `whole`.
    """

    aggregation: Aggregation
    """The recipe's `loss_agg_mode`."""
    horizon: float
    """The constant divisor of `seq-mean-token-sum-norm`: verl's `loss_scale_factor`, or `data.max_response_length`."""

    def __init__(self, arrays: Mapping[str, Tensor], aggregation: Aggregation, horizon: float) -> None:
        self.aggregation, self.horizon = aggregation, horizon
        self._arrays = _zeroed_outside_masks(arrays)
        self._metrics: dict[str, Tensor] = {}

    @classmethod
    def whole(
        cls, arrays: Mapping[str, Tensor], *, aggregation: Aggregation = "token-mean", horizon: float = 1.0
    ) -> Self:
        """A whole mini-batch from padded arrays, which must include `mask`.

        What they lack is filled in as if each row were an episode, and all rows were one group.
        """
        return cls(with_defaults(arrays), aggregation, horizon)

    def replace(self, **arrays: Tensor) -> Self:
        """A copy with these arrays in place of its own, such as a narrower `mask` and the divisors that go with it."""
        batch = copy.copy(self)
        batch._arrays = _zeroed_outside_masks(self._arrays | arrays)
        return batch

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._arrays:
            raise KeyError(f"the loss reads '{name}', but the batch has only: {', '.join(sorted(self._arrays))}")
        return self._arrays[name]

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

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

    def aggregate(self, values: Tensor, aggregation: Aggregation | None = None, *, corrected: bool = True) -> Tensor:
        """This micro-batch's share of the mean of `values` over the mini-batch's trained tokens.

        `aggregation` is by default the recipe's. In its name, a "seq" is an episode, however many rows that has.
        `corrected` applies the weights of verl's rollout correction, if any. Turn it off for a regulariser.
        """
        if corrected and "rollout_is_weights" in self:
            values = values * self["rollout_is_weights"]
        rows = self.row_sum(values)
        match aggregation or self.aggregation:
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
        raise ValueError(f"unknown aggregation '{aggregation or self.aggregation}'")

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
        self._metrics[name] = self.aggregate(values.detach().float(), "token-mean", corrected=False)


def importance_ratio(log_ratio: Tensor) -> Tensor:
    """exp(log_ratio), with the exponent clamped to [-20, 20] as in verl, so that it stays finite."""
    return log_ratio.clamp(-20, 20).exp()


def clipped_loss(ratio: Tensor, clipped_ratio: Tensor, advantages: Tensor, dual_clip: float | None = None) -> Tensor:
    """PPO's loss for each token: the larger of -advantages * ratio and -advantages * clipped_ratio.

    Where the advantage is negative, `dual_clip` caps the loss at what that ratio would give.
    """
    loss = (-advantages * ratio).maximum(-advantages * clipped_ratio)
    return loss if dual_clip is None else loss.minimum(-advantages * dual_clip).where(advantages < 0, loss)


def reported_metrics(batch: LossBatch) -> dict[str, Tensor]:
    """The micro-batch's share of each mean that a loss has given to `report`."""
    return batch._metrics


def with_defaults(arrays: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The arrays of `LossBatch.whole`. Each unbroken run of trained tokens counts as a turn."""
    import torch

    mask = arrays["mask"].bool()
    tokens = mask.sum(-1)
    starts = mask & ~torch.nn.functional.pad(mask, (1, 0))[:, :-1]
    defaults = {
        "actions": mask,
        "observed": torch.zeros_like(mask),
        "turn": starts.cumsum(-1) - 1,
        "group": torch.zeros_like(tokens),
        "episode": torch.arange(len(mask), device=mask.device),
        "episode_tokens": tokens,
        "tokens": tokens.sum().clamp(min=1),
        "episodes": tokens.count_nonzero().clamp(min=1),
    }
    return {**defaults, **arrays}


def spread_table(table: Tensor, actions: Tensor) -> Tensor:
    """Lays a table out as padded rows. It comes with the action tokens of all rows end to end."""
    return table.new_zeros(*actions.shape, *table.shape[1:]).index_put((actions.bool(),), table)


def _zeroed_outside_masks(arrays: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Multiplying by a mask would let a NaN at an observation through, in the value or in its gradient."""
    masks = {name: arrays[name].bool() for name in _MASKS if name in arrays}
    unsampled = ~masks["actions"]

    def zeroed(array: Tensor) -> Tensor:
        if array.dim() < 2:
            return array
        further_axes = (1,) * (array.dim() - 2)
        return array.masked_fill(unsampled.view(*unsampled.shape, *further_axes), 0)

    result = {name: zeroed(array) for name, array in arrays.items() if name not in masks} | masks
    if "logprobs" in arrays and "observed" in masks:
        logprobs = arrays.get("observation_logprobs", arrays["logprobs"])
        result["observation_logprobs"] = logprobs.masked_fill(~masks["observed"], 0)
    return result
