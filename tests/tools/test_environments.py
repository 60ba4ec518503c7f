import json
import sys

import pytest

from tests.kit.scripted import grow_groups, in_order, play
from tests.kit.stages import scores
from tests.tools.helpers import ForkAfterOneTurn, tagged, task_with
from verl_agentic import Setup, StopReason
from verl_agentic.data import read_tasks
from verl_agentic_methods.environments.gym import Gym
from verl_agentic_methods.environments.reasoning_gym import ReasoningGym
from verl_agentic_methods.environments.reasoning_tasks import make_rows
from verl_agentic_methods.environments.scienceworld import ScienceWorld
from verl_agentic_methods.environments.textworld import TextWorld

CORRIDOR = """
from pathlib import Path

class Corridor:
    def __init__(self, task, prize):
        self.goal, self.prize = task.answer, prize

    def reset(self, seed):
        self.place = 0
        return f"Seed {seed}.", {"state": 0}

    def step(self, action):
        self.place += {"on": 1, "back": -1}[action]
        won = self.place == self.goal
        return f"At {self.place}.", self.prize * won, won, False, {"state": self.place}

    def close(self):
        with Path(__file__).with_name("closed").open("a") as log:
            log.write("x")
"""


@pytest.fixture
def corridor(tmp_path):
    (file := tmp_path / "corridor.py").write_text(CORRIDOR)
    return Gym(path=str(file), factory="Corridor", kwargs={"prize": 2})


def test_gems_suffix_is_shown_after_each_observation_and_no_other_info_is(tmp_path):
    (file := tmp_path / "gem.py").write_text(CORRIDOR.replace('{"state"', '{"suffix": "Go on.", "key": "x", "state"'))
    gem = Gym(path=str(file), factory="Corridor", kwargs={"prize": 2})
    (turn,) = play(tagged("act", "on"), tools=[gem], tasks=[task_with(1, seed=7)]).turns
    assert turn.context[-1]["content"].endswith("Seed 7.\nGo on.") and turn.results[0].text == "At 1.\nGo on."


def test_an_environment_opens_rewards_and_ends_the_episode(corridor, tmp_path):
    episode = play(tagged("act", "on", "back", "on", "on"), tools=[corridor], tasks=[task_with(2, seed=7)])
    assert episode.turns[0].context[-1]["content"].endswith("Seed 7.")
    assert episode.stop is StopReason.ENVIRONMENT and [turn.reward for turn in episode.turns] == [0, 0, 0, 2]
    states = [turn.state for turn in episode.turns]
    assert states[0] == states[2] != states[1] == states[3]
    assert (tmp_path / "closed").read_text() == "x"


def test_a_final_reward_is_the_sum_of_the_dense_ones(tmp_path):
    (file := tmp_path / "paying.py").write_text(CORRIDOR.replace("self.prize * won", "self.place"))
    tools = [Gym(path=str(file), factory="Corridor", kwargs={"prize": 0}, reward=kind) for kind in ("dense", "final")]
    episodes = [play(tagged("act", "on", "on"), tools=[tool], tasks=[task_with(2)]) for tool in tools]
    assert [[turn.reward for turn in episode.turns] for episode in episodes] == [[1, 2], [0, 3]]


def test_a_fork_replays_the_environment(corridor):
    script = in_order("<act>on</act>", "<act>on</act>", "<act>back</act>", "I give up")
    (group,) = grow_groups(script, tools=[corridor], tasks=[task_with(2)], strategy=ForkAfterOneTurn())
    assert [episode.turns[1].results[0].text for episode in group.episodes] == ["At 2.", "At 0."]


def test_an_action_that_makes_the_environment_raise_is_an_observation(corridor):
    episode = play(tagged("act", "sideways"), tools=[corridor])
    assert episode.trained and episode.turns[0].results[0].status == "error"


def test_an_action_that_hangs_is_an_observation_and_the_next_ends_the_episode(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import time\nclass Slow:\n    def reset(self, seed): return 'Go.', {}\n    def step(self, _): time.sleep(5)"
    )
    episode = play(tagged("act", "a", "b"), tools=[Gym(path=str(tmp_path / "slow.py"), factory="Slow", timeout=0.05)])
    assert [turn.results[0].status for turn in episode.turns] == ["timeout", "error"]
    assert (episode.stop, episode.trained) == (StopReason.ENVIRONMENT, True)


