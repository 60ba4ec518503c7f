import asyncio
import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

from tests.environments.helpers import opening, python_with, results, seeded
from tests.kit.scripted import ScriptedGenerator, grow_groups, in_order, play
from tests.tools.helpers import ForkAfterOneTurn, tagged, task_with
from verl_agentic import Setup, StopReason
from verl_agentic_methods.environments.openenv import OpenEnv

PYTHON = python_with("openenv")
PROJECT = Path(__file__).with_name("project")


@pytest.fixture(autouse=True)
def in_the_project(monkeypatch):
    monkeypatch.chdir(PROJECT)


@pytest.fixture(scope="module")
def url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [PYTHON, "-m", "uvicorn", "dice_env:app", "--fd", str(listener.fileno()), "--log-level", "error"]
        command += ["--ws-ping-interval", "1", "--ws-ping-timeout", "2"]
        variables = os.environ | {"GRADIO_ANALYTICS_ENABLED": "False", "FASTMCP_CHECK_FOR_UPDATES": "off"}
        with subprocess.Popen(command, cwd=PROJECT, env=variables, pass_fds=[listener.fileno()]) as server:
            port = listener.getsockname()[1]
            listener.close()  # So a server that dies refuses connections.
            yield f"http://127.0.0.1:{port}"
            server.kill()


def throws(text, rng):
    return "<act>1</act>"


def test_an_app_that_uses_the_global_generator_is_alike_in_a_group_larger_than_its_capacity():
    tool = OpenEnv(app="dice_env:app", python=PYTHON, reset={"goal": 2500})
    groups = grow_groups(throws, [seeded(1), seeded(2)], size=4, tools=[tool], max_turns=20)
    plays = [{tuple(results(episode)) for episode in group.episodes} for group in groups]
    assert [len(each) for each in plays] == [1, 1] and plays[0] != plays[1]
    assert [episode.accuracy for group in groups for episode in group.episodes] == [1] * 8
    system, user = groups[0].episodes[0].turns[0].context
    assert "<act>dice</act>: Throws some dice." in system["content"]
    assert json.loads(user["content"]) == {"total": 0, "goal": 2500}


@pytest.mark.parametrize("source", ["app", "url"])
def test_mistakes_are_shown_and_a_fork_replays(source, url):
    keys = {"url": url} if source == "url" else {"app": "dice_env:app", "python": PYTHON}
    task = seeded(3, reset='{"goal": 5000, "own_generator": true}')
    script = in_order(*(f"<act>{dice}</act>" for dice in [1, "two", 0, 1, 50, 1, 50]))
    (group,) = grow_groups(script, [task], tools=[OpenEnv(**keys)], strategy=ForkAfterOneTurn())
    root, fork = group.episodes
    assert "5000" in opening(root) and [turn.results[0].status for turn in root.turns[1:3]] == ["invalid", "error"]
    assert "Throw at least one." in results(root)[2] and results(fork)[1:] == results(root)[3:]
    assert root.stop is fork.stop is StopReason.ENVIRONMENT and root.accuracy == fork.accuracy == 1


def test_a_full_server_is_the_infrastructures_fault(url):
    tool = OpenEnv(url=url, reset={"goal": 10**6}, retries=0)
    (group,) = grow_groups(throws, [seeded(1)], size=3, tools=[tool], max_turns=20)
    assert len(group.episodes) == 2 and "max_concurrent_envs" in group.failed[0].labels["failure"]


def test_a_session_outlasts_the_servers_pings_while_the_model_thinks(url):
    class Slow(ScriptedGenerator):
        async def generate(self, *arguments):
            await asyncio.sleep(5)
            return await super().generate(*arguments)

    assert play(Slow(throws), tools=[OpenEnv(url=url, reset={"goal": 1})], tasks=[seeded(1)]).accuracy == 1


def test_mcp_tools_are_offered_by_their_names():
    tool = OpenEnv(app="dice_env:tools", python=PYTHON)
    episode = play(tagged("add", "2", "three", "3"), tools=[tool], tasks=[task_with()])
    assert results(episode)[::2] == ["The count is 2.", "The count is 5."]
    assert episode.turns[1].results[0].status == "error"


def test_an_app_that_is_not_there_is_refused():
    with pytest.raises(ValueError, match="cannot load dice:app"):
        OpenEnv(app="dice:app", python=PYTHON).check(Setup())
