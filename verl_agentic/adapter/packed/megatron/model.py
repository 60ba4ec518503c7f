"""Runs Megatron's GPT model on a packed tree, through its own layers, wrappers and pipeline stages."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from megatron.core.packed_seq_params import PackedSeqParams
from megatron.core.tensor_parallel import gather_from_sequence_parallel_region, scatter_to_sequence_parallel_region
from torch import Tensor, nn
from torch.nn.functional import pad

from verl_agentic.adapter.packed.batch import PackedBatch
from verl_agentic.adapter.packed.model import TreeAttention, forward_replaced


@dataclass(kw_only=True)
class TreeParams(PackedSeqParams):
    """A micro-batch's tree, which Megatron hands to every layer as its `packed_seq_params`.

    It cannot be kept on the model: a pipeline starts later micro-batches before it recomputes an earlier one.
    """

    positions: Tensor
    scored: Tensor
    attend: TreeAttention


def tree_inputs(batch: PackedBatch, attention: Callable[[Tensor], TreeAttention], multiple: int) -> dict[str, Any]:
    """The model's arguments. Sequence parallelism needs a `multiple` of tokens; each one added sees only itself."""
    tokens, positions, scored = (
        pad(each, (0, -len(each) % multiple)) for each in (batch.tokens, batch.positions, batch.scored)
    )
    added = torch.arange(len(batch.tokens), len(tokens), device=tokens.device)
    tree = TreeParams(positions=positions, scored=scored, attend=attention(torch.cat([batch.subtree_ends, added + 1])))
    tree.max_seqlen_q = tree.max_seqlen_kv = int(positions.max()) + 1  # How many rotary angles Megatron makes.
    return {"input_ids": tokens[None], "position_ids": None, "attention_mask": None, "packed_seq_params": tree}


@contextmanager
def taking_trees(models: Sequence[Any]) -> Iterator[None]:
    """While this is open, these GPT models take `tree_inputs`, and their output layer sees only the scored tokens.

    Keep it open for the backward pass, in which recomputation runs the layers again.
    """
    with ExitStack() as stack:
        for model in models:
            stack.enter_context(model.decoder.register_forward_pre_hook(_with_tree_positions, with_kwargs=True))
            if model.post_process:
                stack.enter_context(model.decoder.register_forward_hook(_scored_only, with_kwargs=True))
            for layer in model.decoder.layers:
                attention = layer.self_attention
                forward = partial(_attention, attention.config.softmax_scale)
                stack.enter_context(forward_replaced(attention.core_attention, forward))
        yield


def _with_tree_positions(decoder: nn.Module, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
    """Megatron ignores position ids, and gives the nth token the nth rotary angles."""
    return args, kwargs | {"rotary_pos_emb": kwargs["rotary_pos_emb"][kwargs["packed_seq_params"].positions]}


def _scored_only(decoder: Any, args: tuple, kwargs: dict[str, Any], hidden: Tensor) -> Tensor:
    scored = kwargs["packed_seq_params"].scored
    if not decoder.config.sequence_parallel:
        return hidden.index_select(0, scored)
    whole = gather_from_sequence_parallel_region(hidden, tensor_parallel_output_grad=False)
    return scatter_to_sequence_parallel_region(whole.index_select(0, scored))


def _attention(
    scale: float | None, query: Tensor, key: Tensor, value: Tensor, mask: None, packed_seq_params: TreeParams, **_: Any
) -> Tensor:
    """Megatron's tensors are (tokens, 1, this rank's heads, head size), and may be slices of one projection."""
    query, key, value = (each[:, 0].contiguous()[None].transpose(1, 2) for each in (query, key, value))
    return packed_seq_params.attend(query, key, value, scale).permute(2, 0, 1, 3).flatten(2).contiguous()
