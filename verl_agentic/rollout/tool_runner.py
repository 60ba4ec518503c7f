"""Runs one tool's calls in a rollout worker, under the limits that all episodes share."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeVar

from cachetools import LRUCache

from verl_agentic.episode import Call, Result, Task
from verl_agentic.errors import CallError, InfrastructureError, InputError, TrainingError
from verl_agentic.rollout.faults import STOPS_THE_RUN, describe, is_infrastructure
from verl_agentic.rollout.tool import Tool, ToolSession
from verl_agentic.vision.images import as_image

T = TypeVar("T")

logger = logging.getLogger("verl_agentic")


class ToolRunner:
    """Applies a tool's concurrency, timeout, retries and cache.

    A call raises InfrastructureError if retries don't help, and passes any other exception of the tool's on.
    """

    def __init__(self, tool: Tool, truncate: Callable[[Result], Result]) -> None:
        self.tool = tool
        self.forks = tool.forks()
        self.passes_images = True
        self._truncate = truncate
        # Starting a sandbox may take longer than a call in it is allowed, above all on a busy machine.
        self._patience = max(tool.timeout, 60.0)
        self._slots = asyncio.Semaphore(tool.concurrency)
        self._cache: LRUCache[str, Result] | None = LRUCache(tool.cache) if tool.cache else None

    async def open(self, task: Task, seed: int) -> ToolSession:
        try:
            return await self._new_session("open", lambda: self.tool.open(task, seed))
        except InputError as error:
            raise InputError(f"the {self.tool} cannot serve task {task.id}: {error}") from None

    async def copy(self, session: ToolSession) -> ToolSession:
        return await self._new_session("copy", session.copy)

    async def close(self, session: ToolSession) -> None:
        try:
            await self._in_time(session.close(), self._patience)
        except Exception:
            logger.warning("A session of the %s failed to close", self.tool, exc_info=True)

    async def call(self, session: ToolSession, call: Call) -> Result:
        if self._cache is None:
            return await self._call(session, call)
        key = json.dumps([call.name, call.arguments], sort_keys=True, default=str)
        if (result := self._cache.get(key)) is None:
            result = await self._call(session, call)
            if result.status == "ok":
                self._cache[key] = result
        return result

    async def _new_session(self, method: str, make: Callable[[], Awaitable[ToolSession]]) -> ToolSession:
        async def attempt() -> ToolSession:
            try:
                return await self._in_time(make(), self._patience)
            except STOPS_THE_RUN:
                raise
            except (Exception, SystemExit) as error:  # The model has no part in opening or copying a session.
                raise InfrastructureError(describe(error)) from error

        session = await self._attempt(attempt, self.tool.retries)
        if not isinstance(session, ToolSession):
            raise TrainingError(f"the {self.tool} must return a ToolSession from `{method}`, not {session!r:.80}")
        return session

    async def _call(self, session: ToolSession, call: Call) -> Result:
        retries = self.tool.retries if self.forks == "stateless" else 0
        return self._truncate(await self._attempt(lambda: self._call_once(session, call), retries))

    async def _call_once(self, session: ToolSession, call: Call) -> Result:
        try:
            value = await self._in_time(session.call(call), self.tool.timeout)
        except CallError as error:
            return Result(f"Error: {error}", "invalid")
        except _Overdue as error:
            if self.tool.timeout_is_failure():
                raise
            return Result(f"Error: {call.name} {error}", "timeout")
        result = value if isinstance(value, Result) else Result(value)
        if not isinstance(result.text, str):
            raise TypeError(f"it returned {type(result.text).__name__}, not text")
        if not result.images:
            return result
        shown = result.images if self.passes_images else ()
        return replace(result, images=tuple(await asyncio.to_thread(list, map(as_image, shown))))

    async def _in_time(self, work: Awaitable[T], seconds: float) -> T:
        try:
            async with asyncio.timeout(seconds) as deadline:
                return await work
        except TimeoutError:
            if not deadline.expired():  # The tool's own, such as a socket's.
                raise
            raise _Overdue(f"timed out after {seconds:g} s") from None

    async def _attempt(self, work: Callable[[], Awaitable[T]], retries: int) -> T:
        attempt = 0
        while True:
            try:
                async with self._slots:
                    return await work()
            except STOPS_THE_RUN:
                raise
            except (Exception, SystemExit, asyncio.CancelledError) as error:
                # A tool's own CancelledError is its failure. Ours goes on, whatever the tool has turned it into.
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from error
                if not is_infrastructure(error) and not isinstance(error, asyncio.CancelledError):
                    raise
                if attempt == retries or not getattr(error, "repeatable", True):
                    raise InfrastructureError(f"{self.tool}: {describe(error)}") from error
            await asyncio.sleep(self.tool.backoff * 2**attempt)
            attempt += 1


class _Overdue(InfrastructureError):
    """Our deadline has passed, as opposed to a TimeoutError of the tool's own."""
