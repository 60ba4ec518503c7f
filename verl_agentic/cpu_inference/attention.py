"""Attention for a flat batch of new tokens, each over its own ancestors in the key-value cache."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import Any

import numpy as np
import torch
from torch import Tensor

from verl_agentic.cpu_inference.images import PromptImages
from verl_agentic.errors import InputError
from verl_agentic.vision.tokens import QWEN

# What a block costs besides its query-key pairs, in units of one such pair.
CALL_COST = 250
GATHER_COST = 4
# Longer chunks are cut, so that their early tokens skip the later keys.
MAX_BLOCK_QUERIES = 128
# Beyond this length, siblings do better to read their shared prefix once, in a block.
MAX_SPARSE_KEYS = 512


@dataclass
class Chunk:
    """Consecutive new tokens of one sequence."""

    tokens: list[int]
    slots: list[int]
    """The cache's slots of the whole sequence so far. The last ones are those of `tokens`."""
    images: PromptImages | None = None

    @property
    def start(self) -> int:
        return len(self.slots) - len(self.tokens)

    def positions(self) -> np.ndarray:
        """In time, height and width, which differ only within an image."""
        span = self.start, len(self.slots)
        return self.images.positions(*span) if self.images else np.tile(np.arange(*span), (3, 1))

    def pieces(self, size: int) -> Iterator["Chunk"]:
        for first in range(0, len(self.tokens), size):
            yield Chunk(self.tokens[first : first + size], self.slots[: self.start + first + size], self.images)


