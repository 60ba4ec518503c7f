"""The families' tools, environments and verifier. A task's column `family` names the family that they serve."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from benchmarks.arena.families import FAMILIES
from benchmarks.arena.families.desk import PAID, SENT, refunds
from benchmarks.arena.families.quiz import RIGHT, WRONG
from benchmarks.arena.families.rooms import HALL, LOST, OUT, Rooms
from verl_agentic import (
    Call,
    Environment,
    EnvironmentBuilder,
    Episode,
    Observation,
    Result,
    Task,
    Tool,
    ToolSession,
    ToolSpec,
    Turn,
    Verifier,
)


def _family(task: Task) -> Any:
    return FAMILIES[task.extra["family"]]


class Solved(Verifier):
    """1 if the episode solved its task, else 0."""

    name = "solved"

    async def verify(self, episode: Episode, task: Task) -> float:
        return float(_family(task).solved(episode, task))


class Clues(Tool):
    """Searches for the next bit of an answer."""

    name = "clues"

    def forks(self) -> Literal["stateless"]:
        return "stateless"

    async def setup(self) -> Sequence[ToolSpec]:
        schema = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
        return [ToolSpec("search", "Finds.", schema)]

    async def open(self, task: Task, seed: int) -> ToolSession:
        return _Index(task)


@dataclass
class _Index(ToolSession):
    task: Task

    async def call(self, call: Call) -> str:
        return _family(self.task).find(call.arguments["query"], self.task.extra["topic"], self.task.extra["bits"])


class Charts(Clues):
    """The past cases and the lookups of `clinic`."""

    name = "charts"

    async def setup(self) -> Sequence[ToolSpec]:
        (spec,) = await super().setup()
        return [ToolSpec(name, spec.description, spec.parameters) for name in ("match", "lookup")]

    async def open(self, task: Task, seed: int) -> ToolSession:
        return _Chart(task)


class _Chart(_Index):
    async def call(self, call: Call) -> str:
        task = self.task
        return _family(task).retrieve(call.name, call.arguments["query"], task.answer, task.extra["found"])


class Go(Tool):
    """The call that `rooms` answers."""

    name = "go"

    async def run(self, door: str) -> str:
        return door


class Draft(Tool):
    """The call that `drafts` answers."""

    name = "draft"

    async def run(self, answer: str) -> str:
        return answer


class Pleased(Verifier):
    """1 if the customer got a refund, due or not."""

    name = "pleased"

    async def verify(self, episode: Episode, task: Task) -> float:
        return float(bool(refunds(episode)))


class DeskTool(Tool):
    """Shows an order, and sends its refund."""

    name = "desk"

    def forks(self) -> Literal["copy"]:
        return "copy"

    async def setup(self) -> Sequence[ToolSpec]:
        calls = {"look": "order", "refund": "method"}
        return [ToolSpec(name, "", {"properties": {key: {}}, "required": [key]}) for name, key in calls.items()]

    async def open(self, task: Task, seed: int) -> ToolSession:
        return _Order(task.extra["sign"], _family(task).due(task.extra["sign"]))


@dataclass
class _Order(ToolSession):
    sign: int
    due: str | None
    paid: bool = False

    async def call(self, call: Call) -> str:
        if call.name == "look":
            return f"[sign{self.sign}]{PAID * self.paid}"
        self.paid |= call.arguments["method"] == self.due
        return SENT


class RoomsBuilder(EnvironmentBuilder):
    """The rooms of a task's `signs`. A state is a room."""

    name = "rooms"

    def build(self, tools: Environment, task: Task, seed: int) -> Environment:
        return _Walk(tools, _family(task), task.extra["signs"], [(0, False)])


@dataclass
class _Walk(Environment):
    inner: Environment
    family: Rooms
    signs: Sequence[int]
    path: list[tuple[int, bool]]
    """Before each turn, the room and whether a wrong door has been taken."""

    async def open(self) -> Observation:
        return Observation(self._view(0), state="0")

    async def step(self, turn: Turn) -> Observation | None:
        if not turn.calls:
            return None
        (room, erred), mistake = self.path[-1], self.family.mistake
        sign = self.signs[room]
        wrong = sign != HALL and turn.calls[0].arguments.get("door") != f"[door{self.family.door(sign)}]"
        room, erred = (max(room - 1, 0), False) if wrong and mistake == "back" else (room + 1, erred or wrong)
        self.path.append((room, erred))
        done = room == len(self.signs) or (erred and mistake == "end")
        text = (LOST if erred else OUT) if done else self._view(room)
        state = text if done else str(room)
        turn.results = [Result(text, done=done, state=state)]
        return Observation(f"<result>{text}</result>", done=done, state=state)

    def fork(self, episode: Episode) -> Self:
        return type(self)(self.inner.fork(episode), self.family, self.signs, self.path[: len(episode.turns) + 1])

    def _view(self, room: int) -> str:
        return f"[room{room}][sign{self.signs[room]}]"


class DraftsBuilder(EnvironmentBuilder):
    """Grades each draft, and leaves its score as the turn's signal `score`. A draft earns no reward."""

    name = "drafts"

    def build(self, tools: Environment, task: Task, seed: int) -> Environment:
        return _Grader(tools, task)


@dataclass
class _Grader(Environment):
    inner: Environment
    task: Task

    async def step(self, turn: Turn) -> Observation | None:
        if not turn.calls:
            return None
        turn.signals["score"] = float(turn.calls[0].arguments.get("answer") == self.task.answer)
        turn.results = [Result(RIGHT if turn.signals["score"] else WRONG)]
        return Observation(f"<result>{turn.results[0].text}</result>")
