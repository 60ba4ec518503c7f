import asyncio

import psutil

from tests.kit.scripted import TASK, in_order, play
from verl_agentic import Call, Need, Strategy, Task


def task_with(answer=None, **extra):
    return Task("t", TASK.prompt, answer, extra=extra)


def tagged(tag, *bodies):
    """A script that makes these calls, a turn each, and then answers."""
    return in_order(*(f"<{tag}>{body}</{tag}>" for body in bodies), "<answer>5</answer>")


def results_of(tool, tag, *bodies, task=TASK):
    """The results of an episode that must reach its answer."""
    episode = play(tagged(tag, *bodies), tools=[tool], tasks=[task], max_turns=len(bodies) + 1)
    assert episode.answer == "5", episode.labels
    return [result for turn in episode.turns for result in turn.results]


def call_directly(tool, name, *arguments, task=TASK):
    """The results of calls in one session, with no timeout or cut."""

    async def run():
        await tool.setup()
        session = await tool.open(task, 0)
        try:
            return [await session.call(Call(name, each)) for each in arguments]
        finally:
            await session.close()
            await tool.teardown()

    return asyncio.run(run())


def children():
    return {child.pid for child in psutil.Process().children(recursive=True)}


class ForkAfterOneTurn(Strategy):
    """Plays an episode to its end, and then a fork from after its first turn."""

    name = "fork_after_one_turn"

    def needs(self):
        return {Need.FORKS}

    async def grow(self, tree, size):
        root = await tree.start().finish()
        return [root, root.fork(turns=1)]
