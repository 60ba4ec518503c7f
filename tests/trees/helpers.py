"""A tool with state, scripts that call it, and ways to read the trees that they grow."""

import asyncio
import random
from dataclasses import replace

from tests.kit.scripted import ScriptedGenerator, grow_groups
from verl_agentic import (
    Episode,
    Group,
    InfrastructureError,
    Parent,
    Segment,
    Task,
    Tool,
    ToolSession,
    ToolSpec,
    Turn,
    Verifier,
)

CALL = "<note>a</note>"
ANSWER = "<answer>1</answer>"


class Pad(ToolSession):
    def __init__(self):
        self.text = ""

    async def call(self, call):
        if call.arguments["text"] == "!":
            raise InfrastructureError("the pad is down")
        self.text += call.arguments["text"]
        return self.text


class Notes(Tool):
    """Returns all that the episode has written so far."""

    name = "note"
    by: str = "copy"

    def forks(self):
        return self.by

    async def setup(self):
        parameters = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
        return [ToolSpec("note", "Writes.", parameters)]

    async def open(self, task, seed):
        return Pad()


class Stated(Verifier):
    """The answer is its own reward."""

    name = "stated"

    def verify(self, episode, task):
        return float(episode.answer) if episode.answer in ("0", "1") else 0.0


class Scripted(ScriptedGenerator):
    """Also finishes a turn that a fork left half written. `entropy(turn, index, rng)` gives a token's entropy."""

    def __init__(self, script, entropy=None, delays=None):
        super().__init__(self._rest_of_turn)
        self.whole_turn, self.entropy, self.delays = script, entropy, random.Random(delays) if delays else None

    def _rest_of_turn(self, text, rng):
        begun = text.rpartition("assistant\n")[2].rpartition("</result>")[2]
        return self.whole_turn(text.count("</result>"), rng)[len(begun) :] or ANSWER

    async def generate(self, prompt, sampling, route=""):
        for _ in range(self.delays.randrange(20) if self.delays else 0):
            await asyncio.sleep(0)
        sample = await super().generate(prompt, sampling, route)
        if self.entropy:
            turn, rng = self.chat.decode(prompt).count("</result>"), random.Random(sampling.seed)
            sample = replace(sample, entropies=[self.entropy(turn, index, rng) for index in range(len(sample.ids))])
        return sample


def calls(count, answers="01"):
    """A script of so many calls, then one of these answers."""
    return lambda turn, rng: CALL if turn < count else f"<answer>{rng.choice(answers)}</answer>"


def wandering(call_rate=0.6, letters="abc"):
    def script(turn, rng):
        if rng.random() < call_rate:
            return f"<note>{rng.choice(letters)}</note>"
        return f"<answer>{rng.choice('01')}</answer>"

    return script


def tasks(count):
    return [Task(f"t{index}", [{"role": "user", "content": f"Go {index}."}]) for index in range(count)]


def grow(name, script, size, params=None, count=1, by="copy", **keys):
    """The groups that a strategy grows for `count` tasks."""
    keys = {"tool_manager": {"name": "tags", "describe": False}, "max_turns": 4, "rewards": [Stated()], **keys}
    generator = script if hasattr(script, "generate") else Scripted(script)
    strategy = {"name": name, **(params or {})}
    return grow_groups(generator, tasks(count), size, strategy=strategy, tools=[Notes(by=by)], **keys)


def tokens(episode):
    """Each response token with its kind and log-probability."""
    segments = [segment for turn in episode.turns for segment in turn.segments]
    return [
        (token, s.kind, s.logprobs[index] if s.logprobs else None)
        for s in segments
        for index, token in enumerate(s.ids)
    ]


def shape(group):
    return [(episode.id, episode.parent, [token for token, _, _ in tokens(episode)]) for episode in group.episodes]


def forks(group):
    """Each fork with its parent, if that is in the group."""
    by_id = {episode.id: episode for episode in group.episodes}
    return [(fork, by_id[fork.parent.id]) for fork in group.episodes if fork.parent and fork.parent.id in by_id]


def roots(group):
    return [episode for episode in group.episodes if episode.parent is None]


def turn_ends(episode):
    """The response position after each observation."""
    return [
        sum(turn.tokens for turn in episode.turns[: index + 1])
        for index, t in enumerate(episode.turns)
        if t.observation
    ]


def made(episode_id, reward, parent=None, shared=0, entropy=1.0):
    """An episode of one turn of four tokens."""
    turn = Turn(action=[Segment("action", [0] * 4, [-1.0] * 4, [entropy] * 4)])
    return Episode(episode_id, [turn], Parent(parent, shared) if parent else None, reward=reward)


def group_of(*episodes):
    return Group(tasks(1)[0], list(episodes))
