"""The engine's forward passes before advantages. Each leaves its numbers in the episodes' `arrays`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from verl_agentic.episode import Episode, Group
from verl_agentic.plugin.base import Need
from verl_agentic.rollout.layout import changes_context
from verl_agentic.training.checks import check_finite
from verl_agentic.training.engine import Engine, Metrics
from verl_agentic.training.engines import Engines
from verl_agentic.training.rows import by_episode, episode_rows, rows_of, store
from verl_agentic.training.run import Run


def add_old_logprobs(run: Run, groups: Sequence[Group]) -> Metrics:
    metrics: Metrics = {}
    if not (rows := rows_of(groups, as_sampled=True)):
        return metrics
    episodes = [episode for group in groups for episode in group.episodes]
    if old_pass := _needs_old_pass(run, episodes):
        logprobs, entropy = run.engine.logprobs_and_entropy(rows)
        store("old_logprobs", groups, rows, logprobs)
        store("old_entropy", groups, rows, entropy)
        metrics["actor/entropy"] = _mean([episode.arrays["old_entropy"] for episode in episodes])
    if run.recipe.training.trusts_generator:
        store("old_logprobs", groups, rows, [row.rollout_logprobs for row in rows])
    elif old_pass:
        metrics |= run.engine.correct_for_generator(groups)
    check_finite(groups, "pass for old log-probabilities")
    return metrics


def add_reference_logprobs(engine: Engine | Engines, groups: Sequence[Group]) -> None:
    if rows := rows_of(groups):
        store("ref_logprobs", groups, rows, engine.reference_logprobs(rows))


def add_values(engine: Engine | Engines, groups: Sequence[Group]) -> None:
    if rows := rows_of(groups):
        store("values", groups, rows, engine.values(rows))


def add_kl_penalty(engine: Engine | Engines, groups: Sequence[Group]) -> Metrics:
    episodes = [episode for group in groups for episode in group.episodes if episode.action_tokens]
    logprobs = {episode: episode.array("old_logprobs") for episode in episodes}
    # The reference's follow the trained prompt and the old ones the sampled prompt, so those two must not be compared.
    if changed := [episode for episode in episodes if changes_context(episode)]:
        rows = [row for episode in changed for row in episode_rows(episode)]
        logprobs |= by_episode(changed, rows, engine.logprobs(rows))
    return engine.penalize_divergence(groups, logprobs)


def _mean(arrays: Sequence[Any]) -> float:
    return float(sum(map(np.add.reduce, arrays))) / sum(map(len, arrays))


def _needs_old_pass(run: Run, episodes: Sequence[Episode]) -> bool:
    """Without this pass, the old log-probabilities are the generator's, or the step's only update takes its own."""
    options = run.recipe.training
    if run.recipe.needs() & {Need.OLD_LOGPROBS, Need.CURRENT_LOGPROBS} or options.records_routing:
        return True
    if run.recipe.only_imitates and run.recipe.skip_idle_work and not options.corrects_for_generator:
        return options.kl_in_reward
    if any(each.replayed for each in episodes):
        return True
    if options.trusts_generator:
        return False
    return (
        not run.recipe.skip_idle_work
        or options.policy.mini_batches * options.policy.epochs > 1
        or options.kl_in_reward
        or options.corrects_for_generator
        or any(map(changes_context, episodes))
    )
