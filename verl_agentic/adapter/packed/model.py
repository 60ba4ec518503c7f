"""Runs a transformers model on a packed tree, through its own layers and inside FSDP's hooks."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from verl_agentic.adapter.engine.vision import blank_inputs
from verl_agentic.adapter.packed.batch import PackedBatch
from verl_agentic.adapter.packed.head import score_tokens
from verl_agentic.adapter.packed.recompute import recomputing_forwards, without_recomputable
from verl_agentic.vision import tower
from verl_agentic.vision.tokens import KEY_STRIDE, Images

TreeAttention = Callable[[Tensor, Tensor, Tensor, float | None], Tensor]

ATTENTION_NAME = "verl_agentic_tree"


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, *, attend: TreeAttention, **options: Any
) -> tuple[Tensor, None]:
    return attend(query.to(value.dtype), key.to(value.dtype), value, options.get("scaling")).transpose(1, 2), None


AttentionInterface.register(ATTENTION_NAME, _attention)


def unwrap(module: Any) -> Any:
    """The transformers model inside FSDP1's and PEFT's wrappers."""
    module = getattr(module, "module", module)
    return module.get_base_model() if hasattr(module, "peft_config") else module


@contextmanager
def packed_forward(
    module: nn.Module,
    batch: PackedBatch,
    attend: TreeAttention,
    temperature: float,
    with_entropy: bool,
    images: Images | None = None,
    saves_memory: bool = True,
) -> Iterator[None]:
    """While this is open, `module(tokens)` gives the scores of the batch's trained tokens, by verl's names for them.

    Keep it open for the backward pass, in which gradient checkpointing runs the layers again. It replaces `forward`
    methods, as FSDP gathers a module's weights only while that module is being called.
    """
    model = unwrap(module)
    head, decoder = getattr(model, "lm_head", None), tower.language_model(model)
    recomputes = saves_memory and model.training and not model.is_gradient_checkpointing

    def forward(tokens: Tensor) -> dict[str, Tensor]:
        features = _features(model, tokens, images) if images else None
        with without_recomputable() if recomputes else nullcontext():
            hidden = tower.last_hidden(model, tokens, batch.positions, features, attend=attend)
        hidden = hidden.index_select(0, batch.scored)
        return {"values": model.score(hidden)[batch.sources, 0]} if head is None else head(hidden)

    def scores(hidden: Tensor) -> dict[str, Tensor]:
        scale = _logit_scale(model.config) / max(temperature, 1e-8)
        return score_tokens(hidden, model.lm_head.weight, batch.sources, batch.targets, scale, with_entropy)

    forwards: dict[nn.Module, Callable[..., Any]] = dict(recomputing_forwards(decoder)) if recomputes else {}
    last_mlp = decoder.layers[-1].mlp
    forwards[last_mlp] = partial(_only_at, batch.scored, forwards.get(last_mlp, last_mlp.forward))
    forwards[getattr(module, "module", module)] = forward
    if head is not None:
        forwards[head] = scores

    with ExitStack() as stack:
        stack.callback(setattr, decoder.config, "_attn_implementation", decoder.config._attn_implementation)
        decoder.config._attn_implementation = ATTENTION_NAME
        for part, replacement in forwards.items():
            stack.enter_context(forward_replaced(part, replacement))
        yield


def _features(model: Any, keys: Tensor, images: Images) -> Tensor:
    """A row for each image token among the keys, from one pass of the tower over the micro-batch's distinct images."""
    vision = images.vision
    inputs = vision.inputs(images.urls) if images.urls else blank_inputs(vision)
    features = tower.encode(model, {name: value.to(keys.device) for name, value in inputs.items()})
    starts = keys.new_tensor([0, *accumulate(map(vision.count, images.urls))])
    keys = keys[keys >= KEY_STRIDE]
    return features[starts[keys // KEY_STRIDE - 1] + keys % KEY_STRIDE]


def _only_at(scored: Tensor, mlp: Callable[[Tensor], Tensor], hidden: Tensor) -> Tensor:
    """Runs the last layer's MLP at the scored tokens alone, as nothing reads its output at the others."""
    output = mlp(hidden.index_select(1, scored))
    return torch.zeros_like(hidden, dtype=output.dtype).index_copy(1, scored, output)


def _logit_scale(config: Any) -> float:
    """Cohere's models multiply their logits, and Granite's divide them."""
    return getattr(config, "logit_scale", 1.0) / getattr(config, "logits_scaling", 1.0)


@contextmanager
def forward_replaced(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    own = vars(module).get("forward")
    module.forward = forward
    try:
        yield
    finally:
        del module.forward
        if own is not None:
            module.forward = own
