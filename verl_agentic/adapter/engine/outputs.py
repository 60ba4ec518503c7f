"""A forward pass's outputs on their way from the ranks to the driver."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tensordict import NonTensorData, NonTensorStack, TensorDict
from torch import Tensor
from verl.utils import tensordict_utils as tu

from verl_agentic.errors import TrainingError

AS_ARRAYS = "outputs_as_arrays"
"""The setting of a batch whose outputs the driver reads with `output_rows`."""


@dataclass(eq=False)
class _Arrays:
    """A rank's outputs by name, each with its rows end to end."""

    by_name: dict[str, np.ndarray]


def for_driver(output: TensorDict | None, data: TensorDict) -> TensorDict | None:
    """A rank's answer as arrays, which the driver reads in place. It would copy tensors thrice, and row by row."""
    if output is None or not tu.get(data, AS_ARRAYS):
        return output
    return tu.get_tensordict({AS_ARRAYS: NonTensorStack(NonTensorData(_arrays(output)))})


def output_rows(output: TensorDict, lengths: Sequence[int]) -> dict[str, list[np.ndarray]]:
    """Each output over each row of the batch, from all ranks' answers or from verl's own. They may be read-only."""
    ranks = tu.get(output, AS_ARRAYS) or [_arrays(output)]
    return {name: _rows([rank.by_name[name] for rank in ranks], lengths, name) for name in ranks[0].by_name}


def _arrays(output: TensorDict) -> _Arrays:
    tensors = {name: value.values().cpu() for name, value in output.items() if isinstance(value, Tensor)}
    return _Arrays({name: (own.float() if own.is_floating_point() else own).numpy() for name, own in tensors.items()})


def _rows(ranks: Sequence[np.ndarray], lengths: Sequence[int], name: str) -> list[np.ndarray]:
    rows, size = [], len(lengths) // len(ranks)
    for rank, values in enumerate(ranks):
        end = 0
        for length in lengths[rank * size : (rank + 1) * size]:
            rows.append(values[end : (end := end + length)])
        if end != len(values):
            raise TrainingError(f"the engine gave {len(values)} {name} for {end} tokens")
    return rows
