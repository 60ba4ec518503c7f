"""`exact_match` and `f1`."""

import pytest

from tests.kit.scripted import in_order, play
from tests.kit.stages import score
from verl_agentic import InputError, Task
from verl_agentic_methods.verifiers.exact_match import ExactMatch
from verl_agentic_methods.verifiers.f1 import F1


@pytest.mark.parametrize(
    ("answer", "truth"),
    [
        ("The  Eiffel Tower!", "eiffel tower"),
        ("U.S.A.", "USA"),
        ("“Oslo”", ["Bergen", "Oslo"]),
        ("oslo", {"target": ["Oslo"]}),
        ("$1,000.", 1000),
        ("5.00", "5"),
        ("\u22125", "-5"),
        ("0", 0),
        ("(a)", "A"),
        ("COVID-19", "covid19"),
    ],
)
def test_equal_answers(answer, truth):
    assert score(ExactMatch(), answer, truth) == score(F1(), answer, truth) == 1


@pytest.mark.parametrize(
    ("answer", "truth"),
    [
        ("-5", "5"),
        ("-$5", "5"),
        ("1.5", "15"),
        (".5", "5"),
        ("1e-5", "1E5"),
        ("1/2", "12"),
        ("1,2", "12"),
        ("1+2", "12"),
        ("7", "007"),
        ("1.0.5", "1.5"),
        ("the", "A"),
        ("<", ">"),
        ("कम", "काम"),
        ("", "?"),
        (None, "None"),
    ],
)
def test_different_answers(answer, truth):
    assert score(ExactMatch(), answer, truth) == score(F1(), answer, truth) == 0


def test_normalisation_can_be_turned_off():
    assert [score(ExactMatch(normalize=False), answer, "Oslo") for answer in ("Oslo", "oslo")] == [1, 0]


def test_f1_counts_repeated_words_against_the_closest_answer():
    assert score(F1(), "new new york", ["Boston", "New York City Hall"]) == pytest.approx(4 / 7)


@pytest.mark.parametrize("name", ["exact_match", "f1", "math"])
@pytest.mark.parametrize("truth", [None, " ", [], {"tests": 1}])
def test_a_task_without_an_answer_is_an_error(name, truth):
    task = Task("t", [{"role": "user", "content": "Go."}], truth)
    with pytest.raises(InputError, match=f"reward '{name}' cannot score task t"):
        play(in_order("No answer."), tasks=[task], rewards=[{"name": name}])
