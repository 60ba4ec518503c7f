"""A side model loaded in this process. Each part, such as the generator, is loaded at its first use."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from verl_agentic.cpu_inference import CpuGenerator
from verl_agentic.cpu_inference.requests import Distribution, Generation, Limits
from verl_agentic.episode import Array, Message
from verl_agentic.errors import InputError
from verl_agentic.rollout.generator import Sample, Sampling
from verl_agentic.side_models.encoders import Classifier, Embedder, RewardModel, load_weights, placement
from verl_agentic.side_models.host import ModelConfig
from verl_agentic.side_models.token_host import TokenHost

CACHE_TOKENS = 8192


class LocalModel(TokenHost):
    """Answers a side model's calls with its weights."""

    async def generate(self, prompt: list[int], sampling: Sampling) -> Sample:
        return await (await self._part(_load_generator)).generate(prompt, sampling)

    async def logprobs(self, context: list[int], continuation: list[int]) -> list[float]:
        return await (await self._part(_load_generator)).score(context, continuation)

    async def top_logprobs(
        self, context: list[int], continuation: list[int], k: int
    ) -> tuple[list[list[int]], list[list[float]]]:
        return await (await self._part(_load_generator)).top_logprobs(context, continuation, k)

    async def embed(self, texts: list[str]) -> Array:
        return await asyncio.wrap_future(self._worker.submit((await self._part(Embedder)).embed, texts))

    async def score(self, messages: list[Message]) -> float:
        return await asyncio.wrap_future(self._worker.submit((await self._part(RewardModel)).score, messages))

    async def entails(self, pairs: list[tuple[str, str]]) -> list[float]:
        if not await self._part(_is_classifier):
            return await super().entails(pairs)
        return await asyncio.wrap_future(self._worker.submit((await self._part(Classifier)).entails, pairs))


class TransformersGenerator:
    """A generator on transformers' own forward pass, one request at a time.

    It serves on a GPU, and for the architectures that the CPU generator cannot run. The two draw the same samples.
    """

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._model, self._tokenizer = model, tokenizer
        self._limits = Limits(model)  # On a GPU, an index out of range would break every later request too.
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="generator")

    async def generate(self, prompt: Sequence[int], sampling: Sampling) -> Sample:
        return await asyncio.wrap_future(self._worker.submit(self._generate, prompt, sampling))

    async def score(self, prompt: Sequence[int], continuation: Sequence[int]) -> list[float]:
        logprobs = await asyncio.wrap_future(self._worker.submit(self._logprobs, prompt, continuation))
        return logprobs[list(range(len(continuation))), list(continuation)].tolist()

    async def top_logprobs(
        self, prompt: Sequence[int], continuation: Sequence[int], k: int
    ) -> tuple[list[list[int]], list[list[float]]]:
        logprobs = await asyncio.wrap_future(self._worker.submit(self._logprobs, prompt, continuation))
        top = logprobs.topk(min(k, logprobs.shape[1]))
        return top.indices.tolist(), top.values.tolist()

    @torch.inference_mode()
    def _generate(self, prompt: Sequence[int], sampling: Sampling) -> Sample:
        sampling = self._limits.fitted(prompt, sampling)
        request = Generation(list(prompt), sampling, self._tokenizer, Sample([], [], "length"))
        request.done, cache = sampling.max_tokens < 1, None
        while not request.done:
            ids = request.tokens if cache is None else request.tokens[-1:]
            output = self._forward(ids, 1, past_key_values=cache, use_cache=True)
            cache = getattr(output, "past_key_values", None)
            request.advance(Distribution(output.logits[0, -1].float().cpu(), sampling), version=0)
        return request.sample

    @torch.inference_mode()
    def _logprobs(self, prompt: Sequence[int], continuation: Sequence[int]) -> Tensor:
        self._limits.check(prompt, continuation)
        output = self._forward([*prompt, *continuation[:-1]], len(continuation), use_cache=False)
        return output.logits[0, -len(continuation) :].float().log_softmax(1)

    def _forward(self, ids: Sequence[int], kept: int, **options: Any) -> Any:
        return self._model(input_ids=torch.tensor([ids], device=self._model.device), logits_to_keep=kept, **options)


def _is_classifier(model: ModelConfig) -> bool:
    architectures = AutoConfig.from_pretrained(model.path).architectures or ()
    return any(name.endswith("ForSequenceClassification") for name in architectures)


def _load_generator(model: ModelConfig) -> CpuGenerator | TransformersGenerator:
    names = AutoConfig.from_pretrained(model.path).architectures or ()
    if names and not any(name.endswith(("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")) for name in names):
        raise InputError(f"it is a {names[0]}, and only a causal language model can write or score text")
    tokenizer = AutoTokenizer.from_pretrained(model.path)
    if placement(model)[0] == "cpu":
        try:
            return CpuGenerator(load_weights(AutoModelForCausalLM, model), tokenizer, cache_tokens=CACHE_TOKENS)
        except InputError:
            pass  # It cannot run this architecture. The weights are loaded again, as it may have changed them.
    return TransformersGenerator(load_weights(AutoModelForCausalLM, model), tokenizer)