class KvCache:
    """The key-value cache: named tables with a row for each slot. A row takes memory only once it is written."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.tables: dict[int | str, Tensor] = {}

    def write(self, name: int | str, slots: Tensor, rows: Tensor) -> Tensor:
        table = self.tables.get(name, rows[:0])
        if len(table) < self.capacity:
            self.tables[name] = rows.new_empty(self.capacity, *rows.shape[1:])
            self.tables[name][: len(table)] = table
        return self.tables[name].index_copy_(0, slots, rows)


@dataclass
class Block:
    """Chunks that attend in one masked call over the union of their keys, so that a shared prefix is read once."""

    chunks: list[Chunk]
    queries: int
    keys: Tensor
    _masks: dict[int | None, Tensor] = field(default_factory=dict)

    def mask(self, window: int | None, heads_per_key: int, dtype: torch.dtype) -> Tensor:
        if window not in self._masks:
            visible = np.concatenate([self._visible(chunk, window) for chunk in self.chunks])
            self._masks[window] = torch.from_numpy(np.where(visible, 0, -np.inf)).to(dtype).repeat(heads_per_key, 1)
        return self._masks[window]

    def _visible(self, chunk: Chunk, window: int | None) -> np.ndarray:
        positions = np.arange(len(chunk.slots))
        distance = positions[chunk.start :, None] - positions
        visible = np.zeros((len(chunk.tokens), len(self.keys)), dtype=bool)
        columns = np.searchsorted(self.keys.numpy(), chunk.slots) if len(self.chunks) > 1 else positions
        visible[:, columns] = (distance >= 0) & (distance < (window or len(positions)))
        return visible


def _cost(queries: int, keys: int) -> int:
    return CALL_COST + keys * (GATHER_COST + queries)


def _block(chunks: list[Chunk], queries: int, keys: set[int]) -> Block:
    # A lone chunk reads its keys in order of position, so its sums do not depend on which slots it was given.
    return Block(chunks, queries, torch.tensor(sorted(keys) if len(chunks) > 1 else chunks[0].slots))


def plan_blocks(chunks: Sequence[Chunk]) -> Iterator[Block]:
    """Sorts chunks so that relatives are neighbours, and joins neighbours while that costs less than a call each."""
    members: list[Chunk] = []
    queries, keys = 0, set[int]()
    pieces = (piece for chunk in chunks for piece in chunk.pieces(MAX_BLOCK_QUERIES))
    for chunk in sorted(pieces, key=lambda piece: piece.slots):
        together = _cost(queries + len(chunk.tokens), len(keys.union(chunk.slots)))
        if members and together > _cost(queries, len(keys)) + _cost(len(chunk.tokens), len(chunk.slots)):
            yield _block(members, queries, keys)
            members, queries, keys = [], 0, set()
        members.append(chunk)
        queries += len(chunk.tokens)
        keys.update(chunk.slots)
    if members:
        yield _block(members, queries, keys)


class SparseAttention:
    """Attention for chunks of one token, all in one sparse product that reads the cache in place.

    It is planned once for all layers with the same heads and window. A table is [slots, 2, key heads, width].
    """

    def __init__(self, visible_slots: Sequence[Sequence[int]], heads: int, table: Tensor) -> None:
        capacity, _, key_heads, _ = table.shape
        key_head = np.arange(heads)[:, None] // (heads // key_heads)
        # A row for each token and head, whose columns are rows of the table seen as [everything, width].
        columns = [(np.sort(slots) * 2 * key_heads + key_head).ravel() for slots in visible_slots]
        keys = torch.from_numpy(np.concatenate(columns))
        lengths = torch.tensor([len(slots) for slots in visible_slots]).repeat_interleave(heads)
        self._offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
        self._values = keys + key_heads
        filled = torch.arange(int(lengths.max())) < lengths[:, None]
        self._places = filled.flatten().nonzero()[:, 0]
        self._padded = torch.full(filled.shape, -torch.inf)
        with warnings.catch_warnings(action="ignore"):  # That sparse tensors are in beta.
            size = (len(lengths), capacity * 2 * key_heads)
            self._pattern = torch.sparse_csr_tensor(self._offsets, keys, torch.zeros(len(keys)), size)

    def __call__(self, query: Tensor, table: Tensor, scale: float | None) -> Tensor:
        """Takes and gives [tokens, heads, width]."""
        width = query.shape[-1]
        rows = table.view(-1, width)
        scores = torch.sparse.sampled_addmm(
            self._pattern, query.reshape(-1, width), rows.T, beta=0, alpha=scale or width**-0.5
        )
        self._padded.view(-1).index_copy_(0, self._places, scores.values())
        weights = self._padded.softmax(1).view(-1).index_select(0, self._places)
        return torch.nn.functional.embedding_bag(
            self._values, rows, self._offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
        ).view(query.shape)


class Batch:
    """One forward pass: its tokens in a single row. Chunks that attend sparsely come first, then the blocks."""

    def __init__(self, chunks: Sequence[Chunk], cache: KvCache, dtype: torch.dtype) -> None:
        sparse = len(chunks) > 1 and dtype == torch.float32  # A lone chunk stays in a block, where it sums in order.

        def is_single(chunk: Chunk) -> bool:
            return sparse and len(chunk.tokens) == 1 and len(chunk.slots) <= MAX_SPARSE_KEYS

        self.cache = cache
        self.singles = list(filter(is_single, chunks))
        self.blocks = list(plan_blocks(list(filterfalse(is_single, chunks))))
        self._plans: dict[tuple[object, ...], SparseAttention] = {}
        self.chunks = chunks = [*self.singles, *(chunk for block in self.blocks for chunk in block.chunks)]
        self.tokens = torch.tensor([token for chunk in chunks for token in chunk.tokens])
        self.positions = torch.tensor([index for chunk in chunks for index in range(chunk.start, len(chunk.slots))])
        self.images = [chunk.images for chunk in chunks if chunk.images]
        if self.images and self.images[0].vision.model_type in QWEN:
            self.positions = torch.from_numpy(np.concatenate([chunk.positions() for chunk in chunks], axis=1))
        self.slots = torch.tensor([slot for chunk in chunks for slot in chunk.slots[chunk.start :]])

    def sparse_attention(self, window: int | None, heads: int, table: Tensor) -> SparseAttention:
        if (key := (window, heads, table.shape)) not in self._plans:
            self._plans[key] = SparseAttention([chunk.slots[-(window or 0) :] for chunk in self.singles], heads, table)
        return self._plans[key]


def cached_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    cached_batch: Batch | None = None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """For transformers' `AttentionInterface`: takes [1, heads, tokens, width], gives [1, tokens, heads, width]."""
    caps_or_sinks = options.get("softcap") is not None or options.get("s_aux") is not None
    if cached_batch is None or key.shape != value.shape or caps_or_sinks:
        raise InputError(f"The CPU generator supports plain softmax attention only, unlike {type(module).__name__}.")
    _, heads, _, width = query.shape
    key_heads = key.shape[1]
    # All new keys are stored before any is read: a chunk may continue another chunk of the same pass.
    table = cached_batch.cache.write(module.layer_idx, cached_batch.slots, torch.cat([key, value]).permute(2, 0, 1, 3))
    outputs = []
    singles, *others = query.split([len(cached_batch.singles), *(block.queries for block in cached_batch.blocks)], 2)
    if cached_batch.singles:
        attend = cached_batch.sparse_attention(sliding_window, heads, table)
        outputs.append(attend(singles[0].transpose(0, 1), table, scaling)[None])
    for block, queries in zip(cached_batch.blocks, others, strict=True):
        keys, values = table.index_select(0, block.keys).permute(1, 2, 0, 3).split(1)
        # Heads that share a key head become more rows of one product.
        output = torch.nn.functional.scaled_dot_product_attention(
            queries.reshape(1, key_heads, -1, width),
            keys,
            values,
            block.mask(sliding_window, heads // key_heads, query.dtype),
            scale=scaling,
        )
        outputs.append(output.reshape(1, heads, -1, width).transpose(1, 2))
    return torch.cat(outputs, dim=1), None
