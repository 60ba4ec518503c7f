import re

import pytest

from tests.imitation.helpers import IMITATING, Training, target, whole
from tests.kit.mocks import Scoring, teacher
from verl_agentic_methods.imitation.worst_state import WorstState

SCORE = Scoring(function=lambda episode: float((episode.answer or "0").split()[0]))
KEYS = IMITATING | {"selectors": [{"name": "filtered_bc", "threshold": -1}]}


def revised(drafts, revisions, rewards=(SCORE,), **parameters):
    """A draft or a revision is its own score, or None for one without an answer."""
    first, later = iter(drafts), iter(revisions * 3)

    def script(text, rng):
        score = next(later if "Your draft" in text else first)
        return "Hm." if score is None else f"<answer>{score}</answer>"

    strategy = WorstState(revisions=len(revisions), **parameters)
    return Training(script, size=len(drafts), strategy=strategy, rewards=list(rewards), **KEYS).step()


@pytest.mark.parametrize(
    ("drafts", "selected"),
    [([0.2, 0.25, 0.9, 1], "0"), ([0.9, 0.2, 0.5, 1], "12"), ([None, None, 0.5, 1], "02"), ([1, 1], "")],
)
def test_which_drafts_are_revised(drafts, selected):
    assert "".join(each.labels.get("revision_of", "") for each in revised(drafts, [0]).episodes) == selected


def test_the_best_revision_is_trained_if_it_improves_though_it_does_not_solve_the_task():
    assert list(map(target, revised([0.2, 1], [0.4, 0.6]).rows)) == ["<answer>0.6</answer>"]
    assert revised([0.2, 1], [0.2, 0.205]).rows == []


def test_a_revision_that_makes_a_draft_run_is_trained():
    assert list(map(target, revised([None], [None, 0]).rows)) == ["<answer>0</answer>"]


def test_no_part_of_the_score_may_fall():
    tidy = Scoring(function=lambda episode: float("untidy" not in episode.answer))
    assert list(map(target, revised([0.2], ["0.9 untidy", 0.3], [SCORE, tidy]).rows)) == ["<answer>0.3</answer>"]


def test_a_revision_sees_one_draft_and_its_feedback():
    (row,) = revised([0.25, 0.2, 0.9], [0.6]).rows
    assert re.findall(r"0\.\d+", whole(row)) == ["0.2", "0.2", "0.6"]


def test_a_teacher_can_write_the_revisions():
    training = revised([0.2], [0], teacher=teacher("<answer>0.7</answer>"))
    assert list(map(target, training.rows)) == ["<answer>0.7</answer>"] and len(training.generator.requests) == 1
