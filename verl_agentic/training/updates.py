"""Prepares a mini-batch for the policy's update, and sums up a step's updates."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from verl_agentic.plugin.base import Need
from verl_agentic.rollout.layout import changes_context
from verl_agentic.training.engine import Engine, Metrics
from verl_agentic.training.mini_batch import MiniBatch
from verl_agentic.training.objective import Objective
from verl_agentic.training.run import Run


def prepare_update(run: Run, engine: Engine, batch: MiniBatch, weights_changed: bool) -> MiniBatch:
    """Lets the losses prepare their targets, and returns the rows that can change the gradient."""
    options = run.recipe.training
    if Need.CURRENT_LOGPROBS in run.recipe.needs() and batch.rows:
        # A plugin may give a replay the old log-probabilities of the weights that sampled it.
        logprobs: Sequence[np.ndarray]
        entropy: Sequence[np.ndarray]
        if weights_changed or options.trusts_generator or not _are_as_sampled(batch):
            logprobs, entropy = engine.logprobs_and_entropy(batch.rows)
        else:
            logprobs, entropy = batch.per_token["old_logprobs"], batch.per_token["old_entropy"]
        batch.per_token |= {"logprobs": logprobs, "entropy": entropy}
    needed = Objective(run.recipe.loss, options).prepare(batch)
    for name in ("logprobs", "entropy"):  # The engine computes its own, with their gradient.
        batch.per_token.pop(name, None)
    # The regularisers have a gradient where the advantages are 0 too.
    if options.kl_loss_coef or options.entropy_coef or not run.recipe.skip_idle_work:
        needed |= np.array([row.trained.any() for row in batch.rows], dtype=bool)
    return batch.select(needed)


def _are_as_sampled(batch: MiniBatch) -> bool:
    return not any(row.episode.replayed or changes_context(row.episode) for row in batch.rows)


class UpdateLog:
    """Averages the metrics of a step's updates, and counts their tokens."""

    def __init__(self, epochs: int) -> None:
        self._epochs = epochs
        self._series: dict[str, list[float]] = defaultdict(list)
        self._updates = self._trained = self._computed = 0

    def add_critic(self, metrics: Metrics) -> None:
        self._add("critic/", metrics)

    def add_policy(self, metrics: Metrics, whole: MiniBatch, computed: MiniBatch) -> None:
        others = {name: value for name, value in metrics.items() if "rollout_probs_diff" not in name}
        if len(others) < len(metrics) and not _are_as_sampled(computed):
            metrics = others
        self._add("actor/", metrics)
        self._updates += 1
        self._trained += int(sum(map(np.count_nonzero, whole.per_token["mask"])))
        self._computed += sum(row.span.stop - row.span.start for row in computed.rows)

    def metrics(self) -> Metrics:
        metrics = {name: fmean(values) for name, values in self._series.items()}
        if "actor/rollout_probs_diff_sum" in metrics:
            metrics["training/rollout_probs_diff_mean"] = metrics.pop("actor/rollout_probs_diff_sum") / self._computed
            metrics["training/rollout_probs_diff_max"] = metrics.pop("actor/rollout_probs_diff_max")
        if self._updates:
            metrics |= {"actor/updates": self._updates, "tokens/with_gradient": self._computed / self._epochs}
        return metrics | {"tokens/trained": self._trained / self._epochs}

    def _add(self, model: str, metrics: Metrics) -> None:
        for name, value in metrics.items():
            self._series[model + name.removeprefix(model)].append(value)
