"""Lays an episode's tokens out as arrays. That is done as its tree arrives, and again only if a plugin changes it."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from verl_agentic.episode import Episode, Group, Routing, Segment, Turn
from verl_agentic.rollout.routing import whole_routing


class RowLayout(NamedTuple):
    """The fields of a `Row`, but for its episode. All who ask get the same arrays, and must not write to them."""

    ids: np.ndarray
    prompt_length: int
    actions: np.ndarray
    trained: np.ndarray
    turn: np.ndarray
    sampled_logprobs: np.ndarray
    span: slice
    observed: np.ndarray
    images: tuple[str, ...]
    routing: tuple[Routing, ...]


class TokenSums(NamedTuple):
    """What metrics need of an episode's tokens."""

    response_tokens: int
    logprobs: list[float]
    """The sum of each segment of its actions."""
    logprob_count: int


class Layout(NamedTuple):
    rows: list[RowLayout]
    rows_as_sampled: list[RowLayout]
    """The same list, unless a row is trained after another prompt."""
    sums: TokenSums


_kept: WeakKeyDictionary[Episode, tuple[list[Any], Layout]] = WeakKeyDictionary()


def keep_layouts(groups: Iterable[Group]) -> None:
    """Lays these episodes out now, and keeps the arrays for as long as they live."""
    for group in groups:
        for episode in group.episodes:
            _kept[episode] = _inputs(episode), _lay_out(episode)


def row_layouts(episode: Episode, as_sampled: bool) -> list[RowLayout]:
    if layout := _kept_layout(episode):
        return layout.rows_as_sampled if as_sampled else layout.rows
    return _rows(episode, as_sampled)


def sampled_logprobs(episode: Episode) -> np.ndarray:
    """The generator's, as of the last time that its rows were asked for, which spares a walk over its turns."""
    rows = kept[1].rows if (kept := _kept.get(episode)) else _rows(episode, as_sampled=False)
    return rows[0].sampled_logprobs if len(rows) == 1 else np.concatenate([row.sampled_logprobs for row in rows])


def token_sums(episode: Episode) -> TokenSums:
    return layout.sums if (layout := _kept_layout(episode)) else _sums(episode)


def changes_context(episode: Episode) -> bool:
    """Whether any of its rows is trained after another prompt than it was sampled after."""
    return any(turn.trained_prompt is not None for turn in episode.turns)


def _kept_layout(episode: Episode) -> Layout | None:
    if not (kept := _kept.get(episode)):
        return None
    if (inputs := _inputs(episode)) != kept[0]:
        kept = _kept[episode] = inputs, _lay_out(episode)
    return kept[1]


def _inputs(episode: Episode) -> list[Any]:
    """All that a layout depends on. Segments are frozen, and compared by identity."""
    inputs: list[Any] = [episode.train_from, episode.trained, episode.replayed]
    for turn in episode.turns:
        inputs += turn.action
        inputs += turn.prompt, turn.trained_prompt, turn.observation, tuple(turn.predicted_positions)
    return inputs


def _lay_out(episode: Episode) -> Layout:
    rows = _rows(episode, as_sampled=False)
    return Layout(rows, _rows(episode, as_sampled=True) if changes_context(episode) else rows, _sums(episode))


def _sums(episode: Episode) -> TokenSums:
    logprobs = [segment.logprobs for turn in episode.turns for segment in turn.action]
    return TokenSums(episode.tokens, list(map(sum, logprobs)), sum(map(len, logprobs)))


def _rows(episode: Episode, as_sampled: bool) -> list[RowLayout]:
    rows = []
    position = sampled = turn_index = 0  # The response tokens, action tokens and turns of the earlier rows.
    turn_type = np.int16 if len(episode.turns) < 2**15 else np.int64
    for turns in episode.rows():
        pieces = [(turn_index + index, segment) for index, turn in enumerate(turns) for segment in turn.segments]
        segments = [segment for _, segment in pieces]
        lengths = [len(segment.ids) for segment in segments]
        actions = np.repeat(np.array([segment.kind == "action" for segment in segments], dtype=bool), lengths)
        if count := int(np.count_nonzero(actions)):
            prompt = turns[0].prompt if as_sampled else turns[0].trained_prompt or turns[0].prompt
            assert prompt is not None
            open_to_loss = (np.arange(position, position + len(actions)) >= episode.train_from) & episode.trained
            observed = _predicted(turns, len(actions)) & open_to_loss
            end = int(np.flatnonzero(actions | observed)[-1]) + 1
            ids = _joined([prompt.ids, *(segment.ids for segment in segments)], np.int64)[: len(prompt.ids) + end]
            within = [segment for segment, stop in zip(segments, accumulate(lengths), strict=True) if stop <= end]
            was_routed = prompt is turns[0].prompt and not episode.replayed
            row = RowLayout(
                ids=ids,
                prompt_length=len(prompt.ids),
                actions=actions[:end],
                trained=(actions & open_to_loss)[:end],
                turn=np.repeat(np.array([index for index, _ in pieces], turn_type), lengths)[:end],
                sampled_logprobs=np.zeros(count, np.float32) if episode.replayed else _logprobs(segments),
                span=slice(sampled, sampled + count),
                observed=observed[:end],
                images=tuple(image for segment in (prompt, *within) for image in segment.images),
                routing=whole_routing([prompt, *within], len(ids)) if was_routed else (),
            )
            rows.append(row)
        position, sampled, turn_index = position + sum(lengths), sampled + count, turn_index + len(turns)
    return rows


def _logprobs(segments: Sequence[Segment]) -> np.ndarray:
    return _joined([segment.logprobs for segment in segments], np.float32)


def _joined(runs: Sequence[Sequence[float]], dtype: type) -> np.ndarray:
    return np.concatenate([np.asarray(run) for run in runs if len(run)] or [np.empty(0)]).astype(dtype, copy=False)


def _predicted(turns: Sequence[Turn], tokens: int) -> np.ndarray:
    predicted = np.zeros(tokens, dtype=bool)
    if any(len(turn.predicted_positions) for turn in turns):
        for turn, end in zip(turns, accumulate(turn.tokens for turn in turns), strict=True):
            if turn.observation is not None and not turn.observation.images:  # Pixels are never predicted.
                predicted[end - len(turn.observation.ids) : end][list(turn.predicted_positions)] = True
    return predicted
