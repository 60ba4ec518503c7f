"""Each episode's environment has a process of its own."""

import asyncio
from contextlib import suppress

import psutil
import pytest

from tests.environments.helpers import opening, results, seeded
from tests.kit.scripted import grow_groups, in_order, play
from tests.tools.helpers import ForkAfterOneTurn, tagged
from verl_agentic import Call, InputError, StopReason, import_file
from verl_agentic_methods.environments.gym import Gym

pytestmark = pytest.mark.slow

DICE = """
import itertools, random, time
from concurrent.futures import ThreadPoolExecutor
from random import randint

import numpy as np

COUNTER, AT_IMPORT = itertools.count(), random.random()

def throw():
    time.sleep(0.002)
    on_a_thread = ThreadPoolExecutor().submit(random.random).result()
    return str([random.random(), randint(0, 10**9), np.random.rand(), on_a_thread, next(COUNTER), *set("abcdefg")])

class Dice:
    def __init__(self, task):
        self.first, self.reseeds = throw(), task.extra["reseeds"]

    def reset(self, seed):
        if self.reseeds:
            random.seed(seed)
            np.random.seed(seed)
        return f"{AT_IMPORT} {self.first} {throw()}", {}

    def step(self, action):
        return throw(), 0, False, False, {}
"""
UNRULY = """
import os, socket, subprocess, sys
from verl_agentic import CallError

class Unruly:
    def reset(self, seed):
        return "Go.", {}

    def step(self, action):
        return str(eval(action)), 0, False, False, {}

def fail(error):
    raise error

def wrapped():
    try:
        raise socket.gaierror("no such host")
    except OSError as error:
        raise KeyError("lookup") from error
"""


def gym(folder, code, factory, **parameters):
    (file := folder / "env.py").write_text(code)
    return Gym(path=str(file), factory=factory, **parameters)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def throws(text, rng):
    return "<act>throw</act>" if text.count("</act><result>") < 3 else "Done."


def test_a_group_stays_alike_whatever_global_state_the_environment_uses(tmp_path):
    tasks = [seeded(1, reseeds=False), seeded(2, reseeds=False), seeded(3, reseeds=True)]
    runs = [grow_groups(throws, tasks, size=4, tools=[gym(tmp_path, DICE, "Dice")]) for _ in range(2)]
    plays = [
        {(opening(episode), *results(episode)) for group in groups for episode in group.episodes}
        for groups in zip(*runs, strict=True)
    ]
    assert [len(each) for each in plays] == [1, 1, 1]
    assert len({text for (each,) in plays for text in each}) == 3 * 4


def test_a_fork_throws_what_its_parent_threw(tmp_path):
    keys = {"tools": [gym(tmp_path, DICE, "Dice")], "strategy": ForkAfterOneTurn()}
    (group,) = grow_groups(throws, [seeded(1, reseeds=True)], **keys)
    root, fork = group.episodes
    assert results(root) == results(fork) and len(results(fork)) == 3


def test_a_step_that_holds_the_interpreter_delays_no_other_and_is_killed_with_what_it_started(tmp_path):
    tool = gym(tmp_path, UNRULY, "Unruly")

    async def run():
        await tool.setup()
        try:
            stuck, other = await tool.open(seeded(1), 0), await tool.open(seeded(1), 0)
            started = await stuck.call(Call("act", {"action": "os.getpid(), subprocess.Popen(['sleep', '600']).pid"}))
            processes = [psutil.Process(pid) for pid in eval(started.text)]
            hanging = asyncio.create_task(stuck.call(Call("act", {"action": "9**9**9**9"})))
            assert (await other.call(Call("act", {"action": "1 + 1"}))).text == "2" and not hanging.done()
            hanging.cancel()
            await asyncio.wait([hanging])
            async with asyncio.timeout(60):
                while any(map(is_alive, processes)):
                    await asyncio.sleep(0.01)
            assert (await other.call(Call("act", {"action": "2 + 2"}))).text == "4"
            await other.close()
        finally:
            await tool.teardown()

    asyncio.run(run())


def test_an_exception_is_the_models_or_the_infrastructures_as_it_would_be_in_the_worker(tmp_path, capfd):
    actions = ["1 / 0", "sys.exit(3)", "fail(CallError('No.'))", "wrapped()", "os._exit(1)", "print('noise')"]
    tasks = [seeded(index) for index in range(len(actions))]
    code = UNRULY.replace('"Go."', 'f"Go {seed}."')

    def script(text, rng):
        return "Done." if "</act><result>" in text else f"<act>{actions[int(text.split('Go ')[1][0])]}</act>"

    groups = grow_groups(script, tasks, tools=[gym(tmp_path, code, "Unruly")])
    divided, left, refused, unreachable, died, _ = [(group.episodes + group.failed)[0] for group in groups]
    assert results(divided) == ["Error: ZeroDivisionError: division by zero"] and divided.trained
    assert "env.py" in divided.labels["tracebacks"]["tool 'act'"]
    assert results(left) == ["Error: SystemExit: 3"] and refused.turns[0].results[0].status == "invalid"
    assert unreachable.stop is died.stop is StopReason.FAILURE and "has died" in died.labels["failure"]
    printed = capfd.readouterr()
    assert "noise" in printed.err and "noise" not in printed.out


def test_an_id_that_a_recipes_file_registers_is_known(tmp_path):
    entry = "gymnasium.envs.toy_text:FrozenLakeEnv"
    (file := tmp_path / "ids.py").write_text(f"import gymnasium\ngymnasium.register('OwnLake-v0', {entry!r})")
    import_file(file)
    assert opening(play(in_order("Done."), tools=[Gym(id="OwnLake-v0")], tasks=[seeded(1)])) == "0"


def test_a_seed_must_be_a_whole_number(tmp_path):
    tool = gym(tmp_path, UNRULY.replace('"Go."', "str(seed)"), "Unruly")
    groups = grow_groups(lambda *_: "Done.", [seeded(" 7"), seeded(7.0), seeded(-(2**40))], tools=[tool])
    assert [opening(group.episodes[0]) for group in groups] == ["7", "7", str(-(2**40))]
    with pytest.raises(InputError, match=r"must be a whole number, not 7\.5"):
        play(tagged("act"), tools=[tool], tasks=[seeded(7.5)])
