"""IGPO's and A2TGPO's advantages."""

import numpy as np
from pytest import approx

from tests.kit.episodes import episode, random_episodes, turn
from tests.kit.stages import by_turn
from verl_agentic import standardize
from verl_agentic_methods.credit.a2tgpo import A2tgpo
from verl_agentic_methods.credit.igpo import Igpo


def gaining(reward, *gains):
    return episode(reward, *(turn(info_gain=gain) for gain in gains), turn())


def population_grpo(episodes):
    return standardize([own.reward for own in episodes], ddof=0).repeat([len(own.turns) for own in episodes])


def test_igpo_on_single_turns_is_grpo_with_the_population_deviation():
    episodes = random_episodes(max_turns=1)
    assert by_turn(Igpo(), episodes) == approx(population_grpo(episodes), rel=1e-5)


def test_igpo_learns_from_tied_outcomes():
    assert by_turn(Igpo(), [gaining(0.0, 0.5), gaining(0.0, -0.5)]) == approx([1, 0, -1, 0], rel=1e-5)


def test_a_gain_of_zero_is_an_ordinary_one_and_stands_in_for_a_non_finite_one():
    for gain in (0.0, np.nan, -np.inf):
        episodes = [gaining(0.0, gain, 3.0), gaining(0.0, 3.0)]
        assert by_turn(Igpo(norm_by_std=False), episodes) == approx([-1, 1, 0, 1, 0])
        assert by_turn(A2tgpo(norm_by_std=False, alpha=1), episodes) == approx([-1.5 / 2**0.5, 0, 0, 1.5, 0])


def test_a2tgpo_without_gains_is_grpo_with_the_population_deviation():
    episodes = random_episodes()
    assert by_turn(A2tgpo(alpha=0), episodes) == approx(population_grpo(episodes), rel=1e-5)


def test_a2tgpo_scales_the_clip_by_the_gain_among_those_at_the_same_depth():
    episodes = [gaining(1.0, 0.9, 5.0), gaining(0.0, 0.1), gaining(0.0, 7.0)]
    episodes[2].counted = False
    by_turn(A2tgpo(beta=0.3), episodes)
    reach = 0.3 * (2 / (1 + np.exp(-1)) - 1)
    scales = np.concatenate([own.arrays["clip_scale"] for own in episodes])
    assert scales == approx([1 + reach, 1, 1, 1 - reach, 1, 1, 1], rel=1e-5)
