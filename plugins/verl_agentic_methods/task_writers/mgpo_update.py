"""MGPO's credit by stage, and its loss."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from verl_agentic import Array, Context, Episode, Group, Loss, LossBatch, Need, importance_ratio, standardize
from verl_agentic_methods._shared.turn_credit import TurnCredit, on_every_turn
from verl_agentic_methods.task_writers.mgpo import PAPER, STAGE, VALID

if TYPE_CHECKING:
    from torch import Tensor


class StageCredit(TurnCredit):
    """The episode's standardised reward, plus the turn's own, standardised over the group's turns of its stage.

    A turn's own reward is 1 if it made a call that worked and its episode's problem is valid, and else 0.
    """

    name = "mgpo"
    paper = PAPER
    evidence = "code"

    stage_weight: NonNegativeFloat = 0.5
    """The weight of the turn's own term."""

    def needs(self) -> set[str]:
        return {STAGE, VALID}

    def credit(self, episodes: Sequence[Episode]) -> Array:
        outcomes = standardize([episode.total_reward for episode in episodes], ddof=0, eps=self.eps)
        credit = on_every_turn(episodes, outcomes)
        by_stage: dict[float | None, dict[int, float]] = defaultdict(dict)
        for index, (episode, turn) in enumerate((each, own) for each in episodes for own in each.turns):
            worked = any(result.status == "ok" for result in turn.results)
            by_stage[turn.signals.get(STAGE)][index] = float(worked and bool(episode.labels.get(VALID)))
        for own in by_stage.values():
            credit[[*own]] += self.stage_weight * standardize(np.array([*own.values()]), ddof=0, eps=self.eps)
        return credit


class Mgpo(Loss):
    """Weighted likelihood. A turn's weight is its advantage less `beta` times its log-ratio to the reference policy.

    That is centred over the group's turns of the same stage, and gated by sech(tau * (ratio - 1) / 2) squared, with the
    whole turn's ratio to the old policy. The weight is a constant of each update.
    """

    name = "mgpo"
    paper = PAPER
    evidence = "code"

    beta: NonNegativeFloat = 0.05
    """The weight of the log-ratio."""
    tau_pos: PositiveFloat = 1.0
    """How fast the gate closes on a positive weight."""
    tau_neg: PositiveFloat = 1.05
    """The same for a negative one."""

    def needs(self) -> set[str]:
        return {STAGE, Need.REFERENCE, Need.OLD_LOGPROBS, Need.CURRENT_LOGPROBS}

    def annotate(self, groups: Sequence[Group], context: Context) -> None:
        for episode in (episode for group in groups for episode in group.episodes):
            episode.arrays[STAGE] = episode.per_token([turn.signals.get(STAGE, 0) for turn in episode.turns])

    def prepare(self, batch: LossBatch) -> dict[str, Tensor]:
        import torch

        mask = batch.mask
        if not mask.any():
            return {"weights": torch.zeros_like(batch.logprobs)}
        rows = mask.nonzero()[:, 0]
        turn = torch.stack([rows, batch["turn"][mask].long()], 1).unique(dim=0, return_inverse=True)[1]
        pairs = torch.stack([batch["group"][rows].double(), batch[STAGE][mask].double()], 1)
        stage_of_token = pairs.unique(dim=0, return_inverse=True)[1]
        stage = turn.new_zeros(int(turn.max()) + 1).scatter(0, turn, stage_of_token)

        def sums(values: Tensor) -> Tensor:
            return turn.bincount(values[mask].double())

        weights = sums(batch.advantages) / turn.bincount() - self.beta * sums(batch.logprobs - batch["ref_logprobs"])
        weights -= (stage.bincount(weights) / stage.bincount())[stage]
        ratio = importance_ratio(sums(batch.logprobs - batch.old_logprobs))
        weights /= (torch.where(weights < 0, self.tau_neg, self.tau_pos) * (ratio - 1) / 2).cosh() ** 2
        return {"weights": torch.zeros_like(batch.logprobs).masked_scatter(mask, weights[turn].to(batch.logprobs))}

    def compute(self, batch: LossBatch) -> Tensor:
        return batch.aggregate(-batch["weights"] * batch.logprobs)
