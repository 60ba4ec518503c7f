import re
from pathlib import Path

import pytest

from tests.environments.helpers import opening, python_with, replies, results, seeded
from tests.kit.scripted import grow_groups, in_order, play
from tests.tools.helpers import ForkAfterOneTurn
from verl_agentic import Setup
from verl_agentic_methods.environments.verifiers import Verifiers

RUNS_IT = {"taskset": {"task": {"rewards": {"runs_it": {"fn": "sums:runs_it"}}}}}


@pytest.fixture(autouse=True)
def in_the_project(monkeypatch, tmp_path):
    monkeypatch.chdir(project := Path(__file__).with_name("project"))
    monkeypatch.setenv("PYTHONPATH", str(project))  # A tool server is another program.
    monkeypatch.setenv("HOME", str(tmp_path))


def environment(taskset, **parameters):
    return Verifiers(python=python_with("verifiers"), taskset=taskset, **parameters)


def test_a_taskset_gives_the_prompt_and_the_reward():
    groups = grow_groups(lambda *_: "4", [seeded(0), seeded(1)], environment=environment("sums"))
    wrong, right = (group.episodes[0] for group in groups)
    assert (wrong.accuracy, right.accuracy) == (0, 1) and opening(right) == "What is 2 + 2?"
    assert right.turns[0].context[0]["content"].endswith("Be brief.")


def test_its_tools_have_state_which_a_fork_has_too_and_its_stop_ends_the_episode():
    script = in_order("<add>1</add>", "<add>2", "<add>3</add>", "4", "<add>9</add>")
    sums = environment("sums", config={"taskset": {"task": {"tools": {}}}})
    (group,) = grow_groups(script, [seeded(1)], environment=sums, strategy=ForkAfterOneTurn())
    root, fork = group.episodes
    assert "<add>number</add>: Adds to the tally." in root.turns[0].context[0]["content"]
    assert results(root)[::2] == ["The tally is 1.", "The tally is 4."] and root.turns[1].results[0].status == "invalid"
    assert (root.accuracy, fork.accuracy, len(fork.turns)) == (1.5, 0.5, 2)


def test_an_environment_that_plays_the_user_is_alike_in_a_group_and_a_fork():
    def echoes(text, rng):
        return re.findall(r"Say (\d+)", text)[-1] if text.count("Say") < 3 else "No."

    keys = {"tasks": [seeded(5)], "environment": environment("echoes")}
    (group,), (forked,) = grow_groups(echoes, size=2, **keys), grow_groups(echoes, strategy=ForkAfterOneTurn(), **keys)
    episodes = group.episodes + forked.episodes
    assert [episode.accuracy for episode in episodes] == [pytest.approx(2 / 3)] * 4
    assert len({(opening(episode), *replies(episode)) for episode in episodes}) == 1


def test_a_task_runs_commands_in_the_runtime_that_the_recipe_names():
    sums = environment("sums", config=RUNS_IT, runtime={"type": "subprocess"})
    assert play(in_order("2"), tasks=[seeded(0)], environment=sums).accuracy == 2


@pytest.mark.parametrize(
    ("config", "seed", "words"),
    [
        ({"taskset": {"task": {"judges": [{"id": "reference"}]}}}, 0, "would send episodes to https://api.pinference"),
        ({"id": "user-sim"}, 0, "takes one seat"),
        ({"agent": {"harness": {"id": "codex"}}}, 0, "has the harness 'codex'"),
        (RUNS_IT, 0, "Choose a `runtime`"),
        ({}, 3, "no task at position 3: it has 3"),
    ],
)
def test_what_would_reach_a_cloud_or_cannot_be_played_is_refused(config, seed, words):
    with pytest.raises(ValueError, match=words):
        environment("sums", config=config).check(Setup(tasks=[seeded(0), seeded(seed)]))
