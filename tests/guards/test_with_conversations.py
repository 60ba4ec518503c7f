"""A guard, a probe and a dream on an environment that brings its own tools."""

import json

import pytest

from tests.conversations.helpers import HOTEL, converse, row, tag
from tests.conversations.test_tau2 import CANCEL, FIRST, play
from tests.kit.mocks import teacher
from tests.kit.reading import texts
from verl_agentic import InputError
from verl_agentic_methods.conversations.tau2 import Tau2, Tau2Reward
from verl_agentic_methods.guards.policy_guard import PolicyGuard
from verl_agentic_methods.verifiers.prore import ProRe
from verl_agentic_methods.world_models.dream_env import DreamEnv


def test_a_blocked_write_is_not_in_the_database_that_is_graded():
    model = teacher(lambda request: f"Verdict: {'block' if 'add_breakfast {' in request else 'pass'}")
    turns = [tag("add_breakfast", booking=FIRST), CANCEL, "Done."]
    episode = play(turns, guards=[PolicyGuard(model=model, mutating=["cancel", "add_breakfast"])])
    assert (episode.accuracy, play(turns).accuracy) == (1, 0) and "Make no exceptions" in model.asked[0]
    with pytest.raises(InputError, match="Did you mean 'add_breakfast'"):
        play(turns, guards=[PolicyGuard(model=model, mutating=["add_brekfast"])])


def test_a_dreamt_write_leaves_the_database_alone():
    episode = play(
        [CANCEL, "Done."], environment=DreamEnv(model=teacher("Prediction: gone"), inner=Tau2(**HOTEL), judges=False)
    )
    assert (texts(episode), episode.accuracy) == (["gone"], 0)


def test_a_probe_sees_the_database_and_cannot_change_it():
    calls = [{"name": name, "arguments": {"booking": FIRST}} for name in ("get_booking", "cancel")]
    probing = ProRe(model=teacher("No"), evaluator=teacher(*map(json.dumps, calls)), max_probe_turns=2)
    keys = {"rewards": [probing, Tau2Reward()]}
    episode = converse(["Done."], row(task=FIRST), Tau2(**HOTEL), **keys)
    assert "cancelled" in episode.labels["probe"].lower().partition("call: cancel")[2] and episode.reward == 0
