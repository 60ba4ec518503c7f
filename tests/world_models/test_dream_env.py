import json
import subprocess
import sys
from dataclasses import replace
from itertools import count, islice

import pytest

from tests.guards.helpers import line, noting
from tests.kit.episodes import group_of
from tests.kit.mocks import Growing, down, teacher
from tests.kit.reading import row_ids, statuses, texts
from tests.kit.scripted import byte_chat, grow_groups, in_order, play, task
from tests.rollout.test_environment import Shop
from verl_agentic import Context, InputError, Setup, StopReason, make_plugin
from verl_agentic.runs.episodes import write_groups
from verl_agentic_methods.world_models.dream_env import DreamEnv, DreamTasks
from verl_agentic_methods.world_models.rows import training_rows

LOOK = line("look", "red door")


def world(status="Continuing", prediction="Secret thoughts.\n**Prediction:** dreamt"):
    return teacher(lambda request: status if "task over now" in request else prediction)


def dreamt(dream, *turns, log=None, **keys):
    return play(in_order(*turns, "5"), environment=dream, **noting([] if log is None else log, look="real") | keys)


@pytest.fixture
def real_file(tmp_path):
    calls = [line("look", text) for text in ("red door", "blue door", "old chest of gold", "a map of the north")]
    groups = grow_groups(in_order(*calls, "5"), **noting([], look=lambda text: f"real\n{text.upper()}"))
    write_groups(file := tmp_path / "real.jsonl", groups, 1)
    return file


def test_training_reaches_no_real_tool_and_validation_no_world_model():
    dream, log = DreamEnv(model=world(), real_from_step=3), []
    episode = dreamt(dream, LOOK + line("missing"), log=log, context=Context(step=2))
    assert (log, texts(episode)[0], statuses(episode), len(dream.model.asked)) == ([], "dreamt", ["ok", "invalid"], 1)
    assert "Secret" not in byte_chat().decode(row_ids(episode.turns))
    for context in (Context(validating=True), Context(step=3)):
        assert texts(dreamt(dream, LOOK, context=context)) == ["real"] and len(dream.model.asked) == 1


@pytest.mark.parametrize(("status", "reward"), [("Succeeded", 1), ("Failed", 0)])
def test_the_world_model_ends_the_episode_and_pays_once(status, reward):
    episode = dreamt(DreamEnv(model=world(status)), LOOK + LOOK, rewards=[])
    assert (episode.stop, episode.total_reward) == (StopReason.ENVIRONMENT, reward)
    assert dreamt(DreamEnv(model=world(status), judges=False), LOOK).stop is StopReason.ANSWER


@pytest.mark.parametrize("model", [world(prediction="It opens."), teacher(down)])
def test_a_reply_that_cannot_be_read_is_the_infrastructures_fault(model):
    assert dreamt(DreamEnv(model=model), LOOK).stop is StopReason.FAILURE


def test_the_prompt_holds_the_nearest_transitions_real_or_dreamt(real_file):
    dream = DreamEnv(model=world(), k=2, episode_files=[real_file], capacity=1)
    groups = grow_groups(in_order(LOOK, line("look", "green gate"), "5"), environment=dream, **noting([], look=""))
    assert ["DOOR" in dream.model.asked[0], "GOLD" in dream.model.asked[0]] == [True, False]
    assert dream.model.asked[0].count("Observation: ") == 2
    dream.after_step(state := {}, groups, context := Context())
    assert state["transitions"] == [("dreamt", 'look {"text": "green gate"}', "dreamt")]
    assert context.metrics == {"dream_env/reward": 0}
    dreamt(dream, line("look", "green gate"), context=Context(states={"dream_env": state}))
    assert "Result: dreamt" in dream.model.asked[-1]


def test_a_fork_dreams_on_from_what_it_shares():
    async def strategy(tree):
        return [(await tree.start().finish()).fork(turns=1)]

    dream, turns = DreamEnv(model=world()), [line("look", text) for text in ("first", "second", "third")]
    dreamt(dream, *turns[:2], "5", turns[2], strategy=Growing(function=strategy))
    assert ["first" in dream.model.asked[-1], "second" in dream.model.asked[-1]] == [True, False]


def test_a_games_plain_moves_are_dreamt_too():
    dream = DreamEnv(model=world("Succeeded"), inner=Shop(closed=[]))
    episode = play(in_order("Sorry."), environment=dream)
    assert (dream.inner.closed, episode.total_reward, dream.gives_rewards) == ([[]], 1, True)
    assert "I have a complaint." in dream.model.asked[0] and not DreamEnv(model=world()).gives_rewards


def test_an_agent_with_tools_of_its_own_and_a_bad_file_are_refused(tmp_path):
    with pytest.raises(ValueError, match="they would be real"):
        DreamEnv(model=world()).check(Setup(plugins=[make_plugin("agent", "own_agent", command="true")]))
    (file := tmp_path / "tasks.jsonl").write_text('\n{"question": "?"}')
    with pytest.raises(InputError, match=r"tasks\.jsonl, line 2: not a tree"):
        DreamEnv(model=world(), episode_files=[file]).check(Setup())


def test_only_a_group_whose_rewards_vary_seeds_tasks_and_they_keep_to_their_share():
    selector = DreamTasks(model=teacher('Here: {"task": "Harder.", "answer": "6"}'), synthetic_share=0.5)
    rewards = {"tied": [1, 1, 1, 1], "varied": [1, 0, 1, 0], "some": [1, 0, 0, 0], "none": [0] * 4, "a": [0], "b": [1]}
    groups = [replace(group_of(name, own), task=task(name, size=3)) for name, own in rewards.items()]
    selector.after_step(state := {}, groups, Context(step=4))

    def picked(state, number):
        tasks = (task(str(index)) for index in count())
        return list(islice(selector.pick(tasks, Context(states={"dream_env": state})), number))

    assert [each.id for each in picked(state, 6)] == ["0", "varied~4.0", "1", "some~4.1", "2", "3"]
    assert picked(state, 2)[1] == replace(task("varied~4.0", "Harder.", size=3), answer="6")
    assert [each.id for each in picked(state | {"is_real": True}, 2)] == ["0", "1"]
    for reply in ("No.", '{"task": "Without an answer."}', down):
        DreamTasks(model=teacher(reply)).after_step(state, groups, Context())
        assert state["_tasks"] == []


def test_training_rows_have_the_prompt_that_the_model_will_be_asked_with(real_file):
    dream = DreamEnv(model=world(prediction="real\nRED DOOR"), k=0, reasons=False)
    dreamt(dream, LOOK, line("look", "blue door"))
    rows = list(training_rows([real_file, real_file]))
    assert len(rows) == 4 and [row[0]["content"] for row in rows[:2]] == dream.model.asked
    assert [message["content"] for message in rows[1][1::2]] == ["real\nBLUE DOOR", "Continuing"]
    assert list(training_rows([real_file], changes=True))[1][1]["content"] == "- RED DOOR\n+ BLUE DOOR"


@pytest.mark.slow
def test_the_rows_are_written_by_a_command(real_file):
    command = [sys.executable, "-m", "verl_agentic_methods.world_models.rows", real_file]
    lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    assert [json.loads(each)["messages"] for each in lines] == list(training_rows([real_file]))
