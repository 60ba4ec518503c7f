"""Requests to sample and to score, their limits, and how each reads a row of logits."""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from verl_agentic.cpu_inference.images import PromptImages
from verl_agentic.cpu_inference.trie import TriePath
from verl_agentic.rollout.generator import Sample, Sampling

BUCKET = 256


class Distribution:
    """The next token's distribution.

    Log-probabilities and entropy are after temperature, and before bans, top-k and top-p, which shape draws only.
    """

    def __init__(self, logits: Tensor, sampling: Sampling) -> None:
        self.logprobs = (logits if sampling.temperature in (0, 1) else logits / sampling.temperature).log_softmax(0)
        if math.isnan(self.logprobs[0]):
            raise FloatingPointError("The model's logits are not finite: its weights may have diverged.")
        weights = _weights(self.logprobs, sampling)
        # Drawing a bucket and then a token in it needs no running sum over the whole vocabulary.
        if missing := -len(weights) % BUCKET:
            weights = torch.nn.functional.pad(weights, (0, missing))
        self._buckets = weights.view(-1, BUCKET)
        self._bucket_weights = self._buckets.sum(1)

    @staticmethod
    def settings(sampling: Sampling) -> tuple[object, ...]:
        """Requests that agree on these can draw from one distribution."""
        return sampling.temperature, sampling.top_p, sampling.top_k, sampling.banned_ids

    def draw(self, seed: int, position: int) -> int:
        coarse, fine = np.random.default_rng([position, seed % 2**64]).random(2)
        bucket = _invert_cdf(self._bucket_weights, coarse)
        return bucket * BUCKET + _invert_cdf(self._buckets[bucket], fine)

    def entropy(self, top_k: int, drawn: int) -> float:
        """The sum of -p log p over the `top_k` likeliest tokens and the drawn one, in nats and not renormalised."""
        tokens = {drawn, *self.logprobs.topk(min(top_k, len(self.logprobs))).indices.tolist()}
        return float(torch.special.entr(self.logprobs[sorted(tokens)].exp()).sum())


def _invert_cdf(weights: Tensor, uniform: float) -> int:
    cumulative = weights.numpy().cumsum(dtype=np.float64)
    return int(cumulative.searchsorted(uniform * cumulative[-1], side="right"))


def _weights(logprobs: Tensor, sampling: Sampling) -> Tensor:
    if sampling.banned_ids:
        logprobs = logprobs.index_fill(0, torch.tensor(sampling.banned_ids), -math.inf)
    weights = logprobs.softmax(0)
    top_k = sampling.top_k if sampling.temperature else 1
    if 0 < top_k < len(weights):
        weights = _only(weights, weights.topk(top_k).indices)
    if sampling.top_p < 1:
        weights = _only(weights, _nucleus(weights, sampling.top_p * float(weights.sum())))
    return weights


def _nucleus(weights: Tensor, mass: float) -> Tensor:
    """The fewest tokens that weigh `mass`. They are usually few, so this sorts no more than it must."""
    count = 64
    while True:
        top = weights.topk(min(count, len(weights)))
        cumulative = top.values.cumsum(0)
        if cumulative[-1] >= mass or count >= len(weights):
            return top.indices[: int((cumulative < mass).sum()) + 1]
        count *= 16


def _only(weights: Tensor, tokens: Tensor) -> Tensor:
    return torch.zeros_like(weights).index_copy_(0, tokens, weights[tokens])


