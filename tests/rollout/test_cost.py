"""A turn's work grows neither with the episode nor with the tools."""

import asyncio
import sys
from itertools import pairwise

import pytest

from tests.kit.mocks import ADD, adder, hermes, tool
from tests.kit.scripted import limits, play
from tests.kit.templates import real_chat
from verl_agentic.rollout.generator import Sample


class Counting:
    """Notes how many functions have been called by each request."""

    def __init__(self, said):
        self.chat, self.calls, self.marks = real_chat("qwen2_5"), 0, []
        self.ids = self.chat.encode_rendered(said)

    def count(self, frame, event, argument):
        self.calls += 1

    async def generate(self, prompt, sampling, route):
        sys.setprofile(self.count)
        self.marks.append(self.calls)
        await asyncio.sleep(0)
        return Sample(self.ids, [-1.0] * len(self.ids), "stop")


def spare_tool(number):
    def spare(text: str): ...

    spare.__name__ = f"spare_{number}"
    return tool(spare)


@pytest.mark.parametrize(("manager", "said"), [("tags", ADD), ("template", hermes("add", a=1, b=1) + "<|im_end|>")])
def test_late_turns_with_many_tools_call_no_more_functions(manager, said):
    def calls_per_turn(spares, turns):
        generator, tools = Counting(said), [adder(), *map(spare_tool, range(spares))]
        try:
            play(generator, tools=tools, tool_manager={"name": manager}, max_turns=turns, options=limits(10**5, 10**5))
        finally:
            sys.setprofile(None)
        assert len(generator.marks) == turns
        return min(after - before for before, after in pairwise(generator.marks[-4:]))

    assert calls_per_turn(spares=20, turns=32) == calls_per_turn(spares=0, turns=5) > 0
