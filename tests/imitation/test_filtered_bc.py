import json
from itertools import cycle

import pytest

from tests.imitation.helpers import EXACT, IMITATING, Training, target
from tests.kit.episodes import episode, group, turn
from tests.kit.scripted import RIGHT, WRONG, in_order
from verl_agentic import Context, StopReason
from verl_agentic.runs.marker import decode_states, encode_states
from verl_agentic_methods.imitation.filtered_bc import FilteredBc


def gradient(*turns, **keys):
    return Training(in_order(*turns), size=len(turns), **EXACT, **keys).step().policy.gradients[0]


def success(turns, name=None):
    own = episode(1.0, *(turn() for _ in range(turns)))
    own.id = name or str(turns)
    return own


def test_a_group_that_succeeded_throughout_has_a_gradient_where_grpo_has_none():
    assert gradient(RIGHT, f"So {RIGHT}", **IMITATING).any()
    assert not gradient(RIGHT, f"So {RIGHT}").any()


def test_a_failed_episodes_tokens_do_not_change_the_gradient():
    assert gradient(RIGHT, WRONG, **IMITATING).equal(gradient(RIGHT, f"Well, {WRONG}", **IMITATING))


def test_the_loss_is_the_mean_over_the_kept_tokens():
    training = Training(in_order(RIGHT, f"So {RIGHT}", WRONG), size=3, **EXACT, **IMITATING)
    before = training.policy.reference_logprobs
    training.step()
    logprobs = [value for own in before(training.rows) for value in own]
    assert training.metrics["actor/loss"] == pytest.approx(-sum(logprobs) / len(logprobs))
    assert training.metrics["accuracy"] == pytest.approx(2 / 3)


def test_a_step_with_nothing_kept_makes_no_update():
    assert Training(lambda text, rng: WRONG, **EXACT, **IMITATING).step().policy.gradients == []


def test_only_the_shortest_success_is_kept():
    (kept,) = FilteredBc(shortest=0.2).keep([group(*map(success, (2, 5, 9)))], Context())
    assert [each.id for each in kept.episodes] == ["2"]
    assert FilteredBc(shortest=0.2).keep([group(success(9))], Context())


def test_repeats_and_cut_off_episodes_are_dropped_and_helpers_follow_their_callers():
    cut, failed, helpers = success(3), episode(0.0), [success(1, name) for name in ("2/0", "e/0")]
    cut.stop = StopReason.LENGTH
    for helper in helpers:
        helper.labels["caller"], helper.counted = helper.id[0], False
    groups = [group(success(2), helpers[0], success(4), success(4, "again"), cut, failed, helpers[1])]
    assert [each.id for each in FilteredBc().keep(groups, Context())[0].episodes] == ["2", "2/0", "4"]


def test_a_shorter_success_displaces_stored_ones_and_the_buffer_has_a_capacity():
    selector, state = FilteredBc(shortest=0.2, capacity=2), {}
    for turns, task in ((5, "a"), (2, "a"), (3, "b"), (4, "c")):
        selector.after_step(state, [group(success(turns), task=task)], Context())
        if turns == 2:
            assert [own[0].id for _, own in state["_buffer"]] == ["2"]
            assert selector.keep([group(success(5), task="a")], Context(states={"filtered_bc": state})) == []
    assert [task.id for task, _ in state["_buffer"]] == ["b", "c"]


def test_stored_episodes_are_trained_again_after_a_checkpoint():
    said = cycle([f"One {RIGHT}", WRONG])
    keys = IMITATING | {"selectors": [{"name": "filtered_bc", "replay": 4}]}
    training = Training(lambda text, rng: next(said), size=1, **EXACT, **keys).step()
    training.run.states = decode_states(json.loads(json.dumps(encode_states(training.run.states))))
    assert list(map(target, training.step().rows)) == [f"One {RIGHT}"]
    assert training.metrics["accuracy"] == 0
