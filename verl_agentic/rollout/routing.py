"""Keeps the experts that the generator chose, for router replay. Each token's are kept once in a row."""

from collections.abc import Sequence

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
