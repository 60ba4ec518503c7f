import numpy as np
import pytest

from tests.losses.helpers import run
from verl_agentic_methods.basic.ppo_clip import PpoClip
from verl_agentic_methods.classic.delay_ratio import DelayRatio
from verl_agentic_methods.classic.rank_pairs import RankPairs

RATIOS = np.array([[1.0, 1.5], [0.7, 1.1], [1.3, 0.5]])


def test_rank_pairs_compares_mean_log_probabilities():
    loss, _ = run(RankPairs(alpha=2), [[1, 1], [np.e, 9]], reward=[1, 0], mask=[[1, 1], [1, 0]])
    assert loss == pytest.approx(np.log1p(np.exp(2)))


def test_only_the_order_of_rewards_matters():
    _, gradient = run(RankPairs(), RATIOS, reward=[0.1, 0.2, 0.9])
    assert (gradient[0] > 0).all() and (gradient[2] < 0).all()
    np.testing.assert_array_equal(gradient, run(RankPairs(), RATIOS, reward=[-50, 7, 7.001])[1])
    assert not run(RankPairs(), RATIOS, reward=[1, 1, 1])[1].any()


def test_with_fresh_episodes_delay_ratio_is_ppo_clip():
    ours, plain = (run(loss, RATIOS, [[1], [-1], [1]]) for loss in (DelayRatio(), PpoClip()))
    assert ours[0] == plain[0]
    np.testing.assert_array_equal(ours[1], plain[1])


def test_in_a_first_update_no_ratio_is_above_1_and_verls_weights_are_unused():
    _, gradient = run(DelayRatio(), [[1, 1]], rollout_logprobs=[[-5, -1]], rollout_is_weights=[[2, 2]])
    np.testing.assert_allclose(gradient, [[-0.5, -0.5 / np.e]], rtol=1e-6)
