"""What a fork inherits of its parent's turns. The two share segments, and nothing that can change."""

from collections.abc import Sequence
from dataclasses import replace

from verl_agentic.episode import Turn


def first_turns(turns: Sequence[Turn], count: int) -> list[Turn]:
    if not 0 <= count <= len(turns):
        raise ValueError(f"cannot fork after {count} turns of {len(turns)}")
    return [_copy(turn) for turn in turns[:count]]


def first_tokens(turns: Sequence[Turn], tokens: int) -> tuple[list[Turn], Turn | None]:
    """The turns that lie within the first response tokens, and the start of the one that the cut divides."""
    if not 0 <= tokens <= (total := sum(turn.tokens for turn in turns)):
        raise ValueError(f"cannot fork after {tokens} tokens of {total}")
    whole: list[Turn] = []
    for turn in turns:
        if tokens == 0:
            break
        # An unanswered turn that the cut ends with has its calls still to run.
        if tokens < turn.tokens or (tokens == turn.tokens and turn.observation is None):
            return whole, start_of(turn, tokens)
        whole.append(_copy(turn))
        tokens -= turn.tokens
    return whole, None


def _copy(turn: Turn) -> Turn:
    return replace(turn, action=[*turn.action], calls=[*turn.calls], results=[*turn.results], signals={**turn.signals})


def start_of(turn: Turn, tokens: int) -> Turn:
    action = []
    for segment in turn.action:
        if tokens > 0:
            action.append(segment.head(tokens))
        tokens -= len(segment.ids)
    if tokens > 0:
        raise ValueError("an episode cannot be forked inside an observation")
    start = Turn(turn.prompt, turn.context, action, state=turn.state, role=turn.role)
    return replace(start, trained_prompt=turn.trained_prompt, offered_tools=turn.offered_tools, note=turn.note)
