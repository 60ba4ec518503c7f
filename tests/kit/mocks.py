"""Mock tools, strategies, verifiers, guides and side models."""

import json
from collections.abc import Callable
from typing import Any

from verl_agentic import (
    Guide,
    InfrastructureError,
    Need,
    Result,
    SideModel,
    Strategy,
    Tool,
    ToolSession,
    ToolSpec,
    TypedFunction,
    Verifier,
)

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


def hermes(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


class Teacher(SideModel):
    reply: Callable[..., Any]
    asked: Any

    async def chat(self, messages, *, max_tokens, temperature=0, seed=0):
        self.asked.append(messages[-1]["content"])
        return self.reply(messages[-1]["content"])

    async def choose(self, messages, options):
        chosen = self.reply(messages[-1]["content"])
        return [float(option == chosen) for option in options]


def teacher(*replies):
    """It gives these replies in turn and then the last again, or what one function makes of each request."""
    waiting = list(replies)
    reply = replies[0] if callable(replies[0]) else lambda _: waiting.pop(0) if waiting[1:] else waiting[0]
    return Teacher(path="scripted", reply=reply, asked=[])


def down(request):
    raise InfrastructureError("it is down")


class Noting(Guide):
    name = "notes"

    notes: list[str]

    async def note(self, episode, tree):
        return self.notes[len(episode.turns)]
