"""vLLM installs uvloop, and Ray's workers then run on it. It treats pipes differently from asyncio's own loop."""

import asyncio
import contextlib
import time

import psutil
import uvloop

from verl_agentic_methods.own_agent._programs import run_command
from verl_agentic_methods.sandbox import bubblewrap
from verl_agentic_methods.sandbox.process import SandboxProcess


async def echo():
    process = SandboxProcess()
    try:
        await process.start_sandboxed(["/bin/cat"], bubblewrap.command(2**20))
        process.send(b"hello\n")
        return await process.output.readline()
    finally:
        await process.stop()


def test_sandboxes_that_start_while_others_stop_keep_their_own_pipes():
    async def one_after_another():
        return [await echo() for _ in range(25)]

    async def side_by_side():
        return await asyncio.wait_for(asyncio.gather(*(one_after_another() for _ in range(12))), 120)

    assert uvloop.run(side_by_side()) == [[b"hello\n"] * 25] * 12


def test_being_cancelled_after_any_round_of_the_loop_leaves_no_pipe_open():
    async def cancel_ever_later():
        await echo()  # With its first pipe, uvloop opens a spare descriptor for good.
        before = psutil.Process().num_fds()
        for rounds in range(30):
            task = asyncio.create_task(echo())
            for _ in range(rounds):
                await asyncio.sleep(0)
                time.sleep(0.005)  # So that bubblewrap is ready by the next round.
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task
            await asyncio.sleep(0.01)
            assert psutil.Process().num_fds() == before

    uvloop.run(cancel_ever_later())


def test_an_own_agents_command_runs():
    assert uvloop.run(run_command(["cat"], "hello", "http://127.0.0.1/v1", "key")) == "hello"
