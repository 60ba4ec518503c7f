"""Mock plugins, and ways to look at an episode's tokens."""

import json
from collections.abc import Callable
from typing import Any

from tests.scripted import byte_chat
from verl_agentic import Need, Result, Strategy, Tool, ToolSession, ToolSpec, TypedFunction, Verifier
from verl_agentic.rollout.runner import Phase, RolloutOptions

ANSWER = "<answer>5</answer>"
ADD = '<add>{"a": 1, "b": 1}</add>'


class Function(Tool):
    name = "function"

    function: Callable[..., Any]

    async def setup(self):
        return [TypedFunction(self.function).spec]

    async def open(self, task, seed):
        session, typed = ToolSession(), TypedFunction(self.function)
        session.call = lambda call: typed.call(call.arguments)
        return session

    def forks(self):
        return "stateless"


def tool(function, **parameters):
    return Function(function=function, **parameters)


def adder(log=None, **parameters):
    async def add(a: int, b: int):
        """Adds two numbers."""
        if log is not None:
            log.append((a, b))
        return str(a + b)

    return tool(add, **parameters)


def saying(output, **parameters):
    async def say(text: str):
        return output

    return tool(say, **parameters)


class Notebook(Tool):
    """`<note>x</note>` adds x and shows all notes. `sessions` lists every session, copies included."""

    name = "note"

    forking: str = "copy"
    sessions: Any = None
    drifts: bool = False

    def model_post_init(self, context):
        self.sessions = []

    def forks(self):
        return self.forking

    async def setup(self):
        return [ToolSpec("note", "Notes.", {"properties": {"text": {"type": "string"}}, "required": ["text"]})]

    async def open(self, task, seed):
        return Notes(self.sessions, "?" * len(self.sessions) if self.drifts else "")


class Notes(ToolSession):
    def __init__(self, sessions, notes):
        self.sessions, self.notes, self.closed = sessions, notes, 0
        self.opening, self.state = "The page is empty.", "empty"
        sessions.append(self)

    async def call(self, call):
        assert not self.closed
        text = call.arguments["text"]
        self.notes += text
        return Result(self.notes, state=self.notes, done=text == "end", reward=float(text == "end"))

    async def copy(self):
        assert not self.closed
        return Notes(self.sessions, self.notes)

    async def close(self):
        self.closed += 1


class World(Notebook):
    is_environment = True


class Growing(Strategy):
    name = "growing"

    function: Callable[..., Any]

    def needs(self):
        return {Need.FORKS}

    async def grow(self, tree, size):
        return await self.function(tree)


class Scoring(Verifier):
    name = "scoring"

    function: Callable[..., Any]

    def verify(self, episode, task):
        return self.function(episode)


def limits(response=2048, context=4096, size=1):
    return RolloutOptions(response, context, Phase(size), Phase(size, temperature=0.0))


def hermes(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def response(turns):
    """Each response token as (id, mask, log-probability)."""
    return [
        (token, int(segment.kind == "action"), segment.logprobs[index] if segment.kind == "action" else 0.0)
        for turn in turns
        for segment in turn.segments
        for index, token in enumerate(segment.ids)
    ]


def row_ids(turns):
    return [*turns[0].prompt.ids, *(token for token, _, _ in response(turns))]


def masked_text(turns, mask, chat=None):
    return (chat or byte_chat()).decode([token for token, own, _ in response(turns) if own == mask])


def statuses(episode):
    return [result.status for turn in episode.turns for result in turn.results]


def texts(episode):
    return [result.text for turn in episode.turns for result in turn.results]
