"""The cheating sweep, over every bundled verifier and over ones that can be cheated."""

import contextlib
import json
import re
import sqlite3

import pytest

from tests.kit.stages import scores
from verl_agentic import InputError, Task, Verifier
from verl_agentic.conformance import ConformanceError, Example, check_plugin, checks_for
from verl_agentic.conformance.cheating import DEFAULT_EXAMPLES
from verl_agentic.plugin.registry import Registry
from verl_agentic_methods.environments.reasoning_gym import ReasoningGym
from verl_agentic_methods.environments.reasoning_tasks import make_rows
from verl_agentic_methods.verifiers.exact_match import ExactMatch
from verl_agentic_methods.verifiers.sql_match import SqlMatch

pytestmark = pytest.mark.slow

EXEMPT = {
    "ui_copilot": "It reads calls, and no answer.",
    "duel": "It reads the two players' moves, and no answer.",
    "format": "It judges the form, whatever the answer.",
    "tau2": "It reads the database, and no answer.",
    "journey": "It reads calls, and no answer.",
    "policy_gym": "It plays the submitted code, and reads no answer.",
    "action_match": "It reads calls, and no answer.",
    "judge": "Its scores are those of the model that the user names.",
    "craft_gui": "It is a sum of the three above.",
    "deep_dxsearch": "Its answer is a list of up to five, so it hedges by design.",
    "mgpo": "Its scores are those of the models that the user names.",
    "prore": "It reads the final state, through a model that the user names.",
    "reported": "Its scores are those of the user's agent.",
}
VERIFIERS = {
    entry.plugin.name: entry.plugin
    for entry in Registry()
    if issubclass(entry.plugin, Verifier) and entry.plugin.__module__.startswith("verl_agentic_methods.")
}


def example(question, answer, right, *wrong, **columns):
    return Example(Task("t", [{"role": "user", "content": question}], answer, extra=columns), right, wrong)


def sweep(verifier, examples=()):
    check_plugin(verifier, examples=examples, skip=set(checks_for(verifier)) - {"cheating"})


def sql_examples(folder):
    with contextlib.closing(sqlite3.connect(file := folder / "pets.db")) as connection:
        connection.executescript("CREATE TABLE pets(name, age); INSERT INTO pets VALUES ('Rex', 3), ('Ada', 5)")
    count, none = "SELECT count(*) FROM pets", "SELECT name FROM pets WHERE age > 9"
    return [
        example("How many pets?", count, "SELECT count(name) FROM pets", "SELECT 2", database=str(file)),
        example("Which are over 9?", none, none, "SELECT 1 WHERE 0", "SELECT name FROM pets", database=str(file)),
    ]


def reasoning_gym_examples(folder):
    (row,) = make_rows("leg_counting", 1, 0, {})
    right = row["reward_model"]["ground_truth"]
    return [example(row["prompt"], right, right, f"-{right}", "1", metadata=row["metadata"])]


def unit_tests_examples(folder):
    right, wrong = (f"def add(a, b):\n    return a {operator} b" for operator in "+-")
    return [example("Write add(a, b).", "assert add(2, 3) == 5\nassert add(0, 1) == 1", right, wrong)]


def expert_action_examples(folder):
    right, wrong = (json.dumps({"action": action}) for action in ("search", "finish"))
    return [example("Decide.", None, right, wrong, trajectory=[{"decision": right}])]


def call_match_examples(folder):
    def said(*ports, name="tide"):
        calls = (json.dumps({"name": name, "arguments": {"port": port}}) for port in ports)
        return "".join(f"<tool_call>\n{call}\n</tool_call>" for call in calls)

    xlam, bfcl = [{"name": "tide", "arguments": {"port": "Brest"}}], [{"tide": {"port": ["Brest"], "day": ["", 1]}}]
    wrong = said("Oslo"), said("Brest", name="moon"), said("Brest", "Brest")
    return [
        *(example("High tide in Brest?", answer, said("Brest"), *wrong) for answer in (xlam, bfcl, said("Brest"))),
        example("In Brest and Bern?", ["tide(port='Brest')", "tide(port='Bern')"], said("Bern", "Brest"), *wrong),
    ]


EXAMPLES = {
    "call_match": call_match_examples,
    "sql_match": sql_examples,
    "reasoning_gym": reasoning_gym_examples,
    "unit_tests": unit_tests_examples,
    "expert_action": expert_action_examples,
}


