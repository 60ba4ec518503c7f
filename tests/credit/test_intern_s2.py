import numpy as np
import pytest

from tests.kit.episodes import episode, group, turn
from verl_agentic import Context
from verl_agentic.training.advantage import assign_advantages
from verl_agentic_methods.basic.grpo import Grpo
from verl_agentic_methods.credit.intern_s2 import InternS2


def advantages(rewards, *further):
    episodes = [episode(reward, turn(1 + index**3)) for index, reward in enumerate(rewards)]
    assign_advantages([Grpo(leave_one_out=True), *further], [group(*episodes)], Context())
    return np.array([each.advantages[0] for each in episodes])


def test_in_a_mastered_group_the_shortest_success_gets_twice_the_longest():
    rewards = [1] * 6 + [0] * 2
    ours, plain = advantages(rewards, InternS2()), advantages(rewards)
    assert ours[0] == pytest.approx(2 * ours[5])
    assert (ours[:6] > 0).all() and ours[:6].sum() == pytest.approx(plain[:6].sum())
    assert ours[6:].tolist() == plain[6:].tolist()


@pytest.mark.parametrize("solved", [0, 2, 8])
def test_hard_and_tied_groups_are_left_alone(solved):
    rewards = [1] * solved + [0] * (8 - solved)
    assert advantages(rewards, InternS2()).tolist() == advantages(rewards).tolist()
