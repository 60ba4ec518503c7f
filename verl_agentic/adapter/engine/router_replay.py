"""The policy's passes and updates with router replay, in which a mixture of experts takes the experts it is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from verl_agentic.adapter.engine.batch import EngineCalls
from verl_agentic.adapter.engine.experts import ROUTED_EXPERTS, Experts
from verl_agentic.episode import Routing
from verl_agentic.errors import TrainingError
from verl_agentic.training.engine import PerToken
from verl_agentic.training.rows import Row

Outputs = dict[str, PerToken]


@dataclass
class NoReplay:
    """The model's own routers choose, if it has any."""

    calls: EngineCalls
    forward: Callable[..., Any]

    def infer(self, rows: Sequence[Row], **settings: Any) -> Outputs:
        return self.calls.infer(self.forward, rows, self.experts(rows), **settings)

    def experts(self, rows: Sequence[Row]) -> Experts | None:
        """Those that a pass over these rows replays."""
        return None

    def own_choice(self, rows: Sequence[Row]) -> Experts | None:
        """What leaves the choice to the routers, for a reference that runs in the policy's engine."""
        return None

    def end_step(self) -> None:
        pass


@dataclass
class GeneratorsReplay(NoReplay):
    """verl's R3: the experts that the generator chose. verl replays a row whole or not at all."""

    shape: tuple[int, int]

    def experts(self, rows: Sequence[Row]) -> Experts:
        for shape in {row.routing[0].token.shape for row in rows if row.routing} - {self.shape}:
            raise TrainingError(f"a token's experts have the shape {shape}, but {self.shape} by the model's config")
        return Experts([row.routing for row in rows], self.shape)

    def own_choice(self, rows: Sequence[Row]) -> Experts:
        return Experts([()] * len(rows), self.shape)


@dataclass
class RecordedReplay(NoReplay):
    """verl's R2: the experts that the policy chose in the step's first pass over the same tokens."""

    shape: tuple[int, int]
    _recorded: dict[tuple[bytes, tuple[str, ...]], Routing] = field(default_factory=dict)

    def infer(self, rows: Sequence[Row], **settings: Any) -> Outputs:
        if any(_key(row) in self._recorded for row in rows):
            return super().infer(rows, **settings)
        return self._record(rows, **settings)

    def experts(self, rows: Sequence[Row]) -> Experts:
        """A row that no pass has seen, such as one with another prompt, takes a pass of its own first."""
        if new := [row for row in rows if _key(row) not in self._recorded]:
            self._record(new, calculate_entropy=False)
        recorded = [self._recorded[_key(row)] for row in rows]
        # A recording leaves out the dense layers.
        return Experts([(each,) for each in recorded], recorded[0].token.shape if recorded else self.shape)

    def end_step(self) -> None:
        self._recorded.clear()

    def _record(self, rows: Sequence[Row], **settings: Any) -> Outputs:
        """verl records in a pass that is given no experts."""
        outputs = self.calls.infer(self.forward, rows, **settings)
        for row, experts in zip(rows, outputs.pop(ROUTED_EXPERTS), strict=True):
            narrow = experts.astype(np.min_scalar_type(experts.max()))
            self._recorded[_key(row)] = Routing(np.dtype((narrow.dtype, narrow.shape[1:])), 0, narrow.tobytes(), b"")
        return outputs


def _key(row: Row) -> tuple[bytes, tuple[str, ...]]:
    return row.ids.tobytes(), row.images
