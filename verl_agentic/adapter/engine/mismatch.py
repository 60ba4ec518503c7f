"""verl's metrics of how far the generator is from the policy, without the padded tensors that verl needs for them."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

_EPISODES_AT_ONCE = 32
"""So few that their arrays stay in the processor's cache."""
_BOUND = 20.0
"""verl's, on the logarithm of a ratio."""


def measure_mismatch(policy: Sequence[np.ndarray], generator: Sequence[np.ndarray]) -> dict[str, float]:
    """From each episode's log-probabilities by both. No episode may be empty."""
    cuts = pairwise([*range(0, len(policy), _EPISODES_AT_ONCE), len(policy)])
    measured = np.concatenate([_by_episode(policy[start:end], generator[start:end]) for start, end in cuts], axis=1)
    tokens, own, sampled, log_ratio, k3, chi2, gap, largest_gap = measured
    own, sampled, difference, total = own / tokens, sampled / tokens, -log_ratio / tokens, tokens.sum()
    metrics = {
        "training_ppl": np.exp(-own).mean(),
        "training_log_ppl": -own.mean(),
        "kl": -log_ratio.sum() / total,
        "k3_kl": k3.sum() / total,
        "rollout_ppl": np.exp(-sampled).mean(),
        "rollout_log_ppl": -sampled.mean(),
        "log_ppl_diff": difference.mean(),
        "log_ppl_abs_diff": np.abs(difference).mean(),
        "log_ppl_diff_max": difference.max(),
        "log_ppl_diff_min": difference.min(),
        "ppl_ratio": np.exp(difference).mean(),
        "chi2_token": chi2.sum() / total,
        "chi2_seq": np.exp(2 * log_ratio.clip(-_BOUND, _BOUND)).mean() - 1,
    }
    return {f"rollout_corr/{name}": float(value) for name, value in metrics.items()} | {
        "training/rollout_probs_diff_mean": float(gap.sum() / total),
        "training/rollout_probs_diff_max": float(largest_gap.max()),
    }


def _by_episode(policy: Sequence[np.ndarray], generator: Sequence[np.ndarray]) -> np.ndarray:
    """A column for each episode: its tokens, six sums over them, and the largest gap between two probabilities."""
    lengths = list(map(len, policy))
    starts = list(accumulate(lengths[:-1], initial=0))
    own, sampled = np.concatenate(policy, dtype=np.float32), np.concatenate(generator, dtype=np.float32)
    log_ratio = own - sampled
    with np.errstate(over="ignore"):
        ratio = np.exp(log_ratio)
    chi2 = np.square(ratio.clip(max=np.float32(np.exp(_BOUND)))) - 1
    gap = np.abs(np.exp(own) - np.exp(sampled))
    sums = [np.add.reduceat(each, starts) for each in (own, sampled, log_ratio, ratio - log_ratio - 1, chi2, gap)]
    return np.array([lengths, *sums, np.maximum.reduceat(gap, starts)], dtype=np.float64)
