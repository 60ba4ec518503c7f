"""verl's KL penalty on rewards and its rollout correction, applied to episodes by verl's own functions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from verl import DataProto
from verl.trainer.ppo.core_algos import kl_penalty
from verl.trainer.ppo.rollout_corr_helper import compute_rollout_correction_and_add_to_batch

from verl_agentic.adapter.engine.mismatch import measure_mismatch
from verl_agentic.episode import Array, Episode, Group
from verl_agentic.rollout.layout import sampled_logprobs
from verl_agentic.training.mini_batch import KEPT

PADDED_TOKENS = 2**20
"""verl's correction takes padded tensors, so a step larger than this goes through it in slices."""

_WEIGHTS = "rollout_is_weights"


def penalize_divergence(
    groups: Sequence[Group], logprobs: Mapping[Episode, Array], controller: Any, estimator: str
) -> dict[str, float]:
    """Subtracts the penalty from `token_rewards`. The controller adapts its coefficient."""
    coefficient, means = controller.value, []
    for episode in _sampled(groups):
        policy, reference = _tensor(logprobs[episode]), _tensor(episode.array("ref_logprobs"))
        divergence = kl_penalty(policy, reference, estimator).double().numpy()
        episode.arrays["token_rewards"] = episode.arrays.get("token_rewards", 0.0) - coefficient * divergence
        means.append(divergence.mean())
    mean = float(np.mean(means))
    controller.update(current_kl=mean, n_steps=len(means))
    return {"actor/reward_kl_penalty": mean, "actor/reward_kl_penalty_coeff": coefficient}


def correct_for_rollout(groups: Sequence[Group], settings: Any) -> dict[str, float]:
    """Sets the importance weights and rejects tokens, as far as `algorithm.rollout_correction` asks.

    It comes straight after the pass over their rows. A replayed episode has nothing to compare: it keeps every token,
    with a weight of 1.
    """
    sampled = [episode for group in groups for episode in group.episodes if len(_old_logprobs(episode))]
    if not (episodes := [episode for episode in sampled if not episode.replayed]):
        return {}
    fields = {_WEIGHTS: _WEIGHTS} if settings.rollout_is else {}
    fields |= {KEPT: "response_mask"} if settings.rollout_rs else {}
    if not fields:
        return measure_mismatch(list(map(_old_logprobs, episodes)), list(map(sampled_logprobs, episodes)))
    slices, unnormalized = list(_slices(episodes)), {**settings, "rollout_is_batch_normalize": False}
    metrics = _merged([_correct(own, unnormalized, fields) for own in slices], slices, settings.rollout_is)
    if settings.rollout_is and settings.rollout_is_batch_normalize:
        metrics["rollout_corr/rollout_is_batch_norm_factor"] = _normalize(episodes, settings.rollout_is)
    for episode in (episode for episode in sampled if episode.replayed):
        episode.arrays |= {name: np.ones(episode.action_tokens) for name in fields}
    return metrics


def _sampled(groups: Sequence[Group]) -> list[Episode]:
    return [episode for group in groups for episode in group.episodes if episode.action_tokens]


def _old_logprobs(episode: Episode) -> Array:
    """The pass has stored a number for each action token, so they need not be counted."""
    return np.asarray(episode.arrays["old_logprobs"])


def _slices(episodes: Sequence[Episode]) -> Iterator[Sequence[Episode]]:
    """Each slice has episodes of similar length, so that little of it is padding."""
    longest_first, start = sorted(episodes, key=lambda episode: -episode.action_tokens), 0
    while start < len(episodes):
        end = start + max(1, PADDED_TOKENS // longest_first[start].action_tokens)
        yield longest_first[start:end]
        start = end


def _correct(episodes: Sequence[Episode], settings: Any, fields: dict[str, str]) -> dict[str, float]:
    """Stores each of verl's `fields` as an array. verl sees an episode as one sequence of its action tokens."""
    old = [_tensor(episode.array("old_logprobs")) for episode in episodes]
    rows = {
        "old_log_probs": old,
        "rollout_log_probs": [_tensor(sampled_logprobs(episode)) for episode in episodes],
        "response_mask": list(map(torch.ones_like, old)),
    }
    gap = (torch.cat(old).exp() - torch.cat(rows["rollout_log_probs"]).exp()).abs()
    data = DataProto.from_dict({name: pad_sequence(own, batch_first=True) for name, own in rows.items()})
    data, metrics = compute_rollout_correction_and_add_to_batch(data, settings)
    for name, field in fields.items():
        for episode, tokens, values in zip(episodes, map(len, old), data.batch[field], strict=True):
            episode.arrays[name] = values[:tokens].double().numpy()
    return metrics | {"training/rollout_probs_diff_mean": gap.mean(), "training/rollout_probs_diff_max": gap.max()}


def _merged(measured: Sequence[dict[str, float]], slices: Sequence[Sequence[Episode]], level: str) -> dict[str, float]:
    """Means and extremes are exact for the step. A deviation or an effective sample size is a mean over slices."""
    episodes, tokens = list(map(len, slices)), [sum(episode.action_tokens for episode in own) for own in slices]
    series = defaultdict(list)
    for metrics in measured:
        for name, value in metrics.items():
            series[name].append(float(value))

    def merge(name: str, values: list[float]) -> float:
        if name.endswith(("_max", "_max_deviation", "_min")):
            return min(values) if name.endswith("_min") else max(values)
        by_episode = "seq" in name or "ppl" in name or (level == "sequence" and "is_ratio_fraction" in name)
        return float(np.average(values, weights=episodes if by_episode else tokens))

    return {name: merge(name, values) for name, values in series.items()}


def _normalize(episodes: Sequence[Episode], level: str) -> float:
    """Brings the mean weight of a token, or of an episode, to 1, and returns the normalizer."""
    weights = [episode.array(_WEIGHTS) for episode in episodes]
    mean = np.average([own.mean() for own in weights], weights=list(map(len, weights)) if level == "token" else None)
    normalizer = float(mean) if mean > 1e-8 else 1.0
    for episode, own in zip(episodes, weights, strict=True):
        episode.arrays[_WEIGHTS] = own / normalizer
    return normalizer


def _tensor(values: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(values.astype(np.float32))
