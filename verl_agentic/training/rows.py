"""Episodes as the token sequences that an engine computes, and arrays moved between the two."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from verl_agentic.episode import Array, Episode, Group, Routing
from verl_agentic.errors import TrainingError
from verl_agentic.rollout.layout import row_layouts


@dataclass(eq=False, slots=True)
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
    sampled_logprobs: np.ndarray
    """The generator's, over the sampled tokens alone."""
    span: slice
    """Which of the episode's action tokens it holds."""
    observed: np.ndarray
    """The observation tokens that are trained: those of `Turn.predicted_positions`."""
    images: tuple[str, ...]
    routing: tuple[Routing, ...]
    """The generator's experts for all tokens but the last. It is empty if any of them has none."""

    @property
    def generator_logprobs(self) -> np.ndarray:
        return _spread(self.sampled_logprobs, self.actions)

    @property
    def rollout_logprobs(self) -> np.ndarray:
        return _spread(self.rollout_values(), self.actions)

    def rollout_values(self) -> Array | float:
        """The generator's. A replayed episode has the old ones instead, so that no loss sees a mismatch in it."""
        return self.values("old_logprobs") if self.episode.replayed else self.sampled_logprobs

    def values(self, name: str) -> Array | float:
        """The episode's array over this row's sampled tokens, or one number for all of them, by default 0."""
        value: Any = self.episode.arrays.get(name, 0.0)
        return np.asarray(value)[self.span] if is_array(value) else value

    def spread(self, name: str) -> np.ndarray:
        """The episode's array over this row's response, or zeros if it has none."""
        return _spread(self.values(name), self.actions)

    def table(self, name: str, like: np.ndarray) -> np.ndarray:
        """The episode's table over this row's action tokens, or zeros if it has none."""
        wanted = (self.episode.action_tokens, *like.shape[1:])
        table = self.episode.tables.get(name, np.broadcast_to(0, wanted))
        if table.shape != wanted:
            raise TrainingError(
                f"the table `{name}` of episode {self.episode.id} has shape {table.shape}, not {wanted}"
            )
        return table[self.span].astype(np.int64 if like.dtype.kind in "iu" else np.float32)


@dataclass(frozen=True, eq=False)
class Spread(Sequence[np.ndarray]):
    """For each row, an array over its response that is made only when it is read, such as on the row's rank."""

    values: Sequence[Array | float]
    """For each row, its sampled tokens' numbers, or one for all of them."""
    actions: Sequence[np.ndarray]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, row: Any) -> Any:
        return _spread(self.values[row], self.actions[row])

    def nonzero_under(self, masks: Sequence[np.ndarray]) -> list[bool]:
        """For each row, whether it has another number than 0 under its mask of sampled tokens."""
        return [
            bool(np.count_nonzero(self[row][mask]) if is_array(value) else np.float32(value) and np.count_nonzero(mask))
            for row, (value, mask) in enumerate(zip(self.values, masks, strict=True))
        ]


def _spread(values: Array | float, actions: np.ndarray) -> np.ndarray:
    spread = np.zeros(len(actions), dtype=np.float32)
    spread[actions] = values
    return spread


def is_array(value: Any) -> bool:
    """Whether an entry of `Episode.arrays` has a number for each token. It takes less time than `np.ndim`."""
    return not isinstance(value, float) and np.asarray(value).ndim > 0


def rows_of(groups: Iterable[Group], as_sampled: bool = False) -> list[Row]:
    return [row for group in groups for episode in group.episodes for row in episode_rows(episode, as_sampled)]


def episode_rows(episode: Episode, as_sampled: bool = False) -> Iterator[Row]:
    """The rows as they are trained, or `as_sampled`. The two differ only in their prompts."""
    for layout in row_layouts(episode, as_sampled):
        yield Row(episode, *layout)


def by_episode(episodes: Iterable[Episode], rows: Sequence[Row], values: Iterable[np.ndarray]) -> dict[Episode, Array]:
    """Gathers `values`, which lie over all the episodes' rows, into an array over each episode's action tokens."""
    parts: dict[Episode, dict[int, Array]] = {episode: {} for episode in episodes}
    for row, response in zip(rows, values, strict=True):  # An episode may be listed twice.
        parts[row.episode][row.span.start] = response[: len(row.actions)][row.actions].astype(np.float64)
    return {
        episode: own[0] if len(own) == 1 else np.concatenate([np.empty(0), *own.values()])
        for episode, own in parts.items()
    }


def store(name: str, groups: Iterable[Group], rows: Sequence[Row], values: Iterable[np.ndarray]) -> None:
    """Gathers `values` as `by_episode` does, and stores them as each episode's array `name`."""
    episodes = (episode for group in groups for episode in group.episodes)
    for episode, array in by_episode(episodes, rows, values).items():
        episode.arrays[name] = array
