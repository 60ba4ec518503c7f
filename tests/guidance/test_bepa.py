import pytest

from tests.kit.episodes import group_of
from tests.kit.mocks import down, teacher
from tests.kit.reading import trained_prompts
from tests.kit.scripted import RIGHT, WRONG, coin, in_order, right_if, task
from tests.kit.stages import Run, is_grpo
from verl_agentic import Context, Parent, Setup
from verl_agentic_methods.guidance.bepa import BepaCache, BepaSeeds

PLANNED = [task(plan="Say five.")]


def bepa(script, tasks=PLANNED, size=4, refresh=True, **seeds):
    return Run(script, tasks, size, strategy=BepaSeeds(**seeds), selectors=[BepaCache(refresh=refresh)])


def ids(group):
    return [episode.id for episode in group.episodes]


def test_with_an_empty_cache_and_no_refresh_it_is_grpo():
    def rare(text, rng):
        return RIGHT if rng.random() < 0.1 else WRONG

    for script in (coin, rare):
        assert is_grpo(script, strategy=BepaSeeds(), selectors=[BepaCache(refresh=False)])


def test_a_reenacted_plan_rescues_this_group_and_later_ones_without_the_plan():
    run = bepa(right_if("Say five."), size=9)
    for requests in (9 + 4, 9 + 4 + 9):
        (group,) = run.step()
        injected = group.episodes[0]
        assert [each.advantages[0] for each in group.episodes] == pytest.approx([8 / 3] + [-1 / 3] * 8, abs=1e-4)
        assert injected.replayed and injected.turns[0].trained_prompt is None
        assert trained_prompts(injected) == trained_prompts(group.episodes[1])
        assert injected.messages()[:-1] == group.episodes[1].messages()[:-1]
        assert not any(episode.accuracy for episode in run.rolled_out[0].counted)
        assert len(run.generator.requests) == requests and run.metrics == {"bepa/injected": 1, "bepa/cached": 1}
    assert run.dispatched[-1][1].states["bepa"] == {"seeded": {"t": True}}
    assert run.states["bepa"]["_cache"]["t"].arrays == {}


def test_a_plan_that_brings_no_success_is_tried_once_and_stores_nothing():
    run = bepa(right_if())
    groups = [*run.step(), *run.step()]
    assert len(run.generator.requests) == 4 + 4 + 4 and run.states["bepa"]["_cache"] == {}
    assert not any(episode.advantages.any() for group in groups for episode in group.episodes)


@pytest.mark.parametrize(("refresh", "stored"), [(True, f"Own. {RIGHT}"), (False, RIGHT)])
def test_a_group_with_a_success_is_unchanged_and_may_refresh_the_cache(refresh, stored):
    run = bepa(in_order(WRONG, WRONG, RIGHT, WRONG, f"Own. {RIGHT}"), size=2, refresh=refresh, seed_attempts=1)
    run.step()
    assert run.step() == run.rolled_out
    assert [entry.turns[0].text for entry in run.states["bepa"]["_cache"].values()] == [stored]


def test_a_task_without_a_plan_gains_an_entry_at_its_first_success():
    run = bepa(in_order(WRONG, WRONG, WRONG, RIGHT, WRONG, WRONG), [task()], size=2)
    assert [ids(*run.step()) for _ in range(3)] == [["0", "1"], ["0", "1"], ["injected", "1"]]


@pytest.mark.parametrize(
    ("model", "plan"), [(None, "1. add: {}"), (teacher("Add up."), "Add up."), (teacher(down), "1. add: {}")]
)
def test_the_actions_are_the_plan_unless_a_teacher_condenses_them(model, plan):
    tasks = [task(reference_actions=[{"name": "add"}])]
    assert ids(*bepa(right_if(f"plan:\n{plan}"), tasks, teacher=model).step())[0] == "injected"
    assert model is None or "1. add: {}" in model.asked[0]


def test_a_group_of_one_gets_nothing_and_a_parent_is_not_replaced():
    context = Context(states={"bepa": {"_cache": {"a": group_of("a", [1]).episodes[0]}}})
    alone, forked = group_of("a", [0]), group_of("a", [0, 0, 0])
    forked.episodes[2].parent = Parent("0", 1)
    same, rescued = BepaCache().keep([alone, forked], context)
    assert same is alone and [episode.accuracy for episode in rescued.episodes] == [0, 1, 0]


def test_the_two_parts_must_agree_on_success():
    with pytest.raises(ValueError, match=r"must equal the selector's, 0\.5"):
        BepaSeeds().check(Setup(2, plugins=[BepaCache(success_threshold=0.5)]))
