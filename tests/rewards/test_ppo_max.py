import json

import numpy as np
import pytest

from tests.kit.episodes import episode, group, turn
from tests.kit.stages import shaped
from verl_agentic import Context
from verl_agentic_methods.rewards.ppo_max import PpoMax


def scaled(shaper, *steps):
    """The last step's rewards. Half of each is a turn's, and the state goes through JSON between steps."""
    state = {}
    for rewards in steps:
        own = group(*(episode(reward / 2, turn(reward=reward / 2)) for reward in rewards))
        result = shaped(shaper, own, context=Context(states={"ppo_max": state}))
        shaper.after_step(state, [own], Context())
        state = json.loads(json.dumps(state))
    return result


def test_the_deviation_is_that_of_all_rewards_so_far():
    so_far = np.array([-9, 9, 4, 0, 1])
    assert scaled(PpoMax(), [0, 1]) == [0, 2]
    assert scaled(PpoMax(), [-9, 9], [4], [0, 1]) == pytest.approx(so_far[3:] / so_far.std())
    centred = (so_far[3:] - so_far.mean()) / so_far.std()
    assert scaled(PpoMax(center=True), [-9, 9, 4], [0, 1]) == pytest.approx(centred)


@pytest.mark.parametrize("steps", [[[1, 3], [0, 2]], [[0.1] * 3], [[0, 0]]])
def test_the_unit_of_the_rewards_changes_nothing_and_ties_stay_small(steps):
    result = scaled(PpoMax(), *steps)
    assert result == pytest.approx(scaled(PpoMax(), *(100 * np.array(steps))))
    assert max(result) < 2


def test_clip_bounds_an_outlier():
    assert scaled(PpoMax(clip=3), [0] * 99 + [1])[-2:] == pytest.approx([0, 3])


def test_held_out_rewards_stay_out_of_the_deviation():
    context = Context(validating=True, states={"ppo_max": {"count": 2, "mean": 0.0, "variance": 4.0}})
    assert shaped(PpoMax(), [episode(100.0)], context=context) == [50]
