"""Log-probabilities of any tokens from logits whose vocabulary is split among Megatron's tensor-parallel ranks."""

from functools import partial

import torch
from megatron.core import parallel_state
from megatron.core.tensor_parallel import reduce_from_tensor_model_parallel_region, vocab_parallel_cross_entropy
from torch import Tensor
from verl.models.mcore.util import preprocess_bshd_engine, preprocess_thd_engine


def logprobs_at(logits: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
    """For each `i`, scores `targets[i]` under `softmax(logits[sources[i]])`. It overwrites the logits."""
    # Megatron's cross-entropy takes one target a row. That of token 0, plus its logit, is the row's log-sum-exp.
    rows = torch.arange(len(logits), device=logits.device)
    zeros = torch.zeros_like(rows)
    picked = _logits_at(logits, torch.cat([rows, sources]), torch.cat([zeros, targets]))
    log_sums = picked[: len(rows)] + vocab_parallel_cross_entropy(logits, zeros)
    return picked[len(rows) :] - log_sums[sources]


def _logits_at(logits: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
    width = logits.shape[1]
    is_held = tokens // width == parallel_state.get_tensor_model_parallel_rank()
    return reduce_from_tensor_model_parallel_region(torch.where(is_held, logits[rows, tokens % width].float(), 0))


def logprobs_in_rows(logits: Tensor, data_format: str, offsets: Tensor, places: Tensor, ids: Tensor) -> Tensor:
    """Scores `ids[i]` at token `places[i]` of the rows laid end to end, from the logits of verl's unpacked pass."""
    numbers = places.new_zeros(int(offsets[-1]))
    numbers[places] = torch.arange(len(places), device=places.device) + 1
    numbers = _laid_out_like(logits, data_format, torch.nested.nested_tensor_from_jagged(numbers, offsets))
    own = numbers[numbers > 0] - 1
    sources = torch.arange(len(own), device=own.device).repeat_interleave(ids.shape[1])
    scores = logprobs_at(logits[numbers > 0], sources, ids[own].flatten()).view(len(own), ids.shape[1])
    scores = scores.new_zeros(ids.shape).index_copy(0, own, scores)
    # With context parallelism, each rank has scored its own part of every row.
    return reduce_from_tensor_model_parallel_region(scores, parallel_state.get_context_parallel_group())


def _laid_out_like(logits: Tensor, data_format: str, rows: Tensor) -> Tensor:
    """Pads and shards nested rows as verl did the tokens."""
    if data_format == "bshd":
        length = logits.shape[1] * parallel_state.get_context_parallel_world_size()
        return preprocess_bshd_engine(rows, forced_max_seqlen=length)[0]
    lay_out = partial(preprocess_thd_engine, rows)
    plain = lay_out()[0]
    # verl does not tell a loss whether it has padded for FP8.
    return plain if plain.shape == logits.shape[:2] else lay_out(use_fp8_padding=True)[0]
