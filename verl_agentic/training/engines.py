"""Several trained models in one step. Each scores, and is trained on, only the turns of its own roles."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from verl_agentic.episode import Array, Episode, Group, Segment, Turn
from verl_agentic.rollout.generator import POLICY
from verl_agentic.training.engine import Engine, Metrics, PerToken
from verl_agentic.training.rows import Row

T = TypeVar("T")


@dataclass(frozen=True)
class Engines:
    """Stands in for one `Engine` in a step's forward passes. Updates go through `for_each_model`."""

    by_model: Mapping[str, Engine]
    """The policy's first."""
    model_of_role: Mapping[str, str]
    """Any other role is the policy's."""
    using: Callable[[str], AbstractContextManager[object]] = nullcontext
    """Is entered around each model's work, for models that share workers."""

    def model_of(self, turn: Turn) -> str:
        return self.model_of_role.get(turn.role, POLICY)

    def each(self, work: Callable[[str, Engine], T]) -> dict[str, T]:
        """Runs it for all models at once, as each has devices of its own."""

        def run(model: str) -> T:
            with self.using(model):
                return work(model, self.by_model[model])

        with ThreadPoolExecutor(len(self.by_model), thread_name_prefix="model") as pool:
            return dict(zip(self.by_model, pool.map(run, self.by_model), strict=True))

    def pause_generator(self) -> None:
        for engine in self.by_model.values():
            engine.pause_generator()

    def sync_generator(self) -> None:
        self.each(lambda _, engine: engine.sync_generator())

    def logprobs(self, rows: Sequence[Row]) -> PerToken:
        return self._forward(rows, lambda engine, own: [engine.logprobs(own)])[0]

    def logprobs_and_entropy(self, rows: Sequence[Row]) -> tuple[PerToken, PerToken]:
        logprobs, entropy = self._forward(rows, lambda engine, own: engine.logprobs_and_entropy(own), outputs=2)
        return logprobs, entropy

    def reference_logprobs(self, rows: Sequence[Row]) -> PerToken:
        return self._forward(rows, lambda engine, own: [engine.reference_logprobs(own)])[0]

    def values(self, rows: Sequence[Row]) -> PerToken:
        return self._forward(rows, lambda engine, own: [engine.values(own)])[0]

    # These two only do arithmetic on the episodes' arrays.

    def correct_for_generator(self, groups: Sequence[Group]) -> Metrics:
        return self.by_model[POLICY].correct_for_generator(groups)

    def penalize_divergence(self, groups: Sequence[Group], logprobs: Mapping[Episode, Array]) -> Metrics:
        return self.by_model[POLICY].penalize_divergence(groups, logprobs)

    def _forward(
        self, rows: Sequence[Row], forward: Callable[[Engine, Sequence[Row]], Sequence[PerToken]], outputs: int = 1
    ) -> list[PerToken]:
        """Each token gets its own model's numbers. A row in which several models speak goes to each of them."""
        merged = [[np.zeros(len(row.actions), np.float32) for row in rows] for _ in range(outputs)]
        speakers = [np.array([self.model_of(turn) for turn in row.episode.turns]) for row in rows]

        def fill(model: str, engine: Engine) -> None:
            masks = [(speaker == model)[row.turn] for row, speaker in zip(rows, speakers, strict=True)]
            if indices := [index for index, row in enumerate(rows) if row.actions[masks[index]].any()]:
                for into, computed in zip(merged, forward(engine, [rows[index] for index in indices]), strict=True):
                    for index, values in zip(indices, computed, strict=True):
                        into[index][masks[index]] = values[: len(masks[index])][masks[index]]

        self.each(fill)
        return merged


def for_each_model(
    engine: Engine | Engines, groups: Sequence[Group], update: Callable[[Engine, Sequence[Group]], Metrics]
) -> Metrics:
    """Updates each model on its share of the groups. All metrics but the policy's are under `models/NAME/`."""
    if not isinstance(engine, Engines):
        return update(engine, groups)

    def update_one(model: str, own: Engine) -> Metrics:
        def is_own(turn: Turn) -> bool:
            return engine.model_of(turn) == model

        return update(own, [replace(group, episodes=[_share(e, is_own) for e in group.episodes]) for group in groups])

    return {
        name if model == POLICY else f"models/{model}/{name}": value
        for model, metrics in engine.each(update_one).items()
        for name, value in metrics.items()
    }


def _share(episode: Episode, is_own: Callable[[Turn], bool]) -> Episode:
    """The episode as one model sees it: what the others sampled is only context, and has no numbers."""
    if all(own := [is_own(turn) for turn in episode.turns]):
        return episode
    kept = episode.per_token(own) > 0
    return replace(
        episode,
        turns=[turn if is_own(turn) else _as_context(turn) for turn in episode.turns],
        arrays={name: np.asarray(value)[kept] if np.ndim(value) else value for name, value in episode.arrays.items()},
        tables={name: table[kept] for name, table in episode.tables.items()},
    )


def _as_context(turn: Turn) -> Turn:
    action = [Segment("forced", segment.ids, images=segment.images) for segment in turn.action]
    return replace(turn, action=action, predicted_positions=())
