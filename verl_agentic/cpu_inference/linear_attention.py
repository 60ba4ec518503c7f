"""Qwen3.5's linear attention (Gated DeltaNet) over the prefix cache.

Its state is far too large to keep for every token. So the cache holds each token's inputs to the recurrence, and the
states after the latest chunks. A chunk starts from the last state on its path, and replays the inputs since then.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from verl_agentic.cpu_inference.attention import Batch, Chunk

LAYER_CLASSES = ("Qwen3_5GatedDeltaNet", "Qwen3_5MoeGatedDeltaNet")
SPARE_STATES = 16
"""States kept beyond those of the last pass, for forks and next turns."""


class LinearAttention:
    """Takes over the forward passes of a model's linear attention layers, if it has any."""

    def __init__(self, model: Any) -> None:
        self.layers = [module for module in model.modules() if type(module).__name__ in LAYER_CLASSES]
        self._states: dict[int, dict[int, Tensor]] = {}
        """By the slot of the last token that they have taken in, oldest first, and then by layer."""

    def install(self) -> None:
        for layer in self.layers:
            layer.forward = lambda hidden_states, layer=layer, **_: self._forward(layer, hidden_states[0])[None]

    def clear(self) -> None:
        self._states.clear()

    def begin(self, batch: Batch) -> None:
        """Call it before each pass."""
        self._batch = batch
        if self.layers:
            for slot in [*list(self._states)[: -len(batch.chunks) - SPARE_STATES], *batch.slots.tolist()]:
                self._states.pop(slot, None)  # The new tokens' slots may have been other tokens'.

    def _forward(self, layer: Any, hidden: Tensor) -> Tensor:
        batch = self._batch
        inputs = torch.cat([layer.in_proj_qkv(hidden), layer.in_proj_b(hidden), layer.in_proj_a(hidden)], dim=1)
        table = batch.cache.write(layer.layer_idx, batch.slots, inputs)
        read = torch.cat([self._read(layer, table, chunk) for chunk in batch.chunks])
        gated = layer.norm(read.reshape(-1, layer.head_v_dim), layer.in_proj_z(hidden).reshape(-1, layer.head_v_dim))
        return layer.out_proj(gated.view(len(hidden), -1))

    def _read(self, layer: Any, table: Tensor, chunk: Chunk) -> Tensor:
        """What the chunk's queries read from the state: [tokens, heads, width]."""
        start, state = chunk.start, None
        while start and (state := self._states.get(chunk.slots[start - 1], {}).get(layer.layer_idx)) is None:
            start -= 1
        tokens, heads, reach = len(chunk.slots) - start, layer.num_v_heads, layer.conv_kernel_size - 1
        mixed, beta, decay = table[chunk.slots[max(start - reach, 0) :]].split([layer.conv_dim, heads, heads], dim=1)
        mixed = functional.silu(layer.conv1d(mixed.T[None])[0, :, : len(mixed)]).T[-tokens:]
        query, key, value = mixed.split([layer.key_dim, layer.key_dim, layer.value_dim], dim=1)
        query, key = (
            part.reshape(1, tokens, -1, layer.head_k_dim).repeat_interleave(heads // layer.num_k_heads, dim=2)
            for part in (query, key)
        )
        rule = layer.recurrent_gated_delta_rule if tokens == 1 else layer.chunk_gated_delta_rule
        output, state = rule(
            query,
            key,
            value.reshape(1, tokens, heads, -1),
            g=-layer.A_log.float().exp() * functional.softplus(decay[None, -tokens:].float() + layer.dt_bias),
            beta=beta[None, -tokens:].sigmoid(),
            initial_state=state,
            output_final_state=True,
            use_qk_l2norm_in_kernel=True,
        )
        self._states.setdefault(chunk.slots[-1], {})[layer.layer_idx] = state
        return output[0, -len(chunk.tokens) :]
