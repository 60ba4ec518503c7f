"""Other projects' environments that answer the model's own text, each in its episode's process."""

import asyncio
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import PositiveFloat

from verl_agentic import (
    Environment,
    EnvironmentBuilder,
    Episode,
    InfrastructureError,
    InputError,
    Observation,
    Segment,
    Setup,
    Task,
    Turn,
    run_sync,
)
from verl_agentic_methods.environments._keys import seed_of, state_key
from verl_agentic_methods.environments._processes import EpisodeProcess, ForkServer


class HostedBuilder(EnvironmentBuilder):
    """Builds an environment from an object in `_guests/`, with the methods `reset`, `step` and `close`."""

    gives_rewards: ClassVar[bool] = True
    opens_episodes: ClassVar[bool] = True

    python: str | None = None
    """The Python that has the package, such as `venv/bin/python`, if that is not the one that trains."""
    timeout: PositiveFloat = 120.0
    """Seconds for the environment to start, or to answer a turn."""

    @abstractmethod
    def preparation(self) -> Callable[[], None]:
        """What imports the package, once in each worker."""

    @abstractmethod
    def factory(self, task: Task, seed: int) -> Callable[[], Any]:
        """What makes the object in the episode's process."""

    def timeout_is_failure(self) -> bool:
        """Whether a turn that times out leaves its episode out, rather than ending it with no further reward."""
        return False

    def trial_tasks(self, tasks: Sequence[Task]) -> Sequence[Task]:
        """Those that `check` starts an episode of."""
        return tasks[:1]

    def check(self, setup: Setup) -> None:
        server = ForkServer(self.preparation(), self.python)
        try:
            for task in setup.tasks:
                seed_of(task, 0)
            server.start()
            for task in self.trial_tasks(setup.tasks):
                run_sync(self._try(Guest(self, server, task, seed_of(task, 0))))
        except (InputError, InfrastructureError) as error:
            raise ValueError(str(error)) from None
        finally:
            server.stop()

    def guest(self, task: Task, seed: int) -> "Guest":
        return Guest(self, self._server, task, seed_of(task, seed))

    @staticmethod
    async def _try(guest: "Guest") -> None:
        try:
            await guest.call(None, "reset")
        finally:
            await guest.close()

    @cached_property
    def _server(self) -> ForkServer:
        return ForkServer(self.preparation(), self.python)


class _Past(NamedTuple):
    action: tuple[Segment, ...] | None
    """The segments of the turn that caused it, which forks share. The opening has none."""
    method: str
    arguments: tuple[Any, ...]
    value: Any


@dataclass
class Guest:
    """The object in an episode's process. A fork gets its own at first use, by repeating the calls."""

    builder: HostedBuilder
    server: ForkServer
    task: Task
    seed: int
    _past: list[_Past] = field(default_factory=list)
    _process: EpisodeProcess | None = None

    async def call(self, turn: Turn | None, method: str, *arguments: Any) -> Any:
        """What fails or hangs in answer to a turn is the model's doing, and all else the infrastructure's."""
        try:
            process = self._process or await self._start()
            if turn is None:
                value = await self._in_time(process.call(method, *arguments))
        except (InputError, InfrastructureError):
            raise
        except Exception as error:
            raise InfrastructureError(f"{self.builder}: {type(error).__name__}: {error}") from error
        if turn is not None:
            value = await self._in_time(process.call(method, *arguments))
        self._past.append(_Past(tuple(turn.action) if turn else None, method, arguments, value))
        return value

    def fork(self, episode: Episode) -> Self:
        shared = {None, *(tuple(turn.action) for turn in episode.turns)}
        return replace(self, _past=[past for past in self._past if past.action in shared], _process=None)

    async def close(self) -> None:
        if self._process:
            await self._process.close()

    async def _start(self) -> EpisodeProcess:
        await self.server.ready()  # It may load a data set, which no episode's time limit should cover.
        self._process = await self._in_time(self.server.open(self.builder.factory(self.task, self.seed), self.seed))
        for past in self._past:
            if await self._in_time(self._process.call(past.method, *past.arguments)) != past.value:
                raise InfrastructureError(f"{self.builder}: replaying a turn for a fork gave another answer")
        return self._process

    async def _in_time(self, work: Any) -> Any:
        try:
            return await asyncio.wait_for(work, self.builder.timeout)
        except TimeoutError:
            kind = InfrastructureError if self.builder.timeout_is_failure() else TimeoutError
            raise kind(f"the {self.builder} timed out after {self.builder.timeout:g} s") from None


class HostedEnvironment(Environment):
    """The guest answers a turn of plain text, as a user's message. The recipe's tools answer calls."""

    def __init__(self, inner: Environment, guest: Guest) -> None:
        super().__init__(inner)
        self.guest = guest

    async def open(self) -> Observation:
        tools, first = await self.inner.open(), await self.ask(None, "reset")
        text = "\n\n".join(filter(None, [str(tools.reply or ""), first["text"]]))
        return Observation(text, state=state_key(first["text"]))

    async def step(self, turn: Turn) -> Observation | None:
        if turn.calls:
            return await self.inner.step(turn)
        answer = await self.ask(turn, "step", turn.speech.strip())
        reply = None if answer["done"] else [{"role": "user", "content": answer["text"]}]
        return Observation(reply, answer["reward"], answer["done"], state_key(answer["text"]))

    async def ask(self, turn: Turn | None, method: str, *arguments: Any) -> dict[str, Any]:
        """The guest's `text`, and after a step its `reward` and `done`."""
        return await self.guest.call(turn, method, *arguments)

    def fork(self, episode: Episode) -> Self:
        other = super().fork(episode)
        other.guest = self.guest.fork(episode)
        return other

    async def close(self) -> None:
        try:
            await self.guest.close()
        finally:
            await self.inner.close()