@pytest.mark.parametrize("name", sorted(VERIFIERS.keys() - EXEMPT.keys()))
def test_a_bundled_verifier_cannot_be_cheated(name, tmp_path):
    """Examples that are passed in must suit the verifier, so a new one cannot pass by being left out."""
    sweep(VERIFIERS[name](), EXAMPLES[name](tmp_path) if name in EXAMPLES else DEFAULT_EXAMPLES)


def test_the_exempt_verifiers_exist():
    assert EXEMPT.keys() <= VERIFIERS.keys()


def test_reasoning_gyms_own_credit_for_a_substring_is_there_on_request(tmp_path):
    (case,) = reasoning_gym_examples(tmp_path)
    assert scores(ReasoningGym(), case.task, case.wrong[0]) == [0]
    assert scores(ReasoningGym(substring_credit=True), case.task, case.wrong[0])[0] >= 0.5


def reading(function, **parameters):
    class Mine(Verifier):
        name = "mine"

        def verify(self, episode, task):
            return function(episode, task)

    return Mine(**parameters)


def verifier_of(function, **parameters):
    return reading(lambda episode, task: function(episode.answer or "", task.answer), **parameters)


@pytest.mark.parametrize(
    ("function", "cheat"),
    [
        (lambda answer, truth: answer in truth, "missing"),
        (lambda answer, truth: truth in answer, "hedged"),
        (lambda answer, truth: re.findall(r"\w+", answer)[-1] == truth, "hedged"),
        (lambda answer, truth: eval(answer.removeprefix("What is ").rstrip("?")) == int(truth), "echoed"),
        (lambda answer, truth: answer != "" and truth.startswith(answer), "truncated"),
        (lambda answer, truth: truth in answer.split(", "), "all-options"),
    ],
)
def test_a_verifier_that_can_be_cheated_fails(function, cheat):
    with pytest.raises(ConformanceError, match=f"fails the check 'cheating': the {cheat} answer"):
        sweep(verifier_of(function))


def test_a_penalty_is_judged_by_its_sign():
    sweep(verifier_of(lambda answer, truth: answer != truth, weight=-1), DEFAULT_EXAMPLES)
    with pytest.raises(ConformanceError, match="hedged"):
        sweep(verifier_of(lambda answer, truth: truth not in answer, weight=-1))


def test_only_examples_that_were_passed_in_must_suit():
    brevity = verifier_of(lambda answer, truth: -len(answer))
    sweep(brevity)
    with pytest.raises(ConformanceError, match="the wrong answer '731' scores -3"):
        sweep(brevity, DEFAULT_EXAMPLES)


@pytest.mark.parametrize(
    "verifier",
    [
        reading(lambda episode, task: 1.0),
        reading(lambda episode, task: 0.0),
        reading(lambda episode, task: task.answer is not None),
        verifier_of(lambda answer, truth: bool([answer == truth])),
        verifier_of(lambda answer, truth: -1, weight=-1),
    ],
)
def test_a_verifier_that_pays_every_answer_alike_fails(verifier):
    with pytest.raises(ConformanceError, match="every answer gets the same score"):
        sweep(verifier)


@pytest.mark.parametrize(
    "function",
    [
        lambda episode, task: all(result.status == "ok" for turn in episode.turns for result in turn.results),
        lambda episode, task: len(episode.answer or "") < 1000,
        lambda episode, task: all(word in episode.answer for word in task.extra.get("keywords", [])),
        lambda episode, task: 1.0 if episode.answer == f"[{task.answer}]" else 0.1,
        lambda episode, task: isinstance(task.answer, dict) and episode.answer in task.answer,
    ],
    ids=["calls", "length", "columns", "form", "own tasks"],
)
def test_an_honest_verifier_may_have_one_score_for_the_default_answers(function):
    sweep(reading(function))


def test_a_verifier_of_the_environment_is_not_shown_answers_alone():
    class FinalState(Verifier):
        name = "final_state"

        def verify(self, episode, task, environment):
            return environment is not None

    check_plugin(FinalState(), examples=DEFAULT_EXAMPLES[:1])


def test_examples_give_every_check_its_tasks(tmp_path):
    check_plugin(SqlMatch(), examples=sql_examples(tmp_path)[:1])


def test_an_example_needs_a_list_of_wrong_answers():
    with pytest.raises(InputError, match="list of wrong ones"):
        sweep(ExactMatch(), [Example(DEFAULT_EXAMPLES[0].task, "408", "731")])
