from collections import Counter
from itertools import cycle, islice

import pytest

from tests.kit.stages import verified
from verl_agentic import Call, Context, Episode, InputError, StopReason, Task, Turn
from verl_agentic_methods.rewards.craft_gui import CraftGui, Curriculum
from verl_agentic_methods.verifiers.action_match import ActionMatch

ACTIONS = [{"name": "tap", "box": [0, 0, 10, 20]}, {"name": "type", "arguments": {"text": "Hello, Oslo"}}]
TASK = Task("t", [], "done", extra={"reference_actions": ACTIONS})
TAP, TYPE = Call("tap", {"x": 10, "y": "20"}), Call("type", {"text": "hello oslo"})


def picks(lengths, step, count=12, **parameters):
    """The picked tasks' numbers of actions, from a stream as long as the trainer's."""
    tasks = [
        Task(str(index), [], extra={"reference_actions": ACTIONS[:1] * length}) for index, length in enumerate(lengths)
    ]
    stream, context = islice(cycle(tasks), 100 * (count + len(tasks))), Context(step, 6, training_tasks=tasks)
    return [
        len(task.extra["reference_actions"]) for task in islice(Curriculum(**parameters).pick(stream, context), count)
    ]


def episode(*calls):
    return Episode("0", [Turn(calls=[call]) for call in calls] or [Turn()], stop=StopReason.ANSWER, answer="done")


def test_equal_stages_go_up_through_the_levels():
    stages = [set(picks([9, 1, 4, 3, 8], step)) for step in range(1, 8)]
    assert stages == [{1, 3}] * 2 + [{4, 8}] * 2 + [{9}] * 3


def test_an_empty_level_is_skipped():
    assert [set(picks([1, 9], step)) for step in (3, 4)] == [{1}, {9}]


def test_a_rare_level_is_drawn_with_replacement():
    assert picks([9] * 300 + [1], 1, count=400) == [1] * 400


def test_without_boundaries_the_stream_is_untouched():
    assert picks([9, 1, 4], 1, count=6, boundaries=[]) == [9, 1, 4] * 2


def test_replay_draws_from_earlier_levels_only():
    assert set(picks([1, 4, 9], 1, replay=0.5)) == {1}
    drawn = Counter(picks([1, 4, 9], 3, count=1000, replay=0.25))
    assert set(drawn) == {1, 4} and drawn[1] == pytest.approx(250, abs=40)


def test_a_named_difficulty_must_be_a_number():
    tasks = [Task(level, [], extra={"level": level}) for level in ("9", "2", "hard")]
    curriculum = Curriculum(difficulty_column="level")
    assert next(curriculum.pick(cycle(tasks[:2]), Context(training_tasks=tasks[:2]))).id == "2"
    with pytest.raises(InputError, match="task hard: `level` is 'hard', not a number"):
        curriculum.pick(cycle(tasks), Context(training_tasks=tasks))
    with pytest.raises(InputError, match="task gap: `level` is 'NaN', not a number"):
        curriculum.pick(cycle(tasks), Context(training_tasks=[Task("gap", [], extra={"level": "NaN"})]))


@pytest.mark.parametrize(
    ("calls", "score"),
    [
        ([TAP, TYPE], 1),
        ([Call("tap", {"x": 11, "y": 5}), TYPE], 0.75),
        ([Call("tap", {"x": [1]}), Call("type", {"text": "bye"})], 0.5),
        ([TAP], 0.5),
        ([TAP, TYPE, TAP, TAP], 0.5),
        ([TYPE, TAP], 0),
        ([Call("tap", error="malformed")], 0),
    ],
)
def test_the_rule(calls, score):
    assert verified(ActionMatch(), episode(*calls), TASK) == score


def test_the_terms_add_up_and_one_without_a_reference_is_zero(server):
    server.reply = lambda *_: {"Yes": 0.25, "No": 0.75}
    assert verified(CraftGui(judge=server.model, judge_weight=0), episode(TAP, TYPE), TASK) == pytest.approx(1.1)
    assert verified(CraftGui(judge=server.model), episode(TAP), Task("t", [])) == pytest.approx(0.1)
    assert not server.requests
    assert verified(CraftGui(judge=server.model, rule_weight=2), episode(TAP), TASK) == pytest.approx(1.35)


def test_a_malformed_reference_is_named():
    with pytest.raises(InputError, match=r"task t: reference_actions\.0\.box"):
        verified(ActionMatch(), episode(), Task("t", [], extra={"reference_actions": [{"name": "tap", "box": [1]}]}))
