"""Rows' experts on their way to a rank, where they become what verl's Megatron engine replays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from verl_agentic.episode import Routing

ROUTED_EXPERTS = "routed_experts"
"""verl's name for them, in a batch and in the output of a pass that records them."""


@dataclass(frozen=True)
class Experts:
    """Pickling sends those that several rows share only once."""

    rows: Sequence[Sequence[Routing]]
    """A row that has none is left to the model's own routers."""
    shape: tuple[int, ...]
    """The number of layers, and of experts that a token takes in each."""

    def placed(self, slots: Sequence[int | None]) -> "Experts":
        return replace(self, rows=[() if index is None else self.rows[index] for index in slots])

    def arrays(self, lengths: Sequence[int]) -> list[np.ndarray]:
        """For each row, by token, layer and choice. verl wants every token's, so the first experts fill any gap."""
        arrays = [np.tile(np.arange(self.shape[1], dtype=np.int16), (length, self.shape[0], 1)) for length in lengths]
        for array, parts in zip(arrays, self.rows, strict=True):
            for part in parts:
                array[part.start : part.end] = part.experts()
        return arrays
