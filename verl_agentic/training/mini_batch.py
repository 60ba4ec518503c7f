"""One update's rows and normalizers. It counts tasks, so the number of rows never changes the gradient."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from verl_agentic.episode import Group
from verl_agentic.plugin.base import Context
from verl_agentic.training.config import Schedule
from verl_agentic.training.rows import Row, Spread, episode_rows, is_array

KEPT = "rollout_kept"
"""The array that is 0 at the tokens which verl's rollout correction rejects."""


@dataclass
class MiniBatch:
    """Rows with their arrays, unpadded."""

    rows: list[Row]
    names: list[str]
    """Each row's episode and task, for errors."""
    per_token: dict[str, Sequence[np.ndarray]]
    """For each row, an array over its response."""
    per_row: dict[str, np.ndarray]
    totals: dict[str, float]
    """The numbers that belong to the whole mini-batch, such as its divisors."""
    tables: dict[str, list[np.ndarray]] = field(default_factory=dict)
    """For each row, a table over its action tokens alone."""

    @classmethod
    def of(cls, groups: Sequence[Group]) -> MiniBatch:
        episodes = [episode for group in groups for episode in group.episodes]
        rows_by_episode = [list(episode_rows(episode)) for episode in episodes]
        rows = [row for own in rows_by_episode for row in own]
        # A selector may list an episode twice, so episodes are told apart by index.
        episode_of_row = np.repeat(np.arange(len(episodes)), [len(own) for own in rows_by_episode])
        group_of_row = np.repeat(np.arange(len(groups)), [len(group.episodes) for group in groups])[episode_of_row]
        masks = [row.trained & (row.spread(KEPT) > 0) if KEPT in row.episode.arrays else row.trained for row in rows]
        episode_tokens = np.bincount(episode_of_row, list(map(np.count_nonzero, masks))).astype(np.int64)

        # If any episode has a number for each token under a name, all of them are given so.
        stored = [item for episode in episodes for item in episode.arrays.items()]
        token_names = {"advantages"} | {name for name, value in stored if is_array(value)}
        row_names = {name for name, _ in stored} - token_names
        actions = [row.actions for row in rows]
        per_token: dict[str, Sequence[np.ndarray]] = {
            **{name: Spread([row.values(name) for row in rows], actions) for name in sorted(token_names - {KEPT})},
            "mask": masks,
            "actions": actions,
            "observed": [row.observed for row in rows],
            "turn": [row.turn for row in rows],
            "rollout_logprobs": Spread([row.rollout_values() for row in rows], actions),
        }
        per_row: dict[str, np.ndarray] = {
            name: np.array([row.episode.arrays.get(name, 0) for row in rows], np.float32) for name in row_names
        }
        per_row |= {
            "reward": np.array([row.episode.total_reward for row in rows], np.float32),
            "group": group_of_row,
            "episode": episode_of_row,
            "episode_tokens": episode_tokens[episode_of_row],
        }
        # As in verl, rejected tokens still count in the divisors.
        trained = np.array([np.count_nonzero(row.trained) for row in rows], np.int64)
        totals = {
            "tokens": float(max(1, trained.sum())),
            "episodes": float(max(1, len(np.unique(episode_of_row[trained > 0])))),
        }
        names = [
            f"episode {row.episode.id} of task {groups[index].task.id}"
            for row, index in zip(rows, group_of_row.tolist(), strict=True)
        ]
        examples = {name: table for row in rows for name, table in row.episode.tables.items()}
        tables = {name: [row.table(name, like) for row in rows] for name, like in examples.items()}
        return cls(rows, names, per_token, per_row, totals, tables)

    def select(self, wanted: np.ndarray) -> MiniBatch:
        """The rows where `wanted` is true. The divisors stay those of all rows."""
        indices = np.flatnonzero(wanted).tolist()

        def chosen(values: Sequence[Any]) -> Any:
            if isinstance(values, Spread):
                return Spread(chosen(values.values), chosen(values.actions))
            return [values[index] for index in indices]

        return MiniBatch(
            chosen(self.rows),
            chosen(self.names),
            {name: chosen(values) for name, values in self.per_token.items()},
            {name: values[indices] for name, values in self.per_row.items()},
            self.totals,
            {name: chosen(values) for name, values in self.tables.items()},
        )

    def padded(self) -> dict[str, Any]:
        """Everything but the tables as tensors, in the shapes that a loss sees."""
        import torch
        from torch.nn.utils.rnn import pad_sequence

        tokens = {
            name: pad_sequence([torch.tensor(row) for row in values], batch_first=True)
            for name, values in self.per_token.items()
        }
        tokens["turn"] = tokens["turn"].long()
        return tokens | {name: torch.tensor(value) for name, value in {**self.per_row, **self.totals}.items()}

    def add(self, values: Mapping[str, Any]) -> None:
        """Adds values that have the shapes of `padded`: one number, one for each row, or one for each position."""
        for name, value in values.items():
            array = np.asarray(value)
            if array.ndim == 0:
                self.totals[name] = float(array)
            elif array.ndim == 1:
                self.per_row[name] = array
            else:
                self.per_token[name] = [array[index, : len(row.actions)] for index, row in enumerate(self.rows)]


def cut_into_updates(groups: Sequence[Group], updates: int) -> list[Sequence[Group]]:
    """Cuts the groups into exactly `updates` parts. With too few groups, some parts are empty."""
    return [groups[len(groups) * index // updates : len(groups) * (index + 1) // updates] for index in range(updates)]


def mini_batches(groups: Sequence[Group], schedule: Schedule, context: Context) -> Iterator[tuple[MiniBatch, bool]]:
    """Yields each mini-batch of the step, and whether it is the last."""
    cuts: list[Sequence[Group]] = []
    for epoch in range(schedule.epochs):
        order = context.rng("shuffle", epoch).sample(groups, len(groups)) if schedule.shuffle else groups
        cuts += cut_into_updates(order, schedule.mini_batches)
    for index, cut in enumerate(cuts):
        yield MiniBatch.of(cut), index == len(cuts) - 1
