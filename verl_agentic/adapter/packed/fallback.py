"""When a batch falls back to unpacked rows, because packing would change its result."""

import logging
from functools import cache
from typing import Any

import torch
from tensordict import TensorDict
from torch import nn
from verl.utils import tensordict_utils as tu
from verl.utils.model import extract_multi_modal_inputs

from verl_agentic.adapter.engine.batch import has_candidates
from verl_agentic.vision.tower import language_model

ARCHITECTURES = (
    "cohere",
    "gemma",
    "gemma3_text",
    "granite",
    "idefics3",
    "llama",
    "mistral",
    "mixtral",
    "olmo2",
    "phi3",
    "qwen2",
    "qwen2_5_vl",
    "qwen2_moe",
    "qwen2_vl",
    "qwen3",
    "qwen3_moe",
    "qwen3_vl",
    "smollm3",
)
"""Tested against rows. Another may mix tokens outside attention, or change its logits, without its config saying so."""


def fallback_reason(model: Any, data: TensorDict) -> str | None:
    """Why this model cannot run these rows packed, or None if it can."""
    return reason_in_request(data) or _in_model(model, longest_row=int(data["input_ids"].offsets().diff().max()))


@cache
def warn_once(reason: str) -> None:
    logging.getLogger("verl_agentic").warning("Computing each row on its own instead of packing trees: %s.", reason)


def reason_in_request(data: TensorDict) -> str | None:
    if tu.get(data, "sp_size", 1) > 1:
        return "Ulysses sequence parallelism is on"
    if not tu.get(data, "use_dynamic_bsz", True):
        return "use_dynamic_bsz is off, so there is no token budget"
    for option in ("use_fused_kernels", "calculate_sum_pi_squared"):
        if tu.get(data, option, False):
            return f"{option} is on"
    if tu.get(data, "distillation_use_topk", False) and not has_candidates(data):
        return "distillation_use_topk is on"
    if isinstance(data.get("temperature", None), torch.Tensor):
        return "each row has its own temperature"
    if not tu.get(data, "vision") and extract_multi_modal_inputs(data.get("multi_modal_inputs", [])):
        return "the rows have multimodal inputs"
    if not data["loss_mask"].is_nested:
        return "the loss mask is padded"
    positions, offsets = data["position_ids"].values(), data["input_ids"].offsets()
    counted = torch.arange(offsets[-1], device=offsets.device) - offsets[:-1].repeat_interleave(offsets.diff())
    if not torch.equal(torch.atleast_2d(positions)[0], counted):
        return "the rows' positions do not count up from 0"
    return None


def _in_model(model: Any, longest_row: int) -> str | None:
    config, decoder = model.config.get_text_config(), language_model(model)
    kinds = set(getattr(config, "layer_types", None) or ["sliding_attention"])
    if others := kinds - {"full_attention", "sliding_attention"}:
        return f"the model has {min(others)} layers"
    if model.config.model_type not in ARCHITECTURES:
        return f"the architecture {model.config.model_type} is not one of {', '.join(ARCHITECTURES)}"
    attention = (module for module in decoder.modules() if type(module).__name__.endswith("Attention"))
    if any(type(module).forward.__module__.startswith("verl.") for module in attention):
        return "verl has replaced the model's attention, for use_remove_padding"
    window = getattr(config, "sliding_window", None)
    if "sliding_attention" in kinds and window and window < longest_row:
        return f"rows are longer than the model's sliding window of {window} tokens"
    if getattr(config, "use_bidirectional_attention", False):
        return "the model's attention is not causal"
    if getattr(config, "final_logit_softcapping", None) or getattr(config, "attn_logit_softcapping", None):
        return "the model soft-caps its logits"
    dropouts = [config.attention_dropout, *(layer.p for layer in model.modules() if isinstance(layer, nn.Dropout))]
    if model.training and any(dropouts):
        return "the model has dropout, which rows draw independently"
    head = getattr(model, "lm_head", None)
    if not (hasattr(model, "score") or (isinstance(head, nn.Linear) and head.bias is None)):
        return "the model's output layer is not a plain matrix"
    return None
