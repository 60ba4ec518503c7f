"""A large step goes through verl's rollout correction in slices, which must change no weight and no mean."""

import numpy as np
import pytest
from omegaconf import OmegaConf

from tests.kit.episodes import random_groups

pytestmark = pytest.mark.slow
UNCORRECTED = {"rollout_rs": None, "rollout_is_batch_normalize": False}


@pytest.mark.parametrize("level", ["token", "sequence"])
def test_slices_give_what_the_whole_step_gives(level, monkeypatch):
    from verl_agentic.adapter.engine import corrections

    settings = {"rollout_is": level, "rollout_is_batch_normalize": True}
    settings = OmegaConf.create(settings | {"rollout_rs": "token_k1", "rollout_rs_threshold": "0.7_1.3"})

    def correct(padded_tokens):
        monkeypatch.setattr(corrections, "PADDED_TOKENS", padded_tokens)
        groups, rng = random_groups(tasks=6), np.random.default_rng(0)
        episodes = [episode for group in groups for episode in group.episodes]
        for episode in episodes:
            sampled = np.concatenate([turn.logprobs for turn in episode.turns])
            episode.arrays["old_logprobs"] = sampled + rng.normal(0, 0.3, len(sampled))
        metrics = corrections.correct_for_rollout(groups, settings)
        return metrics, [np.concatenate([e.arrays[name] for e in episodes]) for name in episodes[0].arrays]

    (whole_metrics, whole), (metrics, sliced) = correct(10**6), correct(30)
    assert len(whole) == 3 and 0 < whole[2].mean() < 1
    np.testing.assert_allclose(sliced, whole, rtol=1e-5)
    exact = [name for name in whole_metrics if not name.endswith(("_std", "_eff_sample_size"))]
    assert {name: metrics[name] for name in exact} == pytest.approx({n: whole_metrics[n] for n in exact}, 1e-4, 1e-6)


@pytest.mark.parametrize("gap", [0.0, 0.01, 3.0])
def test_without_a_correction_the_metrics_are_still_verls(gap):
    from verl_agentic.adapter.engine import corrections

    groups, rng = random_groups(tasks=20, rebuilt=True), np.random.default_rng(0)
    for episode in (episode for group in groups for episode in group.episodes):
        sampled = np.concatenate([turn.logprobs for turn in episode.turns])
        episode.arrays["old_logprobs"] = sampled + rng.normal(0, gap, len(sampled))
    groups[0].episodes[0].replayed = True
    ours, verls = (
        corrections.correct_for_rollout(groups, OmegaConf.create(UNCORRECTED | {"rollout_is": level}))
        for level in (None, "token")
    )
    assert ours == pytest.approx({name: verls[name] for name in verls if "rollout_is" not in name}, 1e-4, 1e-6)