class Limits:
    """A model's context length and vocabulary size. A request beyond them raises ValueError."""

    def __init__(self, model: Any) -> None:
        self.vocabulary: int = model.get_input_embeddings().num_embeddings
        self.context: int = getattr(model.config.get_text_config(), "max_position_embeddings", None) or sys.maxsize

    def check(self, prompt: Sequence[int], continuation: Sequence[int]) -> None:
        if len(prompt) == 0:
            raise ValueError("The prompt is empty.")
        if len(prompt) + len(continuation) > self.context:
            raise ValueError(
                f"A prompt of {len(prompt)} tokens leaves no room for {len(continuation)} more "
                f"in the model's context of {self.context}."
            )
        self._check_tokens(prompt)
        self._check_tokens(continuation)

    def fitted(self, prompt: Sequence[int], sampling: Sampling) -> Sampling:
        """The sampling, checked, and ending where the context does."""
        self.check(prompt, [0])  # There must be room for one token.
        if not (sampling.temperature >= 0 and 0 < sampling.top_p <= 1):
            raise ValueError(f"Sampling needs temperature >= 0 and 0 < top_p <= 1, unlike {sampling}.")
        self._check_tokens(sampling.banned_ids)
        if len(set(sampling.banned_ids)) == self.vocabulary:
            raise ValueError("Every token is banned.")
        max_tokens = min(sampling.max_tokens, self.context - len(prompt))
        return replace(sampling, max_tokens=max_tokens, banned_ids=tuple(sampling.banned_ids))

    def _check_tokens(self, tokens: Sequence[int]) -> None:
        if len(tokens) and not 0 <= min(tokens) <= max(tokens) < self.vocabulary:
            raise ValueError(f"A token id lies outside the model's vocabulary of {self.vocabulary}.")


@dataclass(eq=False)
class Request:
    """A sequence whose `tokens` must all be computed before its logits are read."""

    tokens: list[int]
    """With `images`, they are `Images.keys`."""
    images: PromptImages | None = field(default=None, kw_only=True)
    path: TriePath = field(default_factory=TriePath, init=False)
    done: bool = field(default=False, init=False)
    """Also set by a caller that no longer waits."""


@dataclass(eq=False)
class Scoring(Request):
    """A request for log-probabilities. `tokens` is the prompt and all of `continuation` but its last token."""

    continuation: list[int]
    logprobs: list[float] = field(default_factory=list)
    top_k: int = 0
    top_ids: list[list[int]] = field(default_factory=list)
    top_logprobs: list[list[float]] = field(default_factory=list)

    def read(self, rows: Iterator[Tensor]) -> None:
        """Takes a row of logits for each token of `continuation`."""
        for token in self.continuation:
            logprobs = next(rows).log_softmax(0)
            self.logprobs.append(float(logprobs[token]))
            if self.top_k:
                top = logprobs.topk(min(self.top_k, len(logprobs)))
                self.top_ids.append(top.indices.tolist())
                self.top_logprobs.append(top.values.tolist())
        self.done = True


@dataclass(eq=False)
class Generation(Request):
    """A request for a sample."""

    sampling: Sampling
    tokenizer: Any
    sample: Sample

    def advance(self, distribution: Distribution, version: int) -> None:
        sample, sampling = self.sample, self.sampling
        # The position counts the prompt, so asking again for the rest of a sample reuses no random number.
        token = distribution.draw(sampling.seed, len(self.tokens))
        self.tokens.append(token)
        sample.ids.append(token)
        sample.logprobs.append(float(distribution.logprobs[token]))
        sample.version = version
        if sampling.entropy_top_k > 0:
            sample.entropies.append(distribution.entropy(sampling.entropy_top_k, token))
        if token in sampling.end_ids:
            sample.finish = "end"
        elif sampling.stop and self._reached_stop():
            sample.finish = "stop"
        elif len(sample.ids) == sampling.max_tokens:
            sample.finish = "length"
        else:
            return
        self.done = True

    def _reached_stop(self) -> bool:
        # A token has at least one byte. One token more, as some decoders drop the first one's leading space.
        reach = max(len(stop.encode()) for stop in self.sampling.stop) + 1
        tail = self.tokenizer.decode(self.sample.ids[-reach:], clean_up_tokenization_spaces=False)
        return any(stop in tail for stop in self.sampling.stop)
