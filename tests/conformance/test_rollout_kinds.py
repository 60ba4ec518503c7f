"""The suite's checks of the kinds that run in rollouts."""

import random

import pytest
from pydantic import PrivateAttr

from verl_agentic import Agent, Guide, Signal, Strategy, Tool, ToolSession, ToolSpec, Verifier
from verl_agentic.conformance import ConformanceError, check_plugin, checks_for
from verl_agentic.plugin.registry import Registry
from verl_agentic_methods.tool_managers.tags import Tags

pytestmark = pytest.mark.slow

BUNDLED = {
    "strategy": ["flat", "arpo", "tree_grpo"],
    "agent": ["react"],
    "tool_manager": ["tags", "code"],
    "tool": ["calculator"],
    "reward": ["exact_match", "f1", "format"],
}


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind, names in BUNDLED.items() for name in names])
def test_a_bundled_plugin_conforms(kind, name):
    check_plugin(Registry().find(kind, name)())


class ExpectsAnAnswer(Verifier):
    def verify(self, episode, task):
        return float(episode.answer.strip() == task.answer)


class ExpectsANumber(Tool):
    retries: int = 0

    def run(self, text: str) -> str:
        return str(int(text))


class RaisesOnAnOpenTag(Tags):
    def parse(self, text, specs):
        assert text.count("<echo>") <= text.count("</echo>")
        return super().parse(text, specs)


class ExpectsTwoTurns(Signal):
    async def measure(self, episode, tree):
        episode.turns[1].signals["second"] = 1


class ChangesTheTask(Guide):
    async def guide(self, messages, episode, tree):
        messages[-1]["content"] += " Think."
        return messages


class Unseeded(Strategy):
    async def grow(self, tree, size):
        return [tree.start(labels={"luck": random.random()})]


class RemembersEpisodes(Agent):
    _turns: dict = PrivateAttr(default_factory=dict)

    async def step(self, live):
        self._turns[live] = self._turns[live] + 1 if live.episode.turns else 1
        await live.generate()
        if not live.done and not await live.call_tools():
            live.end()


class ClaimsToReplay(Tool):
    def forks(self):
        return "replay"

    async def setup(self):
        return [ToolSpec("roll", "", {"type": "object", "properties": {}})]

    async def open(self, task, seed):
        class Dice(ToolSession):
            async def call(self, call):
                return str(random.random())

        return Dice()


@pytest.mark.parametrize(
    ("broken", "check", "cause"),
    [
        (ExpectsAnAnswer, "cut_off", "was lost: .*AttributeError"),
        (ExpectsANumber, "nonsense", "was lost: .*ValueError"),
        (RaisesOnAnOpenTag, "nonsense", "AssertionError"),
        (ExpectsTwoTurns, "cut_off", "IndexError"),
        (ChangesTheTask, "same_seed", "another tree"),
        (Unseeded, "same_seed", "another tree"),
        (RemembersEpisodes, "forks", "KeyError"),
        (ClaimsToReplay, "forks", "gave another result"),
    ],
)
def test_a_broken_plugin_fails(broken, check, cause):
    broken.name = "broken"
    with pytest.raises(ConformanceError, match=f"'broken' fails the check '{check}': .*{cause}"):
        check_plugin(broken(), skip=set(checks_for(broken())) - {check})
