import pytest

from tests.imitation.helpers import EXACT, IMITATING, Training, target, whole
from tests.kit.mocks import down, teacher
from tests.kit.scripted import RIGHT, WRONG
from verl_agentic import Setup
from verl_agentic_methods.basic.react import React
from verl_agentic_methods.imitation.sirius import Sirius
from verl_agentic_methods.roles.workflow import Workflow


class Chain(Workflow):
    name = "chain"

    def roles(self):
        return {"first": "BEGIN", "second": "THINK", "third": "CONCLUDE"}

    def turns_needed(self):
        return 3

    async def play(self, team):
        thought = await team.ask("second", (await team.ask("first")).speech)
        return team.answer_in(await team.ask("third", thought.speech))


def team(text, rng):
    """Only the second role's turn can be mended."""
    if "BEGIN" in text:
        return f"start {rng.random():.3f}"
    if "THINK" in text:
        return "sound" if "as a first attempt" in text else "Sorry, sound" if "count again" in text else "flawed"
    return RIGHT if "sound" in text else WRONG


def mended(critic, **parameters):
    strategy = Sirius(critic=critic, **parameters)
    return Training(team, size=1, agent=Chain(), strategy=strategy, **EXACT, **IMITATING).step()


def test_a_failed_group_gives_rows_only_if_a_repair_succeeds():
    assert len(mended(teacher("count again")).rows) == 3
    assert mended(teacher("count again"), max_repairs=1).rows == []
    assert mended(teacher(down)).rows == []


def test_no_row_holds_the_feedback_or_a_failed_attempt():
    training = mended(teacher("count again"))
    assert not any(text in whole(row) for row in training.rows for text in ("count again", "flawed", "Sorry"))
    assert target(training.rows[1]) == "sound<|im_end|>"
    assert training.metrics["accuracy"] == 0


def test_earlier_turns_stay_and_later_ones_are_sampled_anew():
    wrong, _, repair = mended(teacher("count again")).episodes
    assert repair.labels["mended_turn"] == 1
    assert repair.turns[0].action == wrong.turns[0].action and repair.turns[1].prompt is wrong.turns[1].prompt
    assert (wrong.turns[2].text, repair.turns[2].text) == (WRONG, RIGHT)


def test_feedback_that_gives_the_answer_away_is_discarded():
    critic = teacher("It is 5, so count again")
    assert mended(critic).rows == [] and "The right answer: 5" in critic.asked[0]
    assert mended(teacher("In line 15, count again")).rows


def test_it_needs_a_workflow_with_a_turn_to_spare():
    with pytest.raises(ValueError, match="not the agent 'react'"):
        Sirius().check(Setup(plugins=[React()]))
    with pytest.raises(ValueError, match="must be above 3"):
        Sirius().check(Setup(max_turns=3, plugins=[Chain()]))
