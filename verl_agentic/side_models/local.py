"""A side model loaded in this process. Each part, such as the generator, is loaded at its first use."""

import asyncio
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from verl_agentic.cpu_inference import CpuGenerator
from verl_agentic.cpu_inference.requests import Distribution, Generation, Limits
from verl_agentic.episode import Array, Message
from verl_agentic.errors import InputError
from verl_agentic.rollout.chat import Chat
from verl_agentic.rollout.generator import Sample, Sampling
from verl_agentic.side_models.encoders import Classifier, Embedder, load_weights
from verl_agentic.side_models.host import Host, ModelConfig, PromptTooLongError
from verl_agentic.side_models.replies import Action, without_reasoning

T = TypeVar("T")
CACHE_TOKENS = 8192


class LocalModel(Host):
    """Answers a side model's calls with its weights."""

    def __init__(self, model: ModelConfig) -> None:
        super().__init__(model)
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="side model")
        self._parts: dict[Callable[[ModelConfig], Any], Future[Any]] = {}

    async def chat(self, messages: list[Message], max_tokens: int, temperature: float, seed: int) -> str:
        return (await self.sample(messages, max_tokens, temperature, seed))[0]

    async def sample(
        self, messages: list[Message], max_tokens: int, temperature: float, seed: int
    ) -> tuple[str, list[float]]:
        chat, generator = await self._part(_load_chat), await self._part(_load_generator)
        sampling = Sampling(max_tokens, temperature, seed=seed, end_ids=chat.end_ids)
        sample = await generator.generate(await self._prompt(messages, 1), sampling)
        text = chat.decode(sample.ids[:-1] if sample.finish == "end" else sample.ids)
        return without_reasoning(text), sample.logprobs

    async def act(
        self,
        messages: list[Message],
        max_tokens: int,
        temperature: float,
        seed: int,
        tools: list[dict[str, Any]],
        stop: Sequence[str],
    ) -> Action:
        chat, generator = await self._part(_load_chat), await self._part(_load_generator)
        prompt = await self._prompt(messages, 1, tools)
        sampling = Sampling(max_tokens, temperature, seed=seed, stop=tuple(stop), end_ids=chat.end_ids)
        sample = await generator.generate(prompt, sampling)
        text = without_reasoning(chat.decode(sample.ids[:-1] if sample.finish == "end" else sample.ids))
        return Action(text, cut_off=sample.finish == "length", usage=(len(prompt), len(sample.ids)))

    async def choose(self, messages: list[Message], options: list[str]) -> list[float]:
        chat, generator = await self._part(_load_chat), await self._part(_load_generator)
        replies = [chat.encode(option) for option in options]
        prompt = await self._prompt(messages, max(map(len, replies)))
        scores = await asyncio.gather(*(generator.score(prompt, reply) for reply in replies))
        return _shares(replies, [sum(score) for score in scores])

    async def logprobs(self, context: list[int], continuation: list[int]) -> list[float]:
        return await (await self._part(_load_generator)).score(context, continuation)

    async def top_logprobs(
        self, context: list[int], continuation: list[int], k: int
    ) -> tuple[list[list[int]], list[list[float]]]:
        return await (await self._part(_load_generator)).top_logprobs(context, continuation, k)

    async def embed(self, texts: list[str]) -> Array:
        return await asyncio.wrap_future(self._worker.submit((await self._part(Embedder)).embed, texts))

    async def entails(self, pairs: list[tuple[str, str]]) -> list[float]:
        if not await self._part(_is_classifier):
            return await super().entails(pairs)
        return await asyncio.wrap_future(self._worker.submit((await self._part(Classifier)).entails, pairs))

    async def _prompt(self, messages: list[Message], room: int, tools: Sequence[dict[str, Any]] = ()) -> list[int]:
        """The messages' tokens, which must leave `room` for the reply."""
        chat, context = await self._part(_load_chat), await self._part(_context_length)
        text = chat.render(messages, tools)
        # Some templates open a reasoning block whatever `enable_thinking` says.
        ids = chat.encode_rendered(text + chat.reasoning.skip(text))
        if len(ids) + room > context:
            raise PromptTooLongError(f"a prompt of {len(ids)} tokens leaves no room in its context of {context}")
        return ids

    async def _part(self, load: Callable[[ModelConfig], T]) -> T:
        """Loads a part once. Loading goes on if its first caller gives up, and is tried again if it failed."""
        loading = self._parts.get(load)
        if loading is None or (loading.done() and loading.exception()):
            loading = self._parts[load] = self._worker.submit(load, self.model)
        return loading.result() if loading.done() else await asyncio.shield(asyncio.wrap_future(loading))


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


def _load_chat(model: ModelConfig) -> Chat:
    if not AutoTokenizer.from_pretrained(model.path).chat_template:
        raise InputError("it has no chat template, so it cannot reply. Name a chat model")
    # A reasoning model would spend a short reply on thinking, and begin no reply with an option.
    return Chat.load(model.path, options={"enable_thinking": False})


def _context_length(model: ModelConfig) -> int:
    config = AutoConfig.from_pretrained(model.path).get_text_config()
    return getattr(config, "max_position_embeddings", None) or sys.maxsize


def _is_classifier(model: ModelConfig) -> bool:
    architectures = AutoConfig.from_pretrained(model.path).architectures or ()
    return any(name.endswith("ForSequenceClassification") for name in architectures)


def _load_generator(model: ModelConfig) -> CpuGenerator | TransformersGenerator:
    names = AutoConfig.from_pretrained(model.path).architectures or ()
    if names and not any(name.endswith(("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")) for name in names):
        raise InputError(f"it is a {names[0]}, and only a causal language model can write or score text")
    tokenizer = AutoTokenizer.from_pretrained(model.path)
    if not model.gpus:
        try:
            return CpuGenerator(load_weights(AutoModelForCausalLM, model), tokenizer, cache_tokens=CACHE_TOKENS)
        except InputError:
            pass  # It cannot run this architecture. The weights are loaded again, as it may have changed them.
    return TransformersGenerator(load_weights(AutoModelForCausalLM, model), tokenizer)


def _shares(replies: Sequence[list[int]], logprobs: Sequence[float]) -> list[float]:
    """Each option's share of the probability.

    A reply that begins with "10" also begins with "1". It counts for the longer option alone.
    """
    weights = torch.tensor(logprobs, dtype=torch.float64).softmax(0).numpy()
    for index in sorted(range(len(replies)), key=lambda index: -len(replies[index])):
        own = replies[index]
        longer = [len(reply) > len(own) and reply[: len(own)] == own for reply in replies]
        weights[index] = max(0.0, weights[index] - weights[np.array(longer)].sum())
    return (weights / weights.sum()).tolist()
