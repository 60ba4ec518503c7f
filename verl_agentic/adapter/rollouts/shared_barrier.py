"""A dispatch's barrier in an actor of its own, so that it spans the rollout workers and outlives any of them."""

from dataclasses import dataclass
from typing import Any

from verl_agentic.rollout.barrier import LocalBarrier


class BarrierHost:
    """Holds a barrier for each dispatch that is still growing."""

    def __init__(self) -> None:
        self._barriers: dict[int, LocalBarrier] = {}
        self._ended: set[int] = set()

    async def call(self, dispatch: int, indices: range, method: str, *arguments: Any) -> Any:
        if dispatch in self._ended:  # A call of a worker that has died may arrive late.
            return None
        if dispatch not in self._barriers:
            self._barriers[dispatch] = LocalBarrier(len(indices), indices.start)
        return await getattr(self._barriers[dispatch], method)(*arguments)

    async def end(self, dispatch: int) -> None:
        self._ended.add(dispatch)
        self._barriers.pop(dispatch, None)


@dataclass(frozen=True)
class SharedBarrier:
    host: Any
    dispatch: int
    indices: range

    async def exchange(self, index: int, turn: int, value: Any) -> dict[int, Any]:
        return await self.host.call.remote(self.dispatch, self.indices, "exchange", index, turn, value)

    async def leave(self, index: int) -> None:
        await self.host.call.remote(self.dispatch, self.indices, "leave", index)