def test_a_registered_environment_takes_numbered_actions():
    (lake := Gym(id="FrozenLake-v1", kwargs={"is_slippery": False})).check(Setup())
    episode = play(tagged("act", "left", *"112122"), tools=[lake])
    assert episode.turns[0].results[0].text == "Error: the action must be one of: 0, 1, 2, 3."
    assert episode.stop is StopReason.ENVIRONMENT and episode.total_reward == 1
    with pytest.raises(ValueError, match="FrozenLak"):
        Gym(id="FrozenLak-v1").check(Setup())


@pytest.mark.parametrize(
    ("plugin", "module", "extra"),
    [
        (Gym(id="a"), "gymnasium", "gym"),
        (ScienceWorld(), "scienceworld", "scienceworld"),
        (TextWorld(), "textworld", "textworld"),
        (ReasoningGym(), "reasoning_gym", "reasoning-gym"),
    ],
)
def test_a_missing_package_names_its_extra(plugin, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ValueError, match=rf'pip install "verl-agentic\[{extra}\]"'):
        plugin.check(Setup())


@pytest.mark.slow
def test_a_generated_textworld_game_is_won_and_forked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tool = TextWorld(generate="custom --world-size 2 --nb-objects 4 --quest-length 2", games_dir="games")
    meddling = ["save", "look. save", "look then save", "look\nsave", "", "é" * 200]
    episode = play(tagged("act", *meddling, "look"), tools=[tool], tasks=[task_with(seed=1)])
    assert episode.stop is StopReason.ANSWER, episode.labels
    assert [path.name for path in tmp_path.iterdir()] == ["games"]
    assert episode.turns[0].results[0].status == "invalid" and len({turn.state for turn in episode.turns}) == 1

    (game,) = tmp_path.glob("games/*.z8")
    first, second = json.loads(game.with_suffix(".json").read_text())["metadata"]["walkthrough"]
    script = in_order(*(f"<act>{command}</act>" for command in [first, second, "look", second]))
    (group,) = grow_groups(script, tools=[tool], tasks=[task_with(game=str(game))], strategy=ForkAfterOneTurn())
    root, fork = group.episodes
    assert first in root.turns[0].context[-1]["content"].partition("Commands:")[2]
    assert root.stop is fork.stop is StopReason.ENVIRONMENT and root.accuracy == fork.accuracy == 1
    assert root.turns[0].state != root.turns[1].state == fork.turns[2].state
    listed = root.turns[0].context[-1]["content"].partition("Commands: ")[2].split(", ")
    asked = iter(listed)
    script = lambda text, rng: f"<act>{next(asked)}</act>"  # noqa: E731
    (group,) = grow_groups(script, tools=[tool], tasks=[task_with(game=str(game))], size=len(listed), max_turns=1)
    assert [episode.turns[0].results[0].status for episode in group.episodes] == ["ok"] * len(listed)
    bare = play(tagged("act", "look"), tools=[TextWorld(show_commands=False)], tasks=[task_with(game=str(game))])
    assert "Commands:" not in bare.turns[0].context[-1]["content"] + bare.turns[0].results[0].text


@pytest.mark.slow
def test_reasoning_gym_scores_in_the_sandbox(tmp_path):
    (row,) = make_rows("countdown", 1, 0, {"min_numbers": 3, "max_numbers": 3})
    (file := tmp_path / "tasks.jsonl").write_text(json.dumps(row))
    (task,) = read_tasks(file)
    writes = f"open({str(tmp_path / 'written')!r}, 'w')"
    answers = [task.answer, f"-(-({task.answer}))", "1", writes, None, "9**9**9**9"]
    right, reworded, *wrong = scores(ReasoningGym(time_limit=1), task, *answers)
    assert right == reworded == 1 and max(wrong) < 0.1
    assert list(tmp_path.iterdir()) == [file]
