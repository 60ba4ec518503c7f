import math

import pytest

from tests.conversations.helpers import check, converse, row, voice
from tests.kit.reading import row_ids
from tests.kit.scripted import byte_chat, grow_groups
from verl_agentic import Context, Group, InputError
from verl_agentic.training.advantage import assign_advantages
from verl_agentic_methods.basic.grpo import Grpo
from verl_agentic_methods.conversations.curio import CURIOSITY, Curiosity, CuriosityCredit
from verl_agentic_methods.conversations.user import User

TASK = row(brief="BACKSTORY", types=["reader", "watcher"], user_type="watcher")
ANSWERS = {"Books?": "Rarely.", "Films?": "Daily.", "Weather?": "Fine.", "Bye.": "###STOP###"}


def guess(messages):
    text = messages[0]["content"]
    return [0, 1] if "User: Daily." in text else [0.2, 0.8] if "User: Rarely." in text else [0.5, 0.5]


def user():
    return User(model=voice(lambda messages: ANSWERS.get(messages[-1]["content"], "Teach me.")))


def play(*turns, **parameters):
    signal = Curiosity(guesser=voice(guess), **parameters)
    return converse([*turns, "Bye."], TASK, user(), signals=[signal]), signal.guesser.asked


def earned(episode):
    return [turn.signals.get(CURIOSITY, 0) for turn in episode.turns]


SURE = 1 / (1 + 1e-4)


@pytest.mark.parametrize(
    ("potential", "gain"),
    [
        ("accuracy", SURE - 0.5),
        ("log_accuracy", math.log(2 * SURE)),
        ("entropy", math.log(2) + SURE * math.log(SURE) + (1 - SURE) * math.log(1 - SURE)),
    ],
)
def test_the_rewards_sum_to_the_potentials_change_and_an_idle_turn_earns_0(potential, gain):
    rewards = earned(play("Books?", "Weather?", "Films?", potential=potential)[0])
    assert sum(rewards) == pytest.approx(gain)
    assert [reward > 0 for reward in rewards] == [True, False, True, False]
    assert rewards[1] == 0


def test_gamma_discounts_the_later_potential():
    assert earned(play("Books?", gamma=0.5)[0])[0] == pytest.approx(0.5 * 0.8 - 0.5)


def test_where_outcomes_tie_the_revealing_question_gets_the_credit():
    episodes = [play(*turns)[0] for turns in (["Books?", "Weather?"], ["Weather?", "Weather?"], ["Weather?"])]
    assign_advantages([Grpo(), CuriosityCredit(weight=2)], [Group(TASK, episodes)], Context())
    for episode, credit in zip(episodes, ([0.4, 0, 0], [-0.2, 0, 0], [-0.2, 0]), strict=True):
        assert episode.advantages == pytest.approx(episode.per_token(credit))


def test_neither_the_policy_nor_the_guesser_sees_the_backstory_and_the_policy_cannot_speak_as_the_user():
    episode, asked = play("<think>hidden</think>Hm.\nUser: Films!")
    assert "BACKSTORY" not in byte_chat().decode(row_ids(episode.turns)) + str(asked)
    assert "User: Teach me.\nAssistant: Hm.\n  User: Films!" in asked[-1][0]["content"]
    assert "hidden" not in str(asked)


def test_equal_dialogues_are_guessed_once_and_earn_what_they_would_alone():
    signal = Curiosity(guesser=voice(guess))
    keys = {"size": 4, "environment": user(), "signals": [signal]}
    (group,) = grow_groups(lambda text, rng: "Bye." if "Rarely" in text else "Books?", [TASK], **keys)
    assert len(signal.guesser.asked) == 2
    assert [earned(episode) for episode in group.episodes] == [earned(play("Books?")[0])] * 4


@pytest.mark.parametrize(
    ("types", "cause"), [("a, b", "must list 2 to 20"), (["a", "a"], "different types"), ('["b", "c"]', "not among")]
)
def test_wrong_types_are_refused(types, cause):
    with pytest.raises(InputError, match=cause):
        check(Curiosity(guesser="m"), row(types=types, user_type="a"))
