"""The training step's `Engine`, on verl's worker groups."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from statistics import fmean
from typing import Any

import numpy as np
from omegaconf import DictConfig

from verl_agentic.adapter.engine import corrections
from verl_agentic.adapter.engine.batch import EngineCalls
from verl_agentic.adapter.engine.loss import EngineLoss
from verl_agentic.adapter.engine.router_replay import GeneratorsReplay, NoReplay, RecordedReplay
from verl_agentic.episode import Array, Episode, Group
from verl_agentic.plugin.base import Need
from verl_agentic.recipe.recipe import Recipe, load_vision
from verl_agentic.recipe.router_replay import experts_shape, replay_mode
from verl_agentic.training.engine import Metrics, PerToken
from verl_agentic.training.mini_batch import MiniBatch
from verl_agentic.training.rows import Row

Method = Callable[..., Any]


@dataclass(frozen=True)
class WorkerMethods:
    """The methods of verl's workers that the engine calls. Those of a model that the run lacks are None."""

    ranks: int
    """The policy's data-parallel size."""
    set_loss: Method
    policy_forward: Method
    policy_update: Method
    reference_forward: Any = None
    reference_is_base: bool = False
    """Whether the reference is the policy without its LoRA adapter."""
    critic_forward: Any = None
    critic_update: Any = None
    pause_generator: Method = lambda: None
    sync_generator: Method = lambda: None
    reference_ranks: int | None = None
    critic_ranks: int | None = None
    """The other models' data-parallel sizes, by default the policy's. verl cuts a batch by each model's own."""
    end_critic_updates: Method = lambda: None
    shift_weights: Any = None


class VerlEngine:
    """Implements `Engine`. It holds no Ray object, only the workers' methods."""

    def __init__(self, recipe: Recipe, workers: WorkerMethods, kl_controller: Any = None) -> None:
        config, actor = recipe.config, recipe.config.actor_rollout_ref.actor
        self.temperature = float(config.actor_rollout_ref.rollout.temperature or 1.0)
        self.pause_generator, self.shift_weights = workers.pause_generator, workers.shift_weights
        self._workers, self._algorithm, self._kl_controller = workers, config.algorithm, kl_controller
        vision = cache(partial(load_vision, config))
        calls = EngineCalls(workers.ranks, _row_multiple(config), recipe.pack_trees, self.temperature, vision)
        self._reference_calls = replace(calls, ranks=workers.reference_ranks or workers.ranks)
        self._critic_calls = replace(calls, ranks=workers.critic_ranks or workers.ranks)
        self._policy = _with_router_replay(config, calls, workers.policy_forward)
        self._critic_is_updating = False
        self._entropy = bool(actor.calculate_entropy or actor.entropy_coeff or Need.ENTROPY in recipe.needs())
        workers.set_loss(
            EngineLoss({key: recipe.source[key] for key in ("plugins", "loss")}, recipe.training, actor.kl_loss_type)
        )

    def sync_generator(self) -> None:
        self._end_critic_updates()
        self._workers.sync_generator()
        self._policy.end_step()

    def logprobs(self, rows: Sequence[Row]) -> PerToken:
        return self._policy.infer(rows, calculate_entropy=False)["log_probs"]

    def logprobs_and_entropy(self, rows: Sequence[Row]) -> tuple[PerToken, PerToken]:
        outputs = self._policy.infer(rows, calculate_entropy=True)
        return outputs["log_probs"], outputs["entropy"]

    def reference_logprobs(self, rows: Sequence[Row]) -> PerToken:
        settings = {"calculate_entropy": False, "no_lora_adapter": self._workers.reference_is_base}
        experts = self._policy.own_choice(rows) if self._workers.reference_is_base else None
        return self._reference_calls.infer(self._workers.reference_forward, rows, experts, **settings)["log_probs"]

    def values(self, rows: Sequence[Row]) -> PerToken:
        return self._critic_calls.infer(self._workers.critic_forward, rows)["values"]

    def correct_for_generator(self, groups: Sequence[Group]) -> Metrics:
        return corrections.correct_for_rollout(groups, self._algorithm.rollout_correction)

    def penalize_divergence(self, groups: Sequence[Group], logprobs: Mapping[Episode, Array]) -> Metrics:
        return corrections.penalize_divergence(groups, logprobs, self._kl_controller, self._algorithm.kl_penalty)

    def update_critic(self, batch: MiniBatch, ends_step: bool) -> Metrics:
        # verl's value loss divides by the number of tokens that the engine scores, so it scores only trained ones.
        masks = batch.per_token["mask"]
        scored = {"actions": masks, "observed": [np.zeros_like(mask) for mask in masks]}
        batch = replace(batch, per_token=batch.per_token | scored, tables={})
        self._critic_is_updating = not ends_step
        return self._critic_calls.train(self._workers.critic_update, batch, ends_step=ends_step)

    def update_policy(self, batch: MiniBatch, ends_step: bool) -> Metrics:
        self._end_critic_updates()
        calls, update, experts = self._policy.calls, self._workers.policy_update, self._policy.experts(batch.rows)
        metrics = calls.train(update, batch, experts, calculate_entropy=self._entropy, ends_step=ends_step)
        if experts and experts.rows:
            metrics["router_replay/rows"] = fmean(map(bool, experts.rows))
        return metrics

    def _end_critic_updates(self) -> None:
        """The critic gets no mini-batch without rows, so it may not have been told that its step has ended."""
        if self._critic_is_updating:
            self._critic_is_updating = False
            self._workers.end_critic_updates()


def _with_router_replay(config: DictConfig, calls: EngineCalls, forward: Method) -> NoReplay:
    if not (replay := {"R2": RecordedReplay, "R3": GeneratorsReplay}.get(replay_mode(config))):
        return NoReplay(calls, forward)
    # Rows may have taken other experts for the tokens that they share.
    return replay(replace(calls, pack_trees=False), forward, experts_shape(config))


def _row_multiple(config: DictConfig) -> int:
    worker = config.actor_rollout_ref
    sizes = [
        worker.actor.ppo_micro_batch_size_per_gpu,
        worker.rollout.log_prob_micro_batch_size_per_gpu,
        worker.ref.log_prob_micro_batch_size_per_gpu,
        config.critic.ppo_micro_batch_size_per_gpu,
    ]
    sizes += [_interleaved_stages(model) for model in (worker.actor, worker.ref, config.critic)]
    return int(np.lcm.reduce([size or 1 for size in sizes]))


def _interleaved_stages(model: DictConfig) -> int:
    """With virtual pipeline stages, verl needs a multiple of so many micro-batches, and each must have a row."""
    megatron = model.get("megatron") or {}
    interleaves = (megatron.get("virtual_pipeline_model_parallel_size") or 1) > 1
    return megatron["pipeline_model_parallel_size"] if interleaves else 1
