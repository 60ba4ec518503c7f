"""The methods whose papers train several models, and what they make of a verifier's crash."""

from collections import Counter

import numpy as np
import pytest
from pytest import approx

from tests.kit.mocks import Scoring, saying
from tests.kit.scripted import RIGHT, WRONG, ScriptedGenerator, byte_chat, in_order
from tests.roles.helpers import EXACT, by_turn, credited
from verl_agentic import Setup
from verl_agentic.rollout.generator import Generators
from verl_agentic_methods.roles.magrpo_rollouts import JointTeam
from verl_agentic_methods.trees.mars2 import Mars2


class Cast(Generators):
    chat = property(lambda self: byte_chat())


def cast(policy, **by_role):
    def generator(said):
        return ScriptedGenerator(said if callable(said) else lambda *_: said)

    return Cast(generator(policy), {role: generator(said) for role, said in by_role.items()})


def test_mars2_gives_more_solutions_to_the_model_that_does_better():
    strategy = {"name": "mars2", "agents": ["policy", "second"]}
    group = credited(cast(WRONG, second=RIGHT), 24, strategy=strategy, advantage={"name": "mars2"}, rewards=EXACT)
    last = Counter((episode.turns[-1].role, episode.turns[-1].text) for episode in group.episodes)
    assert last.keys() <= {("policy", WRONG), ("second", RIGHT)} and last["second", RIGHT] > 18
    with pytest.raises(ValueError, match="has roles of its own"):
        Mars2(agents=["policy", "second"]).check(Setup(8, max_turns=4, plugins=[JointTeam()]))


def test_comas_draws_each_speaker_and_standardises_each_ones_turns_apart():
    def says(name):
        return lambda text, rng: f"{name} <score>{rng.randint(1, 3)}</score>"

    keys = {"shapers": [{"name": "comas"}], "advantage": {"name": "comas"}, "rewards": EXACT, "max_turns": 24}
    agent = {"name": "comas", "agents": ["policy", "b"]}
    (episode,) = credited(cast(says("p"), b=says("b")), agent=agent, **keys).episodes
    assert all(turn.text[0] == turn.role[0] for turn in episode.turns)
    assert all({turn.role for turn in episode.turns[part::3]} == {"policy", "b"} for part in range(3))
    for role in ("policy", "b"):
        own = episode.advantages[episode.per_token([turn.role == role for turn in episode.turns]) > 0]
        assert (own.mean(), own.std(ddof=1)) == approx((0, 1), abs=1e-6)


def score(episode):
    return float(episode.answer)


def answers(*values):
    return in_order(*(f"<answer>{value}</answer>" for value in values))


def test_a_joint_action_that_crashes_the_verifier_is_no_better_than_a_wrong_one():
    method = {key: {"name": "magrpo"} for key in ("strategy", "advantage")}
    agent = {"name": "magrpo", "roles": {"only": ""}, "num_turns": 1}
    group = credited(answers(1, -1, "x"), 3, agent=agent, rewards=[Scoring(function=score)], **method)
    assert np.concatenate([by_turn(episode) for episode in group.episodes]) == approx([4 / 3, -2 / 3, -2 / 3])


def test_nor_is_an_answer_in_a_workflow():
    said = answers("x", "query", "summary", "notes", -1)
    agent = {"name": "unitymas_o", "workflow": "search", "max_turns": 1}
    keys = {"tools": [saying("found")], "rewards": [Scoring(function=score)], "max_turns": 13}
    (episode,) = credited(said, agent=agent, shapers=[{"name": "unitymas_o", "allocator": "search"}], **keys).episodes
    assert episode.turns[0].reward == episode.turns[-1].reward == -1
