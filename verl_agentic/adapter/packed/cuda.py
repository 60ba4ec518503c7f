"""verl's FSDP engines with tree-packed passes on CUDA. Import this module and set VERL_ENGINE_VENDOR=agentic."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from torch.nn.functional import pad
from verl.workers.engine import EngineRegistry
from verl.workers.engine.fsdp.transformer_impl import FSDPEngineWithLMHead, FSDPEngineWithValueHead

from verl_agentic.adapter.engine import VENDOR
from verl_agentic.adapter.packed.engine import PackingMixin

LEAST_SHRINK = 1.15
"""An estimate of what FlexAttention loses to the FlashAttention of verl's pass."""
BLOCK = 128
MIN_TOKENS = BLOCK + 1
"""Trees of more than one block share a compiled kernel, so a shorter one is padded rather than compiled for."""


class FlexTreeAttention:
    """Attention over a packed tree as one FlexAttention kernel, which skips the blocks that its mask empties.

    One mask serves all layers. Tensors are (1, heads, tokens, head size).
    """

    def __init__(self, subtree_ends: Tensor) -> None:
        self._tokens, size, device = len(subtree_ends), max(len(subtree_ends), MIN_TOKENS), subtree_ends.device
        # Each token of the padding sees only itself.
        subtree_ends = torch.cat([subtree_ends, torch.arange(self._tokens, size, device=device) + 1])
        self.block_mask = _block_mask(subtree_ends)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        attend = _fused(flex_attention, query.device.type)
        if self._tokens < MIN_TOKENS:
            query, key, value = (_padded(each) for each in (query, key, value))
        output = attend(query, key, value, block_mask=self.block_mask, scale=scale, enable_gqa=True)
        return output[:, :, : self._tokens]


def _block_mask(subtree_ends: Tensor) -> BlockMask:
    """Which blocks a tree fills and which it touches, from each block's first and last subtree end."""

    def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (query < subtree_ends[key])

    size = len(subtree_ends)
    earliest, latest = pad(subtree_ends, (0, -size % BLOCK)).view(-1, BLOCK).aminmax(dim=1)
    keys = torch.arange(0, size, BLOCK, device=subtree_ends.device)
    queries = keys[:, None]
    full = (keys < queries) & (queries + BLOCK <= earliest)
    partial = (keys <= queries) & (queries < latest) & ~full
    return BlockMask.from_kv_blocks(*_listed(partial), *_listed(full), BLOCK, sees, seq_lengths=(size, size))


def _listed(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """For each block of queries, how many blocks of keys are marked, and a list that begins with those."""
    marks = blocks[None, None].int()
    return marks.sum(-1, dtype=torch.int32), marks.argsort(dim=-1, descending=True, stable=True).int()


def _padded(states: Tensor) -> Tensor:
    """With the heads of a token side by side in memory, as the model's are: other strides would be compiled anew."""
    return pad(states.transpose(1, 2), (0, 0, 0, 0, 0, MIN_TOKENS - states.shape[2])).transpose(1, 2)


@cache
def _fused(function: Callable[..., Any], device_type: str) -> Callable[..., Any]:
    """Only when compiled does it avoid the dense matrix. On CPU it has no backward pass, and serves as a check."""
    return function if device_type == "cpu" else torch.compile(function, dynamic=True)


class CudaPackingMixin(PackingMixin):
    """Packing with the choices that suit a GPU."""

    tree_attention = FlexTreeAttention
    saves_memory = False  # It takes many small kernels, and gradient checkpointing saves more.
    least_shrink = LEAST_SHRINK


@EngineRegistry.register(model_type="language_model", backend=["fsdp", "fsdp2"], device="cuda", vendor=VENDOR)
class CudaEngine(CudaPackingMixin, FSDPEngineWithLMHead):
    """A policy's or a reference's."""


@EngineRegistry.register(model_type="value_model", backend=["fsdp", "fsdp2"], device="cuda", vendor=VENDOR)
class CudaValueEngine(CudaPackingMixin, FSDPEngineWithValueHead):
    """A critic's."""
