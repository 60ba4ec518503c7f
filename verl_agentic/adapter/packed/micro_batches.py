"""Cuts a rank's rows into micro-batches to pack, in step with the other ranks."""

import math
from typing import Any

import torch
import torch.distributed as dist
from tensordict import TensorDict
from verl.utils import tensordict_utils as tu
from verl.utils.device import get_device_id
from verl.utils.metric import Metric

from verl_agentic.adapter.engine.batch import OBSERVED
from verl_agentic.adapter.packed.batch import read_rows
from verl_agentic.training.packing import pack, split_by_budget, split_evenly


def split(data: TensorDict, group: Any, least_shrink: float, multiple: int = 1) -> list[list[int]] | None:
    """The rows of each micro-batch, or None on every rank if they are not `least_shrink` times their packed tokens.

    The ranks of `group` get equally many micro-batches, a multiple of `multiple`, so some may be empty.
    """
    contexts = [row.context for row in read_rows(data)[0]]
    parts = split_by_budget(contexts, data["max_token_len_per_gpu"])
    packed = sum(len(pack([contexts[row] for row in part]).tokens) for part in parts) if least_shrink else 0
    # The ranks wait for each other, so each kind of pass takes as long as its largest share.
    sizes = [len(parts), packed, data["input_ids"].values().numel()]
    count, packed, unpacked = all_reduce(sizes, dist.ReduceOp.MAX, group)
    if unpacked < least_shrink * packed:
        return None
    count = math.ceil(count / multiple) * multiple
    return parts if count == len(parts) else split_evenly(contexts, count)


def micro_batch(data: TensorDict, part: list[int]) -> TensorDict:
    """An empty part gets a masked row: verl expects every rank to call the loss, and report it, equally often."""
    rows = tu.index_select_tensor_dict(data, part or [0])
    for mask in () if part else {"loss_mask", "response_mask", OBSERVED} & set(rows.keys()):
        rows[mask] = torch.zeros_like(rows[mask])
    return rows


def total(count: int, data: TensorDict) -> Metric:
    """verl sums a metric over micro-batches, but averages it over ranks."""
    return Metric("sum", count * tu.get(data, "dp_size"))


def all_reduce(numbers: float | list[int], operation: Any, group: Any) -> Any:
    tensor = torch.tensor(numbers, device=get_device_id())
    dist.all_reduce(tensor, operation, group=group)
    return tensor.tolist()
