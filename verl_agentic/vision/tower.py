"""Runs a model's vision tower and its language model apart, so that an image is encoded once however many see it."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from verl_agentic.vision.tokens import KEY_STRIDE, QWEN


def language_model(model: Any) -> Any:
    """The stack of decoder layers, with or without a vision tower beside it."""
    base = model.base_model
    return getattr(base, "language_model", None) or getattr(base, "text_model", base)


def encode(model: Any, inputs: Mapping[str, Tensor]) -> Tensor:
    """[image tokens, levels, width]. Level 0 is the embedding, and Qwen3-VL adds the others after its first layers."""
    base = model.base_model
    if model.config.model_type not in QWEN:
        return base.get_image_features(**inputs, return_dict=True).pooler_output.flatten(0, 1)[:, None]
    output = base.visual(inputs["pixel_values"].type(base.visual.dtype), grid_thw=inputs["image_grid_thw"])
    return torch.stack([output.pooler_output, *(getattr(output, "deepstack_features", None) or ())], 1)


def last_hidden(model: Any, keys: Tensor, positions: Tensor, features: Tensor | None, **options: Any) -> Tensor:
    """The language model's output for one row of `Images.keys`. `features` has a row for each image token in it."""
    decoder, seen = language_model(model), keys >= KEY_STRIDE
    options |= {"position_ids": positions.unsqueeze(-2), "use_cache": False}
    if features is None:
        return decoder(input_ids=keys[None], **options).last_hidden_state[0]
    embeddings = decoder.get_input_embeddings()(keys.masked_fill(seen, 0))
    embeddings = embeddings.index_put((seen,), features[:, 0].to(embeddings.dtype))
    if further := features.unbind(1)[1:]:
        options |= {"visual_pos_masks": seen[None], "deepstack_visual_embeds": further}
    return decoder(inputs_embeds=embeddings[None], **options).last_hidden_state[0]
