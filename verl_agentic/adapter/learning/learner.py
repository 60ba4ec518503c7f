"""A step's stages from shaped groups to optimiser steps. It holds no Ray object, only the engines' methods."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from omegaconf import DictConfig

from verl_agentic.adapter.learning.batches import EngineCalls
from verl_agentic.adapter.learning.corrections import correct_for_rollout, penalize_divergence
from verl_agentic.adapter.learning.loss import EngineLoss, build_objective
from verl_agentic.episode import Array, Episode, Group
from verl_agentic.learn.mini_batch import MiniBatch, cut_into_updates
from verl_agentic.learn.rows import by_episode, changes_context, episode_rows, rows_of, store
from verl_agentic.learn.stages import assign_advantages, check_numbers
from verl_agentic.learn.trained_model import Origin, TrainedModels
from verl_agentic.parts import Parts
from verl_agentic.plugin.base import Context, Need

Method = Callable[..., Any]
Metrics = dict[str, float]


@dataclass(frozen=True)
class Engines:
    """The worker groups' methods. Those of a model that the run doesn't have are never called."""

    ranks: int
    policy_forward: Method
    policy_update: Method
    reference_forward: Method
    critic_forward: Method
    critic_update: Method


class Learner:
    """The trainer calls its public methods once a step, in the order in which they stand here."""

    def __init__(self, parts: Parts, config: DictConfig, engines: Engines, kl_controller: Any = None) -> None:
        self.loss = EngineLoss(parts.settings, config)
        self._parts, self._config, self._engines, self._kl_controller = parts, config, engines, kl_controller
        self._actor = config.actor_rollout_ref.actor
        self._correction = config.algorithm.rollout_correction
        self._needs = parts.needs()
        self._objective = build_objective(parts.losses, config)
        self._calls = _engine_calls(config, engines.ranks, parts.settings.pack_trees)
        self._trained_models = TrainedModels(parts.plugins())
        worker, checkpoint = config.actor_rollout_ref, config.trainer.resume_from_path
        origin = Origin(worker.model.path, self._calls.temperature, worker.model.trust_remote_code)
        self._trained_models.start(origin, Path(checkpoint) if checkpoint else None)

    def _needs_old_pass(self, episodes: Sequence[Episode]) -> bool:
        """Without this pass, the old log-probabilities are the generator's, or the step's only update takes its own."""
        if self._needs & {Need.OLD_LOGPROBS, Need.CURRENT_LOGPROBS} or any(episode.replayed for episode in episodes):
            return True
        if self._correction.bypass_mode:
            return False
        return bool(
            not self._parts.settings.skip_idle_work
            or any(map(changes_context, episodes))
            or self._updates(self._actor) * self._actor.ppo_epochs > 1
            or self._config.algorithm.use_kl_in_reward
            or self._correction.rollout_is
            or self._correction.rollout_rs
        )

    def add_old_logprobs(self, groups: Sequence[Group]) -> Metrics:
        metrics: Metrics = {}
        if not (rows := rows_of(groups, as_sampled=True)):
            return metrics
        episodes = [episode for group in groups for episode in group.episodes]
        if old_pass := self._needs_old_pass(episodes):
            outputs = self._calls.infer(self._engines.policy_forward, rows, calculate_entropy=True)
            store("old_logprobs", groups, rows, outputs["log_probs"])
            store("old_entropy", groups, rows, outputs["entropy"])
            entropies = [episode.array("old_entropy") for episode in episodes]
            metrics["actor/entropy"] = float(np.concatenate(entropies).mean())
        if self._correction.bypass_mode:
            store("old_logprobs", groups, rows, [row.rollout_logprobs for row in rows])
        elif old_pass:
            metrics |= correct_for_rollout(groups, self._correction)
        check_numbers(groups, "pass for old log-probabilities")
        return metrics

    def add_reference_logprobs(self, groups: Sequence[Group], adapter_off: bool) -> None:
        if rows := rows_of(groups):
            settings = {"calculate_entropy": False, "no_lora_adapter": adapter_off}
            outputs = self._calls.infer(self._engines.reference_forward, rows, **settings)
            store("ref_logprobs", groups, rows, outputs["log_probs"])

    def add_values(self, groups: Sequence[Group]) -> None:
        if rows := rows_of(groups):
            store("values", groups, rows, self._calls.infer(self._engines.critic_forward, rows)["values"])

    def add_advantages(self, groups: list[Group], context: Context) -> tuple[list[Group], Metrics]:
        """Returns the groups to train, which the selectors may have repeated or dropped."""
        algorithm, metrics = self._config.algorithm, Metrics()
        if not any(episode.action_tokens for group in groups for episode in group.episodes):
            return [], metrics
        for signal in self._parts.signals:
            signal.measure_step(groups, context)
            check_numbers(groups, signal)
        if algorithm.use_kl_in_reward:
            metrics = penalize_divergence(groups, self._kl_controller, algorithm.kl_penalty, self._rescored(groups))
        assign_advantages(self._parts.advantages, groups, context)
        for selector in self._parts.selectors:
            groups = selector.repeat(groups, context)
            check_numbers(groups, selector)
        for term in self._parts.losses:
            term.annotate(groups, context)
            check_numbers(groups, term)
        return groups, metrics

    def _rescored(self, groups: Sequence[Group]) -> dict[Episode, Array]:
        """The policy's log-probabilities of the episodes that are trained after another prompt than they saw.

        The reference's follow the trained prompt and the old ones the sampled prompt, so no KL may compare those two.
        """
        changed = [episode for group in groups for episode in group.episodes if changes_context(episode)]
        if not (rows := [row for episode in changed for row in episode_rows(episode)]):
            return {}
        outputs = self._calls.infer(self._engines.policy_forward, rows, calculate_entropy=False)
        return by_episode(changed, rows, outputs["log_probs"])

    def update_critic(self, groups: Sequence[Group], context: Context) -> Metrics:
        updates = [
            self._calls.train(self._engines.critic_update, _for_critic(batch), ends_step=last)
            for batch, last in self._mini_batches(groups, self._config.critic, context)
            if batch.rows
        ]
        return _mean_metrics(updates, "critic")

    def update_policy(self, groups: Sequence[Group], context: Context) -> Metrics:
        entropy = bool(self._actor.calculate_entropy or self._actor.entropy_coeff or Need.ENTROPY in self._needs)
        updates: list[Metrics] = []
        trained = computed = 0  # The tokens that count in the loss, and those that the engine was sent.
        for batch, last in self._mini_batches(groups, self._actor, context):
            trained += sum(int(mask.sum()) for mask in batch.per_token["mask"])
            batch = batch.select(self._prepare(batch, fresh=not updates))
            computed += sum(int(row.actions.sum()) for row in batch.rows)
            updates.append(
                self._calls.train(self._engines.policy_update, batch, calculate_entropy=entropy, ends_step=last)
            )
        metrics = _mean_metrics(updates, "actor") | {"actor/updates": len(updates)}
        if "actor/rollout_probs_diff_sum" in metrics:
            metrics["training/rollout_probs_diff_mean"] = metrics.pop("actor/rollout_probs_diff_sum") / computed
            metrics["training/rollout_probs_diff_max"] = metrics.pop("actor/rollout_probs_diff_max")
        epochs = self._actor.ppo_epochs
        return metrics | {"tokens/trained": trained / epochs, "tokens/with_gradient": computed / epochs}

    def save_trained_models(self, checkpoint: Path) -> None:
        self._trained_models.save(checkpoint)

    def _prepare(self, batch: MiniBatch, fresh: bool) -> np.ndarray:
        """Lets the losses prepare, and tells which rows to send to the engine.

        `fresh` says that no update has changed the weights since the old log-probabilities were computed.
        """
        if Need.CURRENT_LOGPROBS in self._needs and batch.rows:
            # A plugin may give a replay the old log-probabilities of the weights that sampled it.
            differ = any(row.episode.replayed or changes_context(row.episode) for row in batch.rows)
            if fresh and not self._correction.bypass_mode and not differ:
                logprobs, entropy = batch.per_token["old_logprobs"], batch.per_token["old_entropy"]
            else:
                outputs = self._calls.infer(self._engines.policy_forward, batch.rows, calculate_entropy=True)
                logprobs, entropy = outputs["log_probs"], outputs["entropy"]
            batch.per_token |= {"logprobs": logprobs, "entropy": entropy}
        wanted = self._objective.prepare(batch)
        for name in ("logprobs", "entropy"):  # The engine computes its own, with their gradient.
            batch.per_token.pop(name, None)
        if self.loss.reads_every_row or not self._parts.settings.skip_idle_work:
            wanted |= np.array([row.trained.any() for row in batch.rows], dtype=bool)
        return wanted

    def _updates(self, model: DictConfig) -> int:
        return max(1, self._config.data.train_batch_size // model.ppo_mini_batch_size)

    def _mini_batches(
        self, groups: Sequence[Group], model: DictConfig, context: Context
    ) -> Iterator[tuple[MiniBatch, bool]]:
        """Yields each mini-batch of the step, and whether it is the last."""
        cuts: list[Sequence[Group]] = []
        for epoch in range(model.ppo_epochs):
            order = context.rng("shuffle", epoch).sample(groups, len(groups)) if model.shuffle else groups
            cuts += cut_into_updates(order, self._updates(model))
        for index, cut in enumerate(cuts):
            yield MiniBatch.of(cut), index == len(cuts) - 1


def _engine_calls(config: DictConfig, ranks: int, pack_trees: bool) -> EngineCalls:
    worker = config.actor_rollout_ref
    sizes = [
        worker.actor.ppo_micro_batch_size_per_gpu,
        worker.rollout.log_prob_micro_batch_size_per_gpu,
        worker.ref.log_prob_micro_batch_size_per_gpu,
        config.critic.ppo_micro_batch_size_per_gpu,
    ]
    sizes += [_interleaved_stages(model) for model in (worker.actor, worker.ref, config.critic)]
    multiple = int(np.lcm.reduce([size or 1 for size in sizes]))
    return EngineCalls(ranks, multiple, pack_trees, float(worker.rollout.temperature or 1.0))


def _interleaved_stages(model: DictConfig) -> int:
    """With virtual pipeline stages, verl needs a multiple of so many micro-batches, and each must have a row."""
    megatron = model.get("megatron") or {}
    interleaves = (megatron.get("virtual_pipeline_model_parallel_size") or 1) > 1
    return megatron["pipeline_model_parallel_size"] if interleaves else 1


def _for_critic(batch: MiniBatch) -> MiniBatch:
    """verl's value loss divides by the number of tokens that the engine scores, so it scores only trained ones."""
    masks = batch.per_token["mask"]
    scored = {"actions": masks, "observed": [np.zeros_like(mask) for mask in masks]}
    return replace(batch, per_token=batch.per_token | scored, tables={})


def _mean_metrics(updates: Sequence[Metrics], model: str) -> Metrics:
    series = defaultdict(list)
    for update in updates:
        for name, value in update.items():
            series[f"{model}/{name.removeprefix(f'{model}/')}"].append(value)
    return {name: fmean(values) for name, values in series.items()}
