import pytest

from tests.kit.mocks import ADD, adder
from tests.kit.reading import sampled_prompt, trained_prompts
from tests.kit.scripted import RIGHT, WRONG, right_if, task
from tests.kit.stages import Run, is_grpo
from verl_agentic import Context, InputError
from verl_agentic_methods.guidance._actions import action_lines
from verl_agentic_methods.guidance.actguide import ActGuide, ActGuideLoss


def planned(length, name="t"):
    return task(name, reference_actions=[f"step-{index + 1}." for index in range(length)])


def shown(group):
    (count,) = {episode.labels["guided"] for episode in group.episodes}
    return count


def test_without_a_hard_group_it_is_grpo():
    assert is_grpo(lambda text, rng: RIGHT if rng.random() < 0.8 else WRONG, strategy=ActGuide())


@pytest.mark.parametrize(("length", "needed"), [(1, 1), (7, 1), (7, 4), (7, 7), (31, 1), (31, 18), (31, 31)])
def test_the_search_finds_the_fewest_actions_that_help(length, needed):
    run = Run(right_if(f"step-{needed}."), [planned(length)], size=2, strategy=ActGuide(probe_rollouts=1))
    (group,) = run.step()
    assert shown(group) == needed and [episode.accuracy for episode in group.episodes] == [1, 1]
    assert run.metrics == {
        "actguide/hard_groups": 1,
        "actguide/unguided_accuracy": 0,
        "actguide/guided_accuracy": 1,
        "actguide/actions_shown": needed,
    }


def test_no_training_prompt_has_the_hint_and_only_guided_rows_are_marked():
    tasks = [planned(2), task("easy", "step-1.")]
    hard, easy = Run(right_if("step-1."), tasks, strategy=ActGuide()).step()
    assert all("incomplete:\n1. step-1.<|im_end|>" in sampled_prompt(episode) for episode in hard.episodes)
    assert not any("step" in prompt for episode in hard.episodes for prompt in trained_prompts(episode))
    ActGuideLoss().annotate([hard, easy], Context())
    assert [each.arrays["guided"] for group in (hard, easy) for each in group.episodes] == [1] * 4 + [0] * 4


def test_if_every_probe_fails_all_actions_are_shown_unprobed_and_the_group_is_still_replaced():
    run = Run(right_if(), [planned(3)], strategy=ActGuide())
    (group,) = run.step()
    assert shown(group) == 3 and len(group.episodes) == 4
    assert len(run.generator.requests) == 4 + 2 * 2 + 4
    assert group.generated_tokens == 12 * len(WRONG)


@pytest.mark.parametrize(("offset", "count"), [(1, 3), (9, 4), (-1, 1), (-9, 0)])
def test_the_offset_stays_within_the_actions(offset, count):
    assert shown(*Run(right_if("step-2."), [planned(4)], strategy=ActGuide(k_offset=offset)).step()) == count


def test_a_task_without_actions_is_resampled_as_it_is(caplog):
    run = Run(right_if(), strategy=ActGuide())
    (group,) = run.step()
    assert shown(group) == 0 and len(run.generator.requests) == 8
    assert len({tuple(prompt) for prompt, _ in run.generator.requests}) == 1
    assert "No task of step 1 has `reference_actions`" in caplog.text


def test_validation_is_unguided():
    (group,) = Run(right_if("step-1."), [planned(1)], strategy=ActGuide()).validate()
    assert [episode.accuracy for episode in group.episodes] == [0] * 4


@pytest.mark.parametrize("inner", ["tree_grpo", "aepo"])
def test_a_tree_strategy_grows_the_guided_group(inner):
    def script(text, rng):
        return right_if("step-1.")(text, rng) if "<result>2" in text else ADD

    tasks, strategy = [planned(1), task("easy", "step-1.")], {"name": "actguide", "inner": {"name": inner}}
    hard, _ = Run(script, tasks, size=8, strategy=strategy, tools=[adder()]).step()
    assert shown(hard) == 1 and any(episode.parent for episode in hard.episodes)
    assert all(episode.accuracy == 1 and "step" not in trained_prompts(episode)[0] for episode in hard.episodes)


@pytest.mark.parametrize(
    "actions",
    [
        ['find: {"q": "é"}', "stop: {}"],
        [{"name": "find", "arguments": {"q": "é"}}, {"name": "stop"}],
        [{"type": "function", "function": {"name": "find", "arguments": '{"q": "é"}'}}, "stop: {}"],
        '[{"name": "find", "arguments": {"q": "é"}}, {"name": "stop", "arguments": {}}]',
        'find: {"q": "é"}\n\nstop: {}\n',
    ],
)
def test_the_forms_of_reference_actions(actions):
    assert action_lines(task(extra_info={"steps": actions}), "steps") == ['find: {"q": "é"}', "stop: {}"]


def test_a_text_action_may_start_with_a_bracket():
    assert action_lines(task(steps="[click] Send\n[stop]"), "steps") == ["[click] Send", "[stop]"]


@pytest.mark.parametrize(
    "actions",
    [5, {"name": "a"}, [5], [{"tool": "a"}], [{"name": "a", "args": {"q": 1}}], "['a', 'b']", '[{"name": "a"}, {"na'],
)
def test_malformed_actions_name_their_task(actions):
    with pytest.raises(InputError, match=r"task t: .*`steps` must be"):
        action_lines(task(steps=actions), "steps")


def test_a_click_is_shown_with_its_box():
    assert action_lines(task(steps=[{"name": "tap", "box": [1, 2, 3, 4]}]), "steps") == ["tap: {} within [1, 2, 3, 4]"]
