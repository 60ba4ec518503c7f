"""The function that verl's engine calls for each micro-batch. It pads the rows and calls our objective."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from tensordict import TensorDict
from verl.trainer.ppo.core_algos import kl_penalty
from verl.utils import tensordict_utils as tu
from verl.utils.metric import AggregationType, Metric
from verl.workers.utils.padding import no_padding_2_padding

from verl_agentic.adapter.engine.batch import (
    CANDIDATE_IDS,
    LOSS_PREFIX,
    padded,
    read_actions,
    read_table,
    set_candidate_logprobs,
)
from verl_agentic.training.config import TrainingConfig, TrainingOptions
from verl_agentic.training.loss import spread_table
from verl_agentic.training.objective import Objective


@dataclass
class EngineLoss:
    """verl's loss function. It holds choices and not plugins, as a rank must first load a recipe's own files."""

    keys: Mapping[str, Any]
    """The recipe's `plugins` and `loss`."""
    options: TrainingOptions
    kl_estimator: str

    @cached_property
    def _objective(self) -> Objective:
        return Objective(TrainingConfig.from_keys(self.keys).loss, self.options)

    def __call__(
        self,
        model_output: dict | None = None,
        *,
        data: TensorDict,
        dp_group: Any = None,
        student_logits: torch.Tensor | None = None,
        data_format: str | None = None,
    ) -> tuple[torch.Tensor, dict] | dict:
        """If a loss needs candidates and the rows are not packed, verl first calls this with the logits alone.

        Only its Megatron engine names a `data_format`.
        """
        if model_output is not None:
            return self._loss(model_output, data)
        assert student_logits is not None
        _score_candidates(student_logits, data, data_format)
        return {}

    def _loss(self, model_output: dict, data: TensorDict) -> tuple[torch.Tensor, dict]:
        arrays = _arrays(model_output, data)
        if not (names := tu.get(data, "row_names")):
            # No row can change the gradient, but the optimiser still steps: it has momentum and weight decay.
            return arrays["logprobs"].sum() * 0, {}
        divergence = partial(kl_penalty, kl_penalty=self.kl_estimator)
        loss, shares = self._objective.total(arrays, [names[row] for row in data["row"].tolist()], divergence)
        metrics = {}
        if "old_logprobs" not in arrays:  # Their pass was skipped, so the generator's mismatch is measured here.
            gap = (arrays["logprobs"].detach().exp() - arrays["rollout_logprobs"].exp()).abs()
            gap = gap.masked_fill(~arrays["actions"], 0)
            shares["rollout_probs_diff_sum"] = gap.sum()
            metrics["rollout_probs_diff_max"] = Metric(AggregationType.MAX, gap.max())
        # verl averages gradients and metrics over ranks, and these are shares of a sum.
        ranks = tu.get(data, "dp_size")
        metrics |= {name: Metric(AggregationType.SUM, share * ranks) for name, share in shares.items()}
        return loss * ranks, metrics


def _score_candidates(logits: torch.Tensor, data: TensorDict, data_format: str | None) -> None:
    """FSDP's logits have the tokens of all rows, end to end. Megatron's are padded, and split among ranks."""
    rows, positions = read_actions(data).nonzero(as_tuple=True)
    offsets, ids = data["input_ids"].offsets(), read_table(data, CANDIDATE_IDS).flatten(1)
    places = (offsets[:-1] + data["prompts"].offsets().diff())[rows] + positions - 1
    if data_format is None:
        logprobs = logits[0, places].float().log_softmax(-1).gather(1, ids)
    else:
        from verl_agentic.adapter.engine.megatron_logits import logprobs_in_rows

        logprobs = logprobs_in_rows(logits, data_format, offsets, places, ids)
    set_candidate_logprobs(data, logprobs)


def _arrays(model_output: dict, data: TensorDict) -> dict[str, torch.Tensor]:
    fields = {"mask": data["response_mask"], "actions": read_actions(data)}
    fields |= {key.removeprefix(LOSS_PREFIX): value for key, value in data.items() if key.startswith(LOSS_PREFIX)}
    arrays = {"logprobs": no_padding_2_padding(model_output["log_probs"], data).float()}
    if "entropy" in model_output:
        arrays["entropy"] = no_padding_2_padding(model_output["entropy"], data).float()
    arrays |= {name: padded(value) if value.is_nested else value for name, value in fields.items()}
    arrays |= {name: spread_table(read_table(data, name), arrays["actions"]) for name in tu.get(data, "table_shapes")}
    device = arrays["logprobs"].device
    return arrays | {name: torch.tensor(value, device=device) for name, value in tu.get(data, "totals").items()}
