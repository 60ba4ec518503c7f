"""Episodes as the token sequences that an engine computes, and arrays moved between the two."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from verl_agentic.episode import Array, Episode, Group, Turn
from verl_agentic.errors import TrainingError


@dataclass(eq=False)
class Row:
    """A prompt and a response that ends with its last sampled or predicted token. The arrays lie over the response."""

    episode: Episode
    ids: np.ndarray
    prompt_length: int
    actions: np.ndarray
    """True at the tokens that were sampled."""
    trained: np.ndarray
    """True at those of them that reach the loss."""
    turn: np.ndarray
    """The index of each token's turn in the episode."""
    generator_logprobs: np.ndarray
    span: slice
    """Which of the episode's action tokens it holds."""
    observed: np.ndarray
    """The observation tokens that are trained: those of `Turn.predicted_positions`."""
    images: tuple[str, ...] = ()

    @property
    def rollout_logprobs(self) -> np.ndarray:
        """The generator's. A replayed episode has the old ones instead, so that no loss sees a mismatch in it."""
        return self.spread("old_logprobs") if self.episode.replayed else self.generator_logprobs

    def spread(self, name: str) -> np.ndarray:
        """The episode's array over this row's response, or zeros if it has none."""
        spread = np.zeros(len(self.actions), dtype=np.float32)
        value = np.asarray(self.episode.arrays.get(name, 0.0))
        spread[self.actions] = value[self.span] if value.ndim else value
        return spread

    def table(self, name: str, like: np.ndarray) -> np.ndarray:
        """The episode's table over this row's action tokens, or zeros if it has none."""
        wanted = (self.episode.action_tokens, *like.shape[1:])
        table = self.episode.tables.get(name, np.broadcast_to(0, wanted))
        if table.shape != wanted:
            raise TrainingError(
                f"the table `{name}` of episode {self.episode.id} has shape {table.shape}, not {wanted}"
            )
        return table[self.span].astype(np.int64 if like.dtype.kind in "iu" else np.float32)


def rows_of(groups: Iterable[Group], as_sampled: bool = False) -> list[Row]:
    return [row for group in groups for episode in group.episodes for row in episode_rows(episode, as_sampled)]


def changes_context(episode: Episode) -> bool:
    """Whether any of its rows is trained after another prompt than it was sampled after."""
    return any(turn.trained_prompt is not None for turn in episode.turns)


def episode_rows(episode: Episode, as_sampled: bool = False) -> Iterator[Row]:
    """The rows as they are trained, or `as_sampled`. The two differ only in their prompts."""
    position = sampled = turn_index = 0  # The response tokens, action tokens and turns of the earlier rows.
    for turns in episode.rows():
        pieces = [(turn_index + index, segment) for index, turn in enumerate(turns) for segment in turn.segments]
        lengths = [len(segment.ids) for _, segment in pieces]
        actions = np.repeat(np.array([segment.kind == "action" for _, segment in pieces], dtype=bool), lengths)
        if count := int(actions.sum()):
            prompt = turns[0].prompt if as_sampled else turns[0].trained_prompt or turns[0].prompt
            assert prompt is not None
            open_to_loss = (np.arange(position, position + len(actions)) >= episode.train_from) & episode.trained
            observed = _predicted(turns, len(actions)) & open_to_loss
            end = int(np.flatnonzero(actions | observed)[-1]) + 1
            actions = actions[:end]
            ids = _joined([prompt.ids, *(segment.ids for _, segment in pieces)], np.int64)[: len(prompt.ids) + end]
            logprobs = np.zeros(end, dtype=np.float32)
            if not episode.replayed:
                logprobs[actions] = _joined([segment.logprobs for _, segment in pieces], np.float32)
            trained = actions & open_to_loss[:end]
            turn = np.repeat([index for index, _ in pieces], lengths)[:end]
            span = slice(sampled, sampled + count)
            within = (segment for (_, segment), stop in zip(pieces, accumulate(lengths), strict=True) if stop <= end)
            images = tuple(image for segment in (prompt, *within) for image in segment.images)
            yield Row(episode, ids, len(prompt.ids), actions, trained, turn, logprobs, span, observed[:end], images)
        position, sampled, turn_index = position + sum(lengths), sampled + count, turn_index + len(turns)


def _joined(runs: Sequence[Sequence[float]], dtype: type) -> np.ndarray:
    return np.concatenate([np.asarray(run) for run in runs if len(run)] or [np.empty(0)]).astype(dtype, copy=False)


def _predicted(turns: Sequence[Turn], tokens: int) -> np.ndarray:
    predicted = np.zeros(tokens, dtype=bool)
    if any(len(turn.predicted_positions) for turn in turns):
        for turn, end in zip(turns, accumulate(turn.tokens for turn in turns), strict=True):
            if turn.observation is not None and not turn.observation.images:  # Pixels are never predicted.
                predicted[end - len(turn.observation.ids) : end][list(turn.predicted_positions)] = True
    return predicted


def by_episode(episodes: Iterable[Episode], rows: Sequence[Row], values: Iterable[np.ndarray]) -> dict[Episode, Array]:
    """Gathers `values`, which lie over each row's response, into an array over each episode's action tokens."""
    arrays = {episode: np.zeros(episode.action_tokens) for episode in episodes}
    for row, response in zip(rows, values, strict=True):
        arrays[row.episode][row.span] = response[: len(row.actions)][row.actions]
    return arrays


def store(name: str, groups: Iterable[Group], rows: Sequence[Row], values: Iterable[np.ndarray]) -> None:
    """Gathers `values` as `by_episode` does, and stores them as each episode's array `name`."""
    episodes = (episode for group in groups for episode in group.episodes)
    for episode, array in by_episode(episodes, rows, values).items():
        episode.arrays[name] = array
