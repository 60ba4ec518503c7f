"""An episode's dialogue with a simulated user: the environment that keeps it, and its events."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field, replace
from random import Random
from typing import Literal, Protocol, Self
from weakref import WeakValueDictionary

from verl_agentic import (
    Call,
    Environment,
    Episode,
    InfrastructureError,
    Message,
    Observation,
    Result,
    Segment,
    Task,
    ToolSpec,
    Turn,
)

END = "###STOP###"
"""With this a user ends the conversation, after any last words. It is τ²-bench's marker, which models know."""
ENDINGS = (END, "###TRANSFER###", "###OUT-OF-SCOPE###")
MAX_USER_CALLS = 32


@dataclass(frozen=True)
class Event:
    """A message, or a call with its result."""

    author: Literal["user", "assistant"]
    text: str
    call: Call | None = None
    failed: bool = False
    turn: Segment | None = None
    """The end of the policy's turn that it belongs to, which a fork shares. None in the opening."""


class Voice(Protocol):
    """What a dialogue asks of its `Speaker`."""

    def brief(self, task: Task) -> str: ...

    async def move(self, dialogue: Dialogue, rng: Random) -> str | Call: ...


@dataclass
class _Opening:
    """What the user says first. A group's episodes share it, so that they start alike whatever a server samples."""

    owners: tuple[object, ...]
    """Kept alive, as their identities are its key."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    events: list[Event] | None = None


_openings: WeakValueDictionary[tuple[int, int, int], _Opening] = WeakValueDictionary()


class Dialogue(Environment):
    """Gives plain text to the user, and calls to the tools. All of its state is `events`."""

    def __init__(self, inner: Environment, speaker: Voice, task: Task, seed: int, answer_tag: str | None = None):
        super().__init__(inner)
        self.speaker, self.task, self.seed, self.answer_tag = speaker, task, seed, answer_tag
        self.events: list[Event] = []
        self.turn: Segment | None = None
        self._opening = _openings.setdefault((id(speaker), id(task), seed), _Opening((speaker, task)))

    # What a subclass may change.

    def brief(self) -> str:
        """All that a user model is told."""
        return self.speaker.brief(self.task)

    def user_specs(self) -> list[ToolSpec]:
        return []

    async def user_call(self, call: Call) -> Result:
        return Result("Error: you have no tools.", "invalid")

    async def setting(self) -> Observation:
        """What the policy is shown before the user speaks."""
        return await self.inner.open()

    async def answer_calls(self, turn: Turn) -> Observation | None:
        return await self.inner.step(turn)

    async def move(self) -> str | Call:
        """The user's next message or call."""
        # Siblings get the same random numbers, so that their rewards differ by what the policy did.
        rng = Random(f"{self.seed} {sum(event.author == 'user' for event in self.events)}")
        return await self.speaker.move(self, rng)

    # The environment.

    async def open(self) -> Observation:
        first = await self.setting()
        said = (each for each in self.task.prompt if each["role"] in ("user", "assistant") and each["content"])
        self.events += [Event(each["role"], each["content"]) for each in said]
        if any(each["role"] == "user" for each in self.task.prompt):
            return first
        text = await self.first_message()
        if isinstance(first.reply, list):
            return replace(first, reply=[*first.reply, {"role": "user", "content": text}])
        return replace(first, reply=f"{first.reply}\n\n{text}" if first.reply else text)

    async def first_message(self) -> str:
        async with self._opening.lock:
            if self._opening.events is None:
                text, _ = await self._listen()
                if not text:
                    raise InfrastructureError(f"the user of task {self.task.id} left before saying anything")
                self._opening.events = list(self.events)
        self.events = list(self._opening.events)
        return self.events[-1].text

    async def step(self, turn: Turn) -> Observation | None:
        self.turn = turn.action[-1]
        if turn.calls:
            return await self.answer_calls(turn)
        self.note(Event("assistant", turn.speech.strip()))
        if self.answer_tag and f"</{self.answer_tag}>" in turn.speech:
            return await self.inner.step(turn)
        text, left = await self._listen()
        return Observation([{"role": "user", "content": text}] if text else None, done=left)

    async def step_with(
        self, handler: Callable[[Call], Awaitable[Result]], turn: Turn, offered: Collection[str] | None = None
    ) -> Observation:
        self.turn = turn.action[-1]
        return await self.inner.step_with(handler, turn, offered)

    def fork(self, episode: Episode) -> Self:
        other = super().fork(episode)
        ends = [turn.action[-1] for turn in episode.turns if turn.action]
        inherited = {None, *ends}
        other.events = [event for event in self.events if event.turn in inherited]
        other.turn = ends[-1] if ends else None
        return other

    def note(self, event: Event) -> None:
        self.events.append(replace(event, turn=self.turn))

    def heard(self) -> list[Event]:
        """What the user knows of: the messages, and its own calls."""
        return [event for event in self.events if event.call is None or event.author == "user"]

    async def _listen(self) -> tuple[str, bool]:
        """The user's message, after any calls of its own, and whether it has left."""
        for _ in range(MAX_USER_CALLS + 1):
            if isinstance(move := await self.move(), Call):
                result = await self.user_call(move)
                self.note(Event("user", result.text, move, result.status != "ok"))
                continue
            text = without_endings(move).strip()
            if not text and not is_farewell(move):
                raise InfrastructureError(f"the user of task {self.task.id} gave an empty reply")
            self.note(Event("user", text))
            return text, is_farewell(move)
        raise InfrastructureError(f"the user of task {self.task.id} made over {MAX_USER_CALLS} calls without a word")


def is_farewell(move: str | Call) -> bool:
    return isinstance(move, str) and any(ending in move for ending in ENDINGS)


def without_endings(text: str) -> str:
    for ending in ENDINGS:
        text = text.replace(ending, " ")
    return text


def as_message(event: Event) -> Message:
    if event.call is None:
        return {"role": event.author, "content": event.text}
    return {"role": "tool", "name": event.call.name, "content": event.text}
