import numpy as np
import pytest

from tests.kit.episodes import group_of
from tests.kit.mocks import ADD, adder, saying, teacher
from tests.kit.reading import trained_prompts
from tests.kit.scripted import RIGHT, WRONG, right_if, task
from tests.skills.helpers import guided, skills_of, texts_of
from verl_agentic import Context
from verl_agentic.conformance.samples import Samples
from verl_agentic_methods.credit.gigpo import Gigpo
from verl_agentic_methods.skills.slea_credit import SleaCredit
from verl_agentic_methods.skills.slea_rl import SleaLibrary

OPEN = {"embedder": None, "warmup_steps": 0, "min_library_size": 0, "top_k_golden": 1}


def advantages(estimator, groups):
    estimator.assign(groups, Context())
    return np.concatenate([episode.advantages for group in groups for episode in group.episodes])


@pytest.mark.parametrize("mode", ["mean_norm", "mean_std_norm"])
@pytest.mark.parametrize("sample", ["varied", "group_of_one"])
def test_its_credit_is_gigpos(mode, sample):
    groups = getattr(Samples(()), sample)
    expected = advantages(Gigpo(mode=mode, step_weight=0.5), groups())
    credit = SleaCredit(mode=mode, step_advantage_w=0.5, outcome_includes_turns=False)
    assert advantages(credit, groups()) == pytest.approx(expected)


@pytest.mark.parametrize(("included", "credit"), [(True, 0.5), (False, 1)])
def test_an_outcome_that_equals_the_turns_rewards_counts_once_only_if_the_recipe_says_so(included, credit):
    group = group_of("a", [1, 0], turns=(1,))
    group.episodes[0].turns[0].reward = 1
    assert advantages(SleaCredit(outcome_includes_turns=included), [group]) == pytest.approx([credit, -credit])


def test_the_step_term_sums_to_zero_among_like_states_and_is_zero_for_a_lone_one():
    def step_term(**parameters):
        group = group_of("a", [1, 0, 0.5], turns=(1,))
        for episode, state in zip(group.episodes, ["a red mug here", "a red jug here", "a door"], strict=True):
            episode.turns[0].state = state
        return advantages(SleaCredit(**parameters), [group]) - advantages(SleaCredit(step_advantage_w=0), [group])

    assert step_term(enable_similarity=True, similarity_thresh=0.9) == pytest.approx([0.5, -0.5, 0])
    assert step_term(similarity_thresh=0.9) == pytest.approx([0, 0, 0])


def looks_then_answers(text, rng):
    return RIGHT if "<result>a" in text else "<say>x</say>"


@pytest.mark.parametrize(("mode", "second"), [("similarity", "open the door"), ("score", "find the key")])
def test_each_turn_is_shown_the_lessons_for_its_observation(bank_file, mode, second):
    file = bank_file("find the key", "open the door", other=["a door"], mistakes=["no loops"])
    guide = SleaLibrary(skills_file=file, retrieval_mode=mode, **OPEN)
    (group,) = guided(guide, looks_then_answers, [task(text="key")], tools=[saying("a door")]).step()
    episode = group.episodes[0]
    assert episode.labels["lessons"] == [["find the key", "no loops"], [second, "no loops"]]
    prompts = trained_prompts(episode)
    assert len(prompts) == len({"find the key", second})
    assert f"key\n\nWhat has worked:\n1. {second}\n\nWarnings:\n1. no loops<|im_end|>" in prompts[-1]


@pytest.mark.parametrize(("gate", "closed"), [({"warmup_steps": 3}, 2), ({"min_library_size": 2}, 1)])
def test_nothing_is_shown_in_the_warm_up_or_from_a_small_library(bank_file, gate, closed):
    run = guided(SleaLibrary(skills_file=bank_file("Go."), **OPEN | gate), right_if(""))
    found = [run.step()[0].episodes[0].labels["lessons"] for _ in range(3)]
    assert found == [[[]]] * closed + [[["Go."]]] * (3 - closed)


@pytest.mark.parametrize(("mode", "later"), [("clustered", "old"), ("similarity", "learned_0001")])
def test_a_cluster_keeps_the_lessons_of_its_first_lookup(bank_file, mode, later):
    guide = SleaLibrary(skills_file=bank_file("old"), retrieval_mode=mode, teacher=teacher("Heat mugs."), **OPEN)
    run = guided(guide, right_if(""), [task("a", "Heat the mugs."), task("b", "Heat the jugs.")])
    assert [run.step(count=1)[0].episodes[0].labels["lessons"] for _ in range(2)] == [[["old"]], [[later]]]


def test_rules_describe_the_calls_of_successes_and_failures_but_no_answer():
    def script(text, rng):
        if "Easy." in text:
            return RIGHT if "<result>2" in text else ADD
        return [ADD, ADD, "<add>{}</add>", WRONG][text.partition("Go.")[2].count("</result>")]

    run = guided(SleaLibrary(), script, [task("a", "Easy."), task("b")], tools=[adder()])
    run.step()
    lessons = {skill["kind"]: skill["text"] for skill in skills_of(run).values()}
    assert len(skills_of(run)) == len(lessons) == 6 and "answer" not in str(lessons)
    assert lessons["example"] == """For 'Easy.': add {"a": 1, "b": 1}."""
    assert lessons["pattern"] == 'Repeating add {"a": 1, "b": 1} did not help.'


def library_after(guide, *steps):
    state = {}
    for accuracies in steps:
        guide.after_step(state, [group_of("a", accuracies)], Context())
    return [(skill["kind"], skill["stats"]["score"]) for skill in state["skills"].values()]


def different_lessons():
    return teacher(*(letter * 9 for letter in "abcdefghijklmnopqrstuvwxyz"))


def test_a_step_stops_reading_episodes_once_it_has_enough_lessons():
    scores = [score for _, score in library_after(SleaLibrary(teacher=different_lessons()), [1] * 9 + [0.25] * 9)]
    assert scores == [1] * 12 + [0.75] * 6


def test_a_full_level_admits_only_a_better_lesson():
    guide = SleaLibrary(teacher=different_lessons(), golden_capacity=2, warning_capacity=1)
    library = library_after(guide, [0.6, 0.8, 0.25], [0.7, 0.25], [0.5, 0])
    assert [score for kind, score in library if kind == "method"] == [0.8, 0.7]
    assert [score for kind, score in library if kind == "pattern"] == [1] and len(library) == 9


@pytest.mark.parametrize("again", ["Open the DOORS first.", "First open the door."])
def test_a_repeated_lesson_only_raises_the_score(again):
    guide = SleaLibrary(teacher=teacher("Open the door first.", again))
    assert library_after(guide, [0.6], [0.9], [0.7]) == [("principle", 0.9)]


def test_lessons_survive_a_checkpoint_and_validation_adds_none():
    run = guided(SleaLibrary(**OPEN), right_if(""))
    run.step()
    (group,) = run.validate()
    assert texts_of(run) == ["Such tasks can be solved with no tool."]
    assert "no tool." in trained_prompts(group.episodes[0])[0]
