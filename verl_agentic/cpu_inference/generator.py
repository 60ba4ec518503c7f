"""The CPU generator's asynchronous API: callers wait on one event loop while a worker thread runs the model."""

import asyncio
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer

from verl_agentic.cpu_inference.images import ImageNumbers
from verl_agentic.cpu_inference.model_runner import ModelRunner
from verl_agentic.cpu_inference.requests import Generation, Limits, Request, Scoring
from verl_agentic.cpu_inference.scheduler import Scheduler
from verl_agentic.cpu_inference.weights import NamedTensors, Weights
from verl_agentic.errors import InputError, nearest
from verl_agentic.rollout.generator import Sample, Sampling
from verl_agentic.vision.tokens import Vision

DEFAULT_CACHE_BYTES = 3 * 2**29
# Before a pass, the generator waits until no request has come for GATHER_SECONDS, but at most GATHER_ROUNDS times.
GATHER_SECONDS = 0.003
GATHER_ROUNDS = 20


class CpuGenerator:
    """Implements `Generator` with continuous batching and a prefix cache.

    It takes `model` over: its attention and linear layers are replaced, and its weights are updated in place.

    `cache_tokens` bounds the cache (by default, at 1.5 GiB); only a single longer sequence makes it grow further.
    Batching changes results by rounding only. `deterministic` rules that out too, by running each request alone.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        *,
        max_num_seqs: int = 256,
        max_batched_tokens: int = 2048,
        cache_tokens: int | None = None,
        prefix_cache: bool = True,
        deterministic: bool = False,
    ) -> None:
        limits = {"max_num_seqs": max_num_seqs, "max_batched_tokens": max_batched_tokens, "cache_tokens": cache_tokens}
        for name, limit in limits.items():
            if limit is not None and limit < 1:
                raise InputError(f"The CPU generator's {name} must be at least 1, not {limit}.")
        self.tokenizer = tokenizer
        self._limits = Limits(model)
        runner = ModelRunner(model)
        self._weights = Weights(model)
        self._image_numbers = ImageNumbers()
        self._scheduler = Scheduler(
            runner,
            max_num_seqs=1 if deterministic else max_num_seqs,
            max_batched_tokens=max_batched_tokens,
            cache_tokens=cache_tokens or DEFAULT_CACHE_BYTES // runner.bytes_per_token,
            share=prefix_cache and not deterministic,
        )
        self._lock = threading.Lock()
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="generator")
        self._driver: asyncio.Task[None] | None = None
        self._waiting: dict[Request, asyncio.Future[None]] = {}
        self._paused = False

    @classmethod
    def load(
        cls,
        path: str,
        *,
        tokenizer_path: str | None = None,
        dtype: str = "auto",
        trust_remote_code: bool = False,
        override_config: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Self:
        """From a Hugging Face folder or name.

        The dtype `auto` is float32, as the trainer's weights are. Rounded to bfloat16, they lose most of an update.
        """
        dtypes = {"auto": torch.float32, "float32": torch.float32, "bfloat16": torch.bfloat16}
        if dtype not in dtypes:
            raise InputError(f"The CPU generator has no dtype '{dtype}'. {nearest(dtype, dtypes)}")
        auto_class = AutoModelForImageTextToText if Vision.of(path) else AutoModelForCausalLM
        model = auto_class.from_pretrained(
            path, dtype=dtypes[dtype], trust_remote_code=trust_remote_code, **(override_config or {})
        )
        tokenizer = AutoTokenizer.from_pretrained(tokenizer_path or path, trust_remote_code=trust_remote_code)
        return cls(model, tokenizer, **options)

    @property
    def tokens_computed(self) -> int:
        return self._scheduler.tokens_computed

    async def generate(self, prompt: Sequence[int], sampling: Sampling, route: str = "") -> Sample:
        """A sample that reaches the end of the model's context finishes with `length`."""
        sampling = self._limits.fitted(prompt, sampling)
        if sampling.max_tokens < 1:
            return Sample([], [], "length", version=self._scheduler.version)
        # It stays "aborted" unless it reaches an end of its own.
        sample = Sample([], [], "aborted", version=self._scheduler.version)
        tokens, images = self._image_numbers.keyed(prompt, sampling.images) if sampling.images else (list(prompt), None)
        await self._complete(Generation(tokens, sampling, self.tokenizer, sample, images=images))
        return sample

    async def score(self, prompt: Sequence[int], continuation: Sequence[int], route: str = "") -> list[float]:
        return (await self._score(prompt, continuation)).logprobs

    async def top_logprobs(
        self, prompt: Sequence[int], continuation: Sequence[int], k: int
    ) -> tuple[list[list[int]], list[list[float]]]:
        """In the place of each token of `continuation`, the `k` likeliest ids, and their log-probabilities."""
        request = await self._score(prompt, continuation, k)
        return request.top_ids, request.top_logprobs

    async def _score(self, prompt: Sequence[int], continuation: Sequence[int], top_k: int = 0) -> Scoring:
        self._limits.check(prompt, continuation)
        request = Scoring([*prompt, *continuation[:-1]], list(continuation), top_k=top_k)
        if request.continuation:
            await self._complete(request)
        return request

    def load_weights(self, named_tensors: NamedTensors, version: int, all_or_none: bool = False) -> None:
        """Takes any part of the model's state dict. Requests should be held with `abort` until all parts are in."""
        with self._lock:
            self._scheduler.change_version(version)
            self._weights.load(named_tensors, all_or_none)

    def load_adapter(self, named_tensors: NamedTensors, peft_config: Mapping[str, Any], version: int) -> None:
        """Takes a LoRA adapter under PEFT's names, in one call or in several with the same version."""
        with self._lock:
            self._scheduler.change_version(version)
            self._weights.load_adapter(named_tensors, peft_config, version)

    async def abort(self) -> None:
        """Ends the current samples as `aborted`. Scores and new requests wait for `resume`."""
        samples = [] if self._paused else [request for request in self._waiting if isinstance(request, Generation)]
        self._paused = True

        def end_samples() -> None:
            for request in samples:
                request.done = True

        await asyncio.wrap_future(self._worker.submit(end_samples))  # Queues behind the pass under way.
        self._wake_callers()

    def resume(self) -> None:
        """Call it on the event loop's thread."""
        self._paused = False
        self._start_driver()

    def release(self) -> None:
        """Frees the cache's memory. It grows back on demand."""
        with self._lock:
            self._scheduler.drop_cache()

    async def _complete(self, request: Request) -> None:
        self._waiting[request] = asyncio.get_running_loop().create_future()
        self._start_driver()
        try:
            await self._waiting[request]
        finally:
            request.done = True
            del self._waiting[request]

    def _start_driver(self) -> None:
        if self._waiting and (self._driver is None or self._driver.done()):
            self._driver = asyncio.create_task(self._drive())

    async def _drive(self) -> None:
        requests: list[Request] = []
        while self._waiting and not self._paused:
            await self._gather_arrivals(requests)
            if self._paused:
                return
            requests = list(self._waiting)
            try:
                await asyncio.wrap_future(self._worker.submit(self._step, requests))
            except Exception as error:
                for request in requests:
                    if (future := self._waiting.get(request)) and not future.done():
                        request.done = True
                        future.set_exception(error)
            self._wake_callers()

    async def _gather_arrivals(self, known: list[Request]) -> None:
        for _ in range(GATHER_ROUNDS):
            if known == list(self._waiting):
                return
            known = list(self._waiting)
            await asyncio.sleep(GATHER_SECONDS)

    def _step(self, requests: Sequence[Request]) -> None:
        with self._lock:
            self._scheduler.step(requests)

    def _wake_callers(self) -> None:
        for request, future in self._waiting.items():
            if request.done and not future.done():
                future.set_result(None)
