"""Keeping work from outliving whoever started it."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


async def together(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like `gather`, but when one part raises, the others have stopped before the error goes on."""
    parts = list(work)
    if len(parts) <= 1:
        return [await part for part in parts]
    tasks = [asyncio.create_task(part) for part in parts]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
        return [task.result() for task in tasks if task in done]
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


class Scope:
    """What a tree has running and open, also in tasks that its strategy started and lost track of."""

    def __init__(self) -> None:
        self._tasks: list[asyncio.Task[Any]] = []
        self._cleanups: list[Callable[[], Awaitable[None]]] = []
        self._closed = False

    @contextmanager
    def working(self) -> Iterator[None]:
        """Marks the current task as working for the tree, so that `close` cancels it."""
        task = asyncio.current_task()
        if self._closed or task is None:
            raise asyncio.CancelledError("the tree is grown")
        self._tasks.append(task)
        try:
            yield
        finally:
            self._tasks.remove(task)

    def on_close(self, cleanup: Callable[[], Awaitable[None]]) -> None:
        self._cleanups.append(cleanup)

    async def close(self) -> None:
        """Cancels what still works, and runs the cleanups to their end, even if the caller is cancelled."""
        self._closed = True
        closing = asyncio.create_task(self._close())
        try:
            await asyncio.shield(closing)
        except asyncio.CancelledError:
            await closing
            raise

    async def _close(self) -> None:
        for task in self._tasks:
            if not task.cancelling():  # A second cancellation would cut its own cleaning up short.
                task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        while self._cleanups:
            await self._cleanups.pop()()
