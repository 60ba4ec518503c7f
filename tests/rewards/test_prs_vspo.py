import math
from collections import Counter

import pytest

from tests.kit.episodes import group_of
from tests.kit.scripted import in_order, play
from tests.kit.stages import score, shaped
from verl_agentic import Context, Setup
from verl_agentic_methods.basic.grpo import Grpo
from verl_agentic_methods.rewards.prs_vspo import ProgressiveReward, ValueSampling
from verl_agentic_methods.verifiers.bleu import Bleu

CALL, BROKEN = "<calculator>2+3</calculator>", "</calculator>"


@pytest.mark.parametrize(
    ("answer", "truth", "bleu"),
    [
        ("Paris.", ["Rome", "paris"], 1),
        ("", "Paris", 0),
        (None, "Paris", 0),
        ("York", "New York", math.exp(-1)),
        ("York New", "New York", 0),
        ("new york new", "new york", 0),
        ("one two three four five", "one two three four", (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25),
    ],
)
def test_bleu(answer, truth, bleu):
    assert score(Bleu(), answer, truth) == pytest.approx(bleu)


@pytest.mark.parametrize(
    ("turns", "reward"),
    [
        ([CALL, "<answer>5</answer>"], 2.1),
        ([CALL, "<answer>6</answer>"], 1.1),
        ([CALL, "<answer><answer>5</answer>"], 2),
        ([CALL, "5"], 0),
        ([BROKEN, "<answer>5</answer>"], -0.9),
    ],
)
def test_the_stages(turns, reward):
    rewards = [{"name": "format"}, {"name": "bleu", "weight": 0}]
    episode = play(in_order(*turns), tools=[{"name": "calculator"}], rewards=rewards)
    assert shaped(ProgressiveReward(verifier="bleu"), [episode]) == pytest.approx([reward])


def test_the_answers_verifier_must_be_in_the_recipe():
    with pytest.raises(ValueError, match="the verifiers are: bleu"):
        ProgressiveReward(verifier="judge").check(Setup(plugins=[Bleu()]))


def resampled(rewards, step=1, **parameters):
    groups = [group_of(str(index), own) for index, own in enumerate(rewards)]
    Grpo().assign(groups, Context())
    before = {group: group.episodes[0].advantages[0] for group in groups}
    chosen = ValueSampling(**parameters).repeat(groups, Context(step))
    assert len(chosen) == len(groups)
    weights = {g.task.id: n * g.episodes[0].advantages[0] / (before[g] or 1) for g, n in Counter(chosen).items()}
    return Counter(group.task.id for group in chosen), weights


def test_without_dead_groups_it_is_grpo_and_without_live_ones_it_does_nothing():
    assert resampled([[1, 0], [0, 2]]) == ({"0": 1, "1": 1}, {"0": 1, "1": 1})
    assert resampled([[1, 1], [0]])[0] == {"0": 1, "1": 1}


def test_a_groups_total_weight_grows_towards_alpha():
    assert resampled([[1, 0], [1, 1], [0, 0], [5]], alpha=3) == ({"0": 4}, {"0": pytest.approx(2.5)})


def test_the_draw_is_a_softmax_of_hardness_times_spread():
    copies, _ = resampled([[1, 0, 0, 0], [1, 1, 1, 0], *[[0]] * 2000], temperature=0.2)
    gap = 0.5 * math.sqrt(3) / 4
    assert copies["0"] / 2000 == pytest.approx(1 / (1 + math.exp(-gap / 0.2)), abs=0.03)
