"""Continuous batching: each step is one forward pass over whatever the current requests still lack."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from verl_agentic.cpu_inference.attention import Chunk, KvCache
from verl_agentic.cpu_inference.model_runner import ModelRunner
from verl_agentic.cpu_inference.requests import Distribution, Generation, Request, Scoring
from verl_agentic.cpu_inference.trie import TokenTrie, TriePath

LOGIT_ROWS = 128


class Scheduler:
    """Chooses each pass's tokens and advances the requests. It is not thread-safe, so `CpuGenerator` locks it."""

    def __init__(
        self, runner: ModelRunner, *, max_num_seqs: int, max_batched_tokens: int, cache_tokens: int, share: bool
    ) -> None:
        self._runner = runner
        self._max_num_seqs = max_num_seqs
        self._max_batched_tokens = max_batched_tokens
        self._cache_tokens = cache_tokens
        self._share = share
        self._requests: list[Request] = []
        self.version = 0
        self.tokens_computed = 0
        self.drop_cache()

    def drop_cache(self) -> None:
        """Frees the cache's memory. Unfinished requests compute their tokens again."""
        self._trie = TokenTrie(self._cache_tokens, share=self._share)
        self._cache = KvCache(self._cache_tokens)
        self._runner.drop_cache()
        for request in self._requests:
            request.path = TriePath()

    def change_version(self, version: int) -> None:
        """A sample comes from one set of weights, so those that have begun end here as aborted."""
        self.version = version
        self.drop_cache()
        for request in self._requests:
            if isinstance(request, Generation) and request.sample.ids:
                request.done = True

    @torch.inference_mode()
    def step(self, requests: Sequence[Request]) -> None:
        """Advances `requests`, which come oldest first."""
        previous = self._requests
        self._requests = [request for request in requests if not request.done][: self._max_num_seqs]
        for request in previous:
            if request not in self._requests:
                self._trie.release(request.path)
        try:
            if chunks := self._schedule():
                self._runner.compute(chunks, self._cache)
                self.tokens_computed += sum(len(chunk.tokens) for chunk in chunks)
            ready = [request for request in self._requests if len(request.path) == len(request.tokens)]
            self._sample([request for request in ready if isinstance(request, Generation)])
            self._score([request for request in ready if isinstance(request, Scoring)])
        except BaseException:
            self.drop_cache()  # It may list tokens that were never computed.
            raise

    def _schedule(self) -> list[Chunk]:
        """The tokens that this pass computes, which get their slots here. Older requests are served first."""
        chunks = []
        budget = self._max_batched_tokens
        for rank, request in enumerate(self._requests):
            path = request.path
            self._trie.follow(path, request.tokens)
            if not self._make_room(len(request.tokens) - len(path), rank):
                self._trie.release(path)
                break
            if tokens := request.tokens[len(path) : len(path) + budget]:
                self._trie.extend(path, tokens)
                chunks.append(Chunk(tokens, path.slots, request.images))
                budget -= len(tokens)
        return chunks

    def _make_room(self, tokens: int, rank: int) -> bool:
        """Whether the cache has room for the request of this rank, after younger ones have given up their slots.

        The cache grows beyond its bound for the oldest request, so that one always advances.
        """
        if self._trie.room >= tokens:
            return True
        for younger in reversed(self._requests[rank + 1 :]):
            self._trie.release(younger.path)
            if self._trie.room >= tokens:
                return True
        if rank == 0:
            self._cache.capacity = self._trie.capacity = self._trie.capacity + tokens + self._trie.capacity // 4
        return rank == 0

    def _sample(self, requests: Sequence[Generation]) -> None:
        by_slot: dict[int, list[Generation]] = defaultdict(list)
        for request in requests:
            by_slot[request.path.slots[-1]].append(request)
        for logits, siblings in zip(self._logits(list(by_slot)), by_slot.values(), strict=True):
            distributions: dict[object, Distribution] = {}
            for request in siblings:
                settings = Distribution.settings(request.sampling)
                if settings not in distributions:
                    distributions[settings] = Distribution(logits, request.sampling)
                request.advance(distributions[settings], self.version)

    def _score(self, requests: Sequence[Scoring]) -> None:
        rows = self._logits([slot for request in requests for slot in request.path.slots[-len(request.continuation) :]])
        for request in requests:
            request.read(rows)

    def _logits(self, slots: Sequence[int]) -> Iterator[Tensor]:
        for first in range(0, len(slots), LOGIT_ROWS):
            yield from self._runner.logits(slots[first : first + LOGIT_ROWS], self._cache)
