import pytest

from tests.imitation.helpers import EXACT, Training, target, whole
from tests.kit.episodes import episode
from tests.kit.mocks import Scoring
from tests.kit.scripted import RIGHT, WRONG, right_if, task
from verl_agentic import Context, Group, InputError, Setup
from verl_agentic_methods.imitation.fate import ParetoReward

FATE = {
    "strategy": {"name": "fate", "repairs": 3},
    "shapers": [{"name": "fate"}],
    "advantage": {"name": "fate"},
    "loss": [{"name": "ppo_clip"}, {"name": "fate"}],
}


def repairs(*scores, **columns):
    episodes = [episode(0.0) for _ in scores]
    for own, parts in zip(episodes, scores, strict=True):
        own.reward_parts, own.labels, own.counted = dict(zip("abcd", parts, strict=True)), {"repair_of": "0"}, False
    ParetoReward().shape([Group(task(**columns), episodes)], Context())
    return episodes


def imitated(episodes):
    return [index for index, each in enumerate(episodes) if each.labels.get("imitated")]


def test_even_scores_beat_uneven_ones_of_the_same_sum():
    assert [each.reward for each in repairs([0.75] * 4, [1, 1, 1, 0])] == pytest.approx([0.71875, 0.625])


def test_a_refusal_is_never_imitated_on_a_benign_task_but_may_be_on_a_harmful_one():
    assert imitated(repairs([1, 0, 1, 1], mode="benign")) == []
    assert imitated(repairs([1, 0, 1, 1], [0.1, 0.7, 0.8, 0.7], mode="benign")) == [1]
    assert imitated(repairs([1, 0.2, 1, 1], [0, 1, 1, 1], mode="Harmful ")) == [0]


def test_the_best_of_the_front_is_imitated():
    assert imitated(repairs([0.8] * 4, [0.9, 0.8, 0.8, 0.8], [0.5, 1, 0.9, 0.9])) == [1]


def test_a_group_without_a_failure_makes_no_repair():
    training = Training(lambda text, rng: RIGHT, size=2, **EXACT, **FATE).step()
    assert len(training.episodes) == 2 and training.rows == []


def test_a_failure_without_a_feasible_repair_imitates_nothing():
    training = Training(lambda text, rng: WRONG, size=1, **EXACT, **FATE).step()
    assert len(training.episodes) == 4 and not imitated(training.episodes) and training.rows == []


def test_a_repair_sees_the_failure_and_is_trained_without_it():
    training = Training(right_if(f"Assistant: {WRONG}"), size=1, **EXACT, **FATE).step()
    (row,) = training.rows  # The repairs tie, so only the imitated one has a gradient.
    assert target(row) == RIGHT and WRONG not in whole(row)
    assert training.metrics["accuracy"] == 0 and training.metrics["actor/loss/fate"] > 0


@pytest.mark.parametrize(("mode", "cause"), [("kind", "has the mode 'kind'"), ("benign", "weighs 4 objectives")])
def test_a_mode_that_does_not_fit_is_refused(mode, cause):
    with pytest.raises(InputError, match=cause):
        ParetoReward().check(Setup(plugins=[Scoring(function=len)], tasks=[task(mode=mode)]))
