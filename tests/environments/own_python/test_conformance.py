"""The plugins that tests/conformance leaves to this folder."""

from pathlib import Path

import pytest

from tests.conformance.stand_ins import Commands
from tests.conformance.test_every_plugin import ELSEWHERE, PLUGINS
from tests.environments.helpers import python_with, seeded
from tests.kit.scripted import task
from verl_agentic.conformance import check_plugin, checks_for
from verl_agentic_methods.environments.browser import MiniWob

PARAMETERS = {
    "tool-browser": {"folder": MiniWob().pages(), "width": 160, "height": 210},
    "tool-miniwob": {"task": "click-button"},
    "environment-gem": {"python": python_with("gem"), "game": "game:GuessTheNumber-v0-easy"},
    "environment-textarena": {"game": "GuessTheNumber-v0"},
    "environment-verifiers": {"python": python_with("verifiers"), "taskset": "echoes"},
    "tool-scienceworld": {"game": "boil", "simplifications": "easy"},
}


@pytest.mark.parametrize("key", ELSEWHERE)
def test_it_conforms(key, monkeypatch):
    monkeypatch.chdir(Path(__file__).with_name("project"))
    plugin, others = PLUGINS[key](**PARAMETERS[key]), {}
    if key == "tool-scienceworld":  # Each episode starts Java, and all else is the code of `gym`.
        commands = Commands(texts=["teleport to kitchen", "open cupboard", "look around"])
        others = {"after": [commands], "skip": set(checks_for(plugin)) - {"forks"}}
    if key in ("tool-browser", "tool-miniwob"):
        others = {"tasks": [task(url="miniwob/click-test.html", seed=0)], "skip": set(checks_for(plugin)) - {"forks"}}
    check_plugin(plugin, **{"tasks": [seeded(0)]} | others)
