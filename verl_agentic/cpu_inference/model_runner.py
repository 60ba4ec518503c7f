"""Runs a Hugging Face causal language model on flat batches over the key-value cache."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from verl_agentic.cpu_inference.attention import Batch, Chunk, KvCache, cached_attention
from verl_agentic.cpu_inference.images import FeatureCache
from verl_agentic.cpu_inference.linear_attention import LinearAttention
from verl_agentic.errors import InputError
from verl_agentic.vision import tower

ATTENTION = "verl_agentic_cached"
LAYER_TYPES = {"full_attention", "sliding_attention"}
# A token's last hidden state is kept beside its keys, so a cached token can be sampled from or scored without a pass.
HIDDEN = "hidden"
TRANSPOSED_ROWS = range(2, 33)
PREPACKED_ROWS = range(33, 257)
ROW_MULTIPLE = 4


class ModelRunner:
    """Replaces the model's attention and linear layers by ours, or refuses a model whose logits that would change."""

    def __init__(self, model: Any) -> None:
        self._model = model.eval().requires_grad_(False)
        self._features, self._linear_attention = FeatureCache(model), LinearAttention(model)
        self._check_config()
        self.bytes_per_token = self._replace_layers()

    def compute(self, chunks: Sequence[Chunk], cache: KvCache) -> None:
        batch = Batch(chunks, cache, self._model.dtype)
        self._linear_attention.begin(batch)
        features = self._features.rows(batch.tokens, batch.images) if batch.images else None
        hidden = tower.last_hidden(self._model, batch.tokens, batch.positions, features, cached_batch=batch)
        cache.write(HIDDEN, batch.slots, hidden)

    def logits(self, slots: Sequence[int], cache: KvCache) -> Tensor:
        """In float32, of the token that follows each slot's."""
        return self._model.get_output_embeddings()(cache.tables[HIDDEN][list(slots)]).float()

    def drop_cache(self) -> None:
        self._features.clear()
        self._linear_attention.clear()
        for module in self._model.modules():
            if isinstance(module, SmallBatchLinear):
                module.prepacked = None

    def _check_config(self) -> None:
        config = self._model.config.get_text_config()
        known = LAYER_TYPES | ({"linear_attention"} if self._linear_attention.layers else set())
        if others := set(getattr(config, "layer_types", None) or ()) - known:
            raise self._refusal(f"it has layers of type {', '.join(sorted(others))}")
        if (getattr(config, "rope_parameters", None) or {}).get("rope_type") == "longrope":
            raise self._refusal("with longrope, a token's keys depend on the length of the sequence")
        # Qwen3.5 takes the interface without saying so, and `_replace_layers` proves it.
        if not (tower.language_model(self._model).is_backend_compatible() or self._linear_attention.layers):
            raise self._refusal("its attention cannot be replaced through transformers' AttentionInterface")

    @torch.inference_mode()
    def _replace_layers(self) -> int:
        """Installs our layers, proves on a few tokens that the logits stay the same, and weighs a token's cache."""
        tokens = [self._model.get_input_embeddings().num_embeddings // part for part in (2, 3, 5)]
        expected = self._model(input_ids=torch.tensor([tokens]), use_cache=False).logits[0].float()
        AttentionInterface.register(ATTENTION, cached_attention)
        tower.language_model(self._model).set_attn_implementation(ATTENTION)
        self._linear_attention.install()
        for module in self._model.modules():
            if type(module) is torch.nn.Linear and module.weight.dtype == torch.float32:
                module.__class__ = SmallBatchLinear
        cache = KvCache(len(tokens))
        self.compute([Chunk(tokens[:2], [0, 1])], cache)
        self.compute([Chunk(tokens[2:], [0, 1, 2])], cache)
        tolerance = 1e-3 if self._model.dtype == torch.float32 else 0.2
        if (self.logits([0, 1, 2], cache) - expected).norm() > tolerance * expected.norm():
            raise self._refusal("it does more than attention layers followed by a linear head")
        return sum(table[0].nbytes for table in cache.tables.values())

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"The CPU generator cannot run {type(self._model).__name__}: {reason}.")


class SmallBatchLinear(torch.nn.Linear):
    """A linear layer for the few rows of a decoding pass, where the BLAS would spend its time repacking the weight."""

    prepacked: Tensor | None = None
    """A copy of the weight in oneDNN's layout, made when first needed. Clear it when the weight changes."""

    def forward(self, input: Tensor) -> Tensor:
        rows = input.numel() // self.in_features
        if rows in TRANSPOSED_ROWS:
            padded = torch.nn.functional.pad(input.reshape(rows, -1), (0, 0, 0, -rows % ROW_MULTIPLE))
            output = (self.weight @ padded.T).T[:rows].contiguous().view(*input.shape[:-1], -1)
            return output if self.bias is None else output.add_(self.bias)
        if rows in PREPACKED_ROWS and torch.backends.mkldnn.is_available():
            if self.prepacked is None:
                self.prepacked = torch.ops.mkldnn._reorder_linear_weight(self.weight, rows)
            return torch.ops.mkldnn._linear_pointwise(input, self.prepacked, self.bias, "none", [], "")
        return super().forward(input)
