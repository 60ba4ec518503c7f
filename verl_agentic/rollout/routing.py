"""Keeps the experts that the generator chose, for router replay. Each token's are kept once in a row."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from verl_agentic.episode import Routing, Segment, Turn


def routed_tokens(turns: Sequence[Turn]) -> int:
    """How many of the first tokens of the last row have their experts already."""
    for turn in reversed(turns):
        for segment in reversed(turn.action):
            if len(segment.logprobs):
                return segment.routing.end if segment.routing else 0
        if turn.prompt is not None:
            break
    return 0


def routing_of(experts: np.ndarray, start: int, sampled: int, seen: dict[bytes, bytes]) -> Routing:
    """Of a request that sampled so many tokens. `seen` lets a tree's episodes share their prompt's experts."""
    context = experts[:-sampled].tobytes()
    token = np.dtype((experts.dtype, experts.shape[1:]))
    return Routing(token, start, seen.setdefault(context, context), experts[-sampled:].tobytes())


def whole_routing(segments: Sequence[Segment], tokens: int) -> tuple[Routing, ...]:
    """The experts of all a row's tokens but the last, which predicts nothing. It is empty if any lacks them."""
    parts: list[Routing] = []
    position = routed = 0
    for segment in segments:
        position += len(segment.ids)
        if routing := segment.routing:
            if (routing.start, routing.end) != (routed, position - 1):  # A plugin has moved the segment.
                return ()
            parts.append(routing)
            routed = routing.end
    return tuple(parts) if routed == tokens - 1 else ()


def with_routing_of(before: Sequence[Segment], action: Sequence[Segment]) -> list[Segment]:
    """An action that takes over the experts of the segments before it, as those are made into one prompt."""
    earlier = b"".join(own.routing.context + own.routing.predictors for own in before if own.routing)
    return [
        replace(own, routing=replace(own.routing, start=0, context=earlier + own.routing.context))
        if earlier and own.routing and own.routing.start * own.routing.token.itemsize == len(earlier)
        else own
        for own in action
    ]


@dataclass
class RoutedRequests:
    """For an agent that makes its own requests, and only afterwards says what its rows are."""

    seen: dict[bytes, bytes]
    _requests: list[tuple[list[int], np.ndarray]] = field(default_factory=list)

    def add(self, ids: list[int], experts: Sequence[np.ndarray]) -> None:
        """A prompt with its sampled tokens, and their experts in consecutive parts."""
        if experts:
            self._requests.append((ids, np.concatenate(experts)))

    def routing(self, row: list[int], sampled: int, routed: int) -> Routing | None:
        """For the row's last `sampled` tokens, from the first request that had all of the row."""
        for ids, experts in self._requests:
            if ids[: len(row)] == row:
                return routing_of(experts[routed : len(row) - 1], routed, sampled, self.seen)
        return None
