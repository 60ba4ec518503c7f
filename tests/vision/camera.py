"""Trees with images, grown by a real generator: one in the prompt, and one of another size after each turn."""

from tests.kit.scripted import grow_groups, limits
from tests.kit.tiny_vision import picture, seeing_chat
from verl_agentic import Agent, Call, Need, Result, Strategy, Task, Tool, ToolManager
from verl_agentic.cpu_inference import CpuGenerator


class AlwaysLooks(ToolManager):
    name = "always_looks"

    def parse(self, text, specs):
        return [Call("camera", {"seed": len(text.encode()) % 2})]

    def reply(self, calls, results):
        return results[0].text


class Camera(Tool):
    name = "camera"

    async def run(self, seed: int) -> Result:
        return Result("Now:", images=[picture(seed, 16, 24)])


class Glances(Agent):
    """A random model never ends a turn itself."""

    name = "glances"

    async def step(self, live):
        await live.generate(cut_off_ends=False)
        await live.call_tools()


class TwoAndAFork(Strategy):
    name = "two_and_a_fork"

    def needs(self):
        return {Need.FORKS}

    async def grow(self, tree, size):
        roots = await tree.finish([tree.start(), tree.start()])
        return [*roots, roots[0].fork(turns=1)]


def question(seed):
    """Two that differ only in their pixels, and one without any."""
    images = {"images": [picture(seed + 10)]} if seed < 2 else {}
    return Task(f"t{seed}", [{"role": "user", "content": "What is \ufffc here?" if images else "What?", **images}])


def grow(path, generator=None, tasks=3, **keys):
    generator = generator or CpuGenerator.load(path)
    generator.chat = seeing_chat(path)
    keys = {"tools": [Camera()], "tool_manager": AlwaysLooks(), "strategy": TwoAndAFork(), **keys}
    options = {"options": limits(size=3), "max_turns": 3, "max_turn_tokens": 4, "agent": Glances()}
    groups = grow_groups(generator, list(map(question, range(tasks))), **options | keys)
    for group in groups:
        for index, episode in enumerate(group.episodes):
            episode.reward = float(index == 1)
    return groups
