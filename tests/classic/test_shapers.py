import numpy as np
import pytest

from tests.kit.episodes import episode, group, turn
from tests.kit.scripted import task
from tests.kit.stages import shaped
from verl_agentic import Call, Context, Group, Result, Setup
from verl_agentic_methods.classic.cost_budget import CostBudget
from verl_agentic_methods.classic.novelty import Novelty
from verl_agentic_methods.classic.waypoints import Waypoints


def calling(count, reward=1.0):
    made = episode(reward)
    made.turns[0].calls = [Call("search")] * count
    return made


def seeing(*texts, status="ok"):
    return episode(0.0, *(turn(results=[Result(text, status)]) for text in texts))


def walking(*states):
    steps = zip(states, states[1:], strict=False)  # noqa: RUF007
    return episode(0.0, *(turn(state=here, results=[Result("A room.", state=there)]) for here, there in steps))


def test_the_price_stays_0_under_the_budget_and_rises_over_it():
    shaper, state = CostBudget(budget=2), {}
    shaper.after_step(state, [group(calling(1), calling(2))], Context())
    assert shaped(shaper, [calling(4)], context=Context(states={"cost_budget": state})) == [1.0]
    shaper.after_step(state, [group(calling(4))], Context())
    price = 0.05 * (2 * 1 + 0.25)
    assert shaped(shaper, [calling(4)], context=Context(states={"cost_budget": state})) == pytest.approx(
        [1 - 2 * price]
    )


@pytest.mark.parametrize("budget", [2, 5])
def test_a_bandit_that_pays_for_calls_settles_at_the_budget(budget):
    shaper, state, logits, arms = CostBudget(budget=budget), {}, np.zeros(9), np.arange(9)
    rng, means = np.random.default_rng(0), []
    for _ in range(600):
        policy = np.exp(logits) / np.exp(logits).sum()
        context = Context(states={"cost_budget": state})
        rewards = np.array(shaped(shaper, [calling(arm, arm**0.5 / 3) for arm in arms], context=context))
        logits = 0.98 * logits + 0.5 * (rewards - policy @ rewards)
        shaper.after_step(state, [group(*map(calling, rng.choice(arms, 8, p=policy)))], context)
        means.append(policy @ arms)
    assert np.mean(means[300:]) == pytest.approx(budget, abs=0.15)


def test_a_budget_may_be_on_a_signal():
    shaper = CostBudget(cost="dollars", budget=0.5)
    context = Context(states={"cost_budget": {"dollars": (0.1, 0.0)}})
    assert shaper.needs() == {"dollars"}
    assert shaped(shaper, [episode(1.0, turn(dollars=1.0), turn(dollars=0.5))], context=context) == pytest.approx([0.7])


def test_only_states_that_are_new_to_the_episode_earn():
    assert shaped(Novelty(), [walking(*"ABAB"), walking(*"ABCD"), walking(*"AA")]) == pytest.approx([0.05, 0.15, 0])


def test_without_state_keys_a_state_is_an_observation_and_errors_are_none():
    episodes = [seeing("a", "b", "a"), seeing("a", "b", status="error"), seeing("a", status="invalid")]
    assert shaped(Novelty(), episodes) == pytest.approx([0.1, 0, 0])


def test_the_bonus_is_capped_and_fades():
    assert shaped(Novelty(), [walking(*"ABCDEFGHIJKLMNOP")]) == pytest.approx([0.5])
    assert shaped(Novelty(), [walking(*"AB")], context=Context(step=6, total_steps=10)) == pytest.approx([0.025])


@pytest.mark.parametrize("listed", [["hall", "attic (1)"], '["hall", "attic (1)"]'])
def test_progress_is_the_furthest_waypoint_and_is_paid_once(listed):
    episodes = [seeing("hall", "yard", "hall"), seeing("the attic (1)", "hall"), seeing("yard")]
    assert shaped(Waypoints(), Group(task(waypoints=listed), episodes)) == [0.25, 0.5, 0]
    assert [each.reward for each in episodes[0].turns] == [0.25, 0, 0]


def test_a_waypoint_that_a_tool_echoes_earns_nothing():
    echoed, failed = seeing("You said: attic"), seeing("attic", status="error")
    echoed.turns[0].text = "say attic"
    assert shaped(Waypoints(), Group(task(waypoints=["attic"]), [echoed, failed])) == [0, 0]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [({}, "no task lists"), ({"waypoints": [3]}, "list of texts"), ({"waypoints": ["("]}, "no regular expression")],
)
def test_bad_waypoints_are_refused_before_the_run(columns, cause):
    with pytest.raises(ValueError, match=cause):
        Waypoints(regex=True).check(Setup(tasks=[task(**columns)]))
