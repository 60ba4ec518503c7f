from itertools import count

import pytest

from tests.kit.mocks import ADD, adder
from tests.kit.reading import prompt_of
from tests.kit.scripted import RIGHT, grow_groups, in_order, play, task
from tests.kit.stages import Run

AGENT = {"name": "dynamic_plan"}


def always_planning(text, rng):
    return f"Add.</plan>{ADD}" if text.endswith("<plan>") else f"<plan>Unasked.</plan>{ADD}"


def test_a_plan_outlasts_its_turn_until_another_replaces_it():
    numbers = count(1)

    def script(text, rng):
        plan = {1: "<plan>Go north.</plan>", 30: "<plan>Go south.</plan>"}.get(number := next(numbers), "")
        return f"{plan}Turn {number}. {ADD}"

    turns = play(script, agent=AGENT, tools=[adder()], max_turns=31).turns
    assert "Go north." in (shown := prompt_of(turns[29])) and "Turn 13." not in shown and "Turn 14." in shown
    assert "Go north." not in (shown := prompt_of(turns[30])) and shown.count("Go south.") == 1


def test_of_equal_outcomes_the_one_with_fewer_plan_tokens_has_the_higher_advantage():
    script = in_order(f"<plan>Think at length.</plan>{RIGHT}", f"<plan>Go.</plan>{RIGHT}", RIGHT)
    run = Run(script, size=3, agent=AGENT, shapers=[{"name": "dynamic_plan"}])
    (group,) = run.step()
    assert [each.reward for each in group.episodes] == pytest.approx([0.984, 0.997, 1])
    assert sorted(group.episodes, key=lambda each: each.advantages[0]) == group.episodes
    assert run.metrics["dynamic_plan/planning_share"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(("mode", "planning"), [({"every": 4}, [1, 5, 9]), ("never", [])])
def test_a_fixed_mode_plans_only_when_it_is_due(mode, planning):
    turns = play(always_planning, agent=AGENT | {"mode": mode}, tools=[adder()], max_turns=10).turns
    assert [number for number, turn in enumerate(turns, 1) if turn.signals["planned"]] == planning
    assert not any("Unasked" in prompt_of(turn) for turn in turns)


def test_each_episode_draws_its_period_from_a_range():
    agent = AGENT | {"mode": {"every": [2, 4]}}
    (group,) = grow_groups(always_planning, size=16, agent=agent, tools=[adder()], max_turns=2)
    assert {each.labels["plans_every"] for each in group.episodes} == {2, 3, 4}


def test_a_task_can_give_the_first_plan():
    (group,) = grow_groups(in_order(RIGHT), [task(plan="Dig down.")], agent=AGENT)
    assert "Your plan: Dig down." in prompt_of(group.episodes[0].turns[0])
