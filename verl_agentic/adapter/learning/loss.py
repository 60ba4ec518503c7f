"""The function that verl's engine calls for each micro-batch: our objective, and verl's own regularisers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from omegaconf import DictConfig
from tensordict import TensorDict
from verl.trainer.ppo.core_algos import kl_penalty
from verl.utils import tensordict_utils as tu
from verl.utils.metric import AggregationType, Metric
from verl.workers.utils.padding import no_padding_2_padding

from verl_agentic.adapter.learning.fields import (
    CANDIDATE_IDS,
    OURS,
    padded,
    read_actions,
    read_table,
    set_candidate_logprobs,
)
from verl_agentic.learn.loss_batch import spread_table
from verl_agentic.learn.objective import Objective
from verl_agentic.parts import build_losses
from verl_agentic.plugin.learning_kinds import Loss
from verl_agentic.settings import Settings


def build_objective(losses: Sequence[Loss], config: DictConfig) -> Objective:
    actor = config.actor_rollout_ref.actor
    return Objective(losses, actor.loss_agg_mode, actor.loss_scale_factor or config.data.max_response_length)


@dataclass
class EngineLoss:
    """It holds settings and not plugins, as a rank must load a recipe's own plugin files before it can have those."""

    settings: Settings
    config: DictConfig

    @cached_property
    def _objective(self) -> Objective:
        return build_objective(build_losses(self.settings), self.config)

    @property
    def reads_every_row(self) -> bool:
        """Whether one of verl's regularisers is on. They have a gradient where the advantages are 0 too."""
        actor = self.config.actor_rollout_ref.actor
        return bool((actor.use_kl_loss and actor.kl_loss_coef) or actor.entropy_coeff)

    def __call__(
        self,
        model_output: dict | None = None,
        *,
        data: TensorDict,
        dp_group: Any = None,
        student_logits: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, dict] | dict:
        """If a loss needs candidates and the rows are not packed, verl first calls this with the logits alone."""
        if model_output is not None:
            return self._loss(model_output, data)
        assert student_logits is not None
        _score_candidates(student_logits[0], data)
        return {}

    def _loss(self, model_output: dict, data: TensorDict) -> tuple[torch.Tensor, dict]:
        actor = self.config.actor_rollout_ref.actor
        arrays = _arrays(model_output, data)
        if not (names := tu.get(data, "row_names")):
            # No row can change the gradient, but the optimiser still steps: it has momentum and weight decay.
            return arrays["logprobs"].sum() * 0, {}
        on_policy = "old_logprobs" not in arrays  # The trainer skipped their pass, as it would give these.
        if on_policy:
            arrays["old_logprobs"] = arrays["logprobs"].detach()
        loss, shares = self._objective.compute(arrays, [names[row] for row in data["row"].tolist()])

        batch = self._objective.view(arrays)
        if "entropy" in batch:
            shares["entropy_loss"] = batch.aggregate(batch["entropy"], corrected=False)
            loss = loss - actor.entropy_coeff * shares["entropy_loss"]
        if actor.use_kl_loss:
            divergence = kl_penalty(batch.logprobs, batch["ref_logprobs"], actor.kl_loss_type)
            shares["kl_loss"] = batch.aggregate(divergence, corrected=False)
            loss = loss + actor.kl_loss_coef * shares["kl_loss"]

        metrics = {}
        if on_policy:
            gap = (batch.logprobs.detach().exp() - batch["rollout_logprobs"].exp()).abs()
            shares["rollout_probs_diff_sum"] = gap.sum()
            metrics["rollout_probs_diff_max"] = Metric(AggregationType.MAX, gap.max())
        # verl averages gradients and metrics over ranks, and these are shares of a sum.
        ranks = tu.get(data, "dp_size")
        metrics |= {name: Metric(AggregationType.SUM, share * ranks) for name, share in shares.items()}
        return loss * ranks, metrics


def _score_candidates(logits: torch.Tensor, data: TensorDict) -> None:
    """`logits` has the tokens of all rows, end to end."""
    rows, positions = read_actions(data).nonzero(as_tuple=True)
    responses = data["input_ids"].offsets()[:-1] + data["prompts"].offsets().diff()
    logprobs = logits[responses[rows] + positions - 1].float().log_softmax(-1)
    set_candidate_logprobs(data, logprobs.gather(1, read_table(data, CANDIDATE_IDS).flatten(1)))


def _arrays(model_output: dict, data: TensorDict) -> dict[str, torch.Tensor]:
    fields = {"mask": data["response_mask"], "actions": read_actions(data)}
    fields |= {key.removeprefix(OURS): value for key, value in data.items() if key.startswith(OURS)}
    arrays = {"logprobs": no_padding_2_padding(model_output["log_probs"], data).float()}
    if "entropy" in model_output:
        arrays["entropy"] = no_padding_2_padding(model_output["entropy"], data).float()
    arrays |= {name: padded(value) if value.is_nested else value for name, value in fields.items()}
    arrays |= {name: spread_table(read_table(data, name), arrays["actions"]) for name in tu.get(data, "table_shapes")}
    device = arrays["logprobs"].device
    return arrays | {name: torch.tensor(value, device=device) for name, value in tu.get(data, "totals").items()}
