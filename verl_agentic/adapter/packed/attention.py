"""Attention over a packed tree on CPU, one block of keys at a time.

In depth-first order, a segment's keys are read by the segment itself and by its subtree, which follows it. So a segment
is one causal call of the fused kernel on slices, with nothing gathered, and the calls' results are merged by their
log-sum-exp. The backward pass needs only what ordinary fused attention saves.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

# Unlike `scaled_dot_product_attention`, the kernels behind it give and take the log-sum-exp.
_attend = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
_attend_backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward

# Overheads, counted in query-key pairs. They decide when short segments share one masked call.
CALL_COST = 2048
QUERY_COST = 24
MAX_MASKED_KEYS = 256


@dataclass(frozen=True)
class Block:
    """The keys `start:stop`, read by queries in `start:end`: by all later ones if `causal`, else through a mask."""

    start: int
    stop: int
    end: int
    causal: bool

    @property
    def cost(self) -> float:
        keys, queries = self.stop - self.start, self.end - self.start
        return CALL_COST + queries * (keys + QUERY_COST) - self.causal * keys * keys / 2


def plan_blocks(subtree_ends: np.ndarray) -> list[Block]:
    """A block for each segment, with neighbours joined where that is cheaper."""
    edges = [0, *(np.flatnonzero(np.diff(subtree_ends)) + 1).tolist(), len(subtree_ends)]
    blocks: list[Block] = []
    for start, stop in pairwise(edges):
        block = Block(start, stop, int(subtree_ends[start]), causal=True)
        if blocks:
            last = blocks[-1]
            joined = Block(last.start, stop, max(last.end, block.end), causal=False)
            if stop - last.start <= MAX_MASKED_KEYS and joined.cost <= last.cost + block.cost:
                blocks[-1] = joined
                continue
        blocks.append(block)
    return blocks


class SegmentAttention:
    """Attention for one tree, planned once for all layers. Tensors are (1, heads, tokens, head size)."""

    def __init__(self, subtree_ends: Tensor) -> None:
        self.calls = [
            (slice(block.start, block.end), slice(block.start, block.stop), _mask(block, subtree_ends))
            for block in plan_blocks(subtree_ends.numpy())
        ]

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        return _BlockwiseAttention.apply(query, key, value, scale, self.calls)


def _mask(block: Block, subtree_ends: Tensor) -> Tensor | None:
    if block.causal:
        return None
    queries, keys = torch.arange(block.start, block.end)[:, None], torch.arange(block.start, block.stop)
    return torch.where((keys <= queries) & (queries < subtree_ends[keys]), 0.0, -torch.inf)


class _BlockwiseAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float | None,
        calls: list[tuple[slice, slice, Tensor | None]],
    ) -> Tensor:
        output = torch.zeros_like(query, dtype=torch.float32)
        log_sum = torch.full(query.shape[:-1], -torch.inf)
        for queries, keys, mask in calls:
            part, part_log_sum = _attend(
                query[:, :, queries], key[:, :, keys], value[:, :, keys], 0.0, mask is None, attn_mask=mask, scale=scale
            )
            share = torch.sigmoid(part_log_sum - log_sum[:, :, queries])
            output[:, :, queries].lerp_(part.float(), share[..., None])
            log_sum[:, :, queries] = torch.logaddexp(log_sum[:, :, queries], part_log_sum)
        output = output.to(query.dtype)
        ctx.save_for_backward(query, key, value, output, log_sum)
        ctx.calls, ctx.scale = calls, scale
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, output, log_sum = ctx.saved_tensors
        grad_query = torch.zeros_like(query, dtype=torch.float32)
        grads = grad_query, torch.empty_like(key), torch.empty_like(value)
        # The kernel gives each key head to one thread, and there may be few. So each query head gets its own view.
        groups = key.shape[1], query.shape[1] // key.shape[1]
        grad, query, output, log_sum, grad_query = (
            each[0].unflatten(0, groups) for each in (grad, query, output, log_sum, grad_query)
        )
        key, value = (each[0, :, None].expand(*groups, -1, -1) for each in (key, value))
        for queries, keys, mask in ctx.calls:
            # Given the merged output and log-sum-exp, the kernel gives this block's exact share of the gradient.
            part, key_part, value_part = _attend_backward(
                grad[:, :, queries],
                query[:, :, queries],
                key[:, :, keys],
                value[:, :, keys],
                output[:, :, queries],
                log_sum[:, :, queries],
                0.0,
                mask is None,
                attn_mask=mask,
                scale=ctx.scale,
            )
            grad_query[:, :, queries] += part
            grads[1][0, :, keys], grads[2][0, :, keys] = key_part.sum(1), value_part.sum(1)
        return grads[0].to(query.dtype), grads[1], grads[2], None, None
