"""The base of the hosts that render a side model's prompts themselves, and ask it in token ids."""

import asyncio
import sys
from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from transformers import AutoConfig, AutoTokenizer

from verl_agentic.episode import Message
from verl_agentic.errors import InputError
from verl_agentic.rollout.chat import Chat
from verl_agentic.rollout.generator import Sample, Sampling
from verl_agentic.side_models.host import Host, ModelConfig, PromptTooLongError
from verl_agentic.side_models.replies import Action, without_reasoning

T = TypeVar("T")


class TokenHost(Host):
    """Answers the calls that take messages with the model's own chat template, `generate` and `logprobs`."""

    def __init__(self, model: ModelConfig) -> None:
        super().__init__(model)
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="side model")
        self._parts: dict[Callable[[ModelConfig], Any], Future[Any]] = {}

    @abstractmethod
    async def generate(self, prompt: list[int], sampling: Sampling) -> Sample: ...

    @abstractmethod
    async def logprobs(self, context: list[int], continuation: list[int]) -> list[float]: ...

    async def chat(self, messages: list[Message], max_tokens: int, temperature: float, seed: int) -> str:
        return (await self.sample(messages, max_tokens, temperature, seed))[0]

    async def sample(
        self, messages: list[Message], max_tokens: int, temperature: float, seed: int
    ) -> tuple[str, list[float]]:
        chat = await self._part(_load_chat)
        sampling = Sampling(max_tokens, temperature, seed=seed, end_ids=chat.end_ids)
        sample = await self.generate(await self._prompt(messages, 1), sampling)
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
        chat = await self._part(_load_chat)
        prompt = await self._prompt(messages, 1, tools)
        sampling = Sampling(max_tokens, temperature, seed=seed, stop=tuple(stop), end_ids=chat.end_ids)
        sample = await self.generate(prompt, sampling)
        text = without_reasoning(chat.decode(sample.ids[:-1] if sample.finish == "end" else sample.ids))
        return Action(text, cut_off=sample.finish == "length", usage=(len(prompt), len(sample.ids)))

    async def choose(self, messages: list[Message], options: list[str]) -> list[float]:
        chat = await self._part(_load_chat)
        replies = [chat.encode(option) for option in options]
        prompt = await self._prompt(messages, max(map(len, replies)))
        return _shares(replies, await self._likelihoods(prompt, replies))

    async def _likelihoods(self, prompt: list[int], replies: list[list[int]]) -> list[float]:
        """Each reply's log-probability, up to a constant that they share."""
        return [sum(scores) for scores in await asyncio.gather(*(self.logprobs(prompt, each) for each in replies))]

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


def _load_chat(model: ModelConfig) -> Chat:
    if not AutoTokenizer.from_pretrained(model.path).chat_template:
        raise InputError("it has no chat template, so it cannot reply. Name a chat model")
    # A reasoning model would spend a short reply on thinking, and begin no reply with an option.
    return Chat.load(model.path, options={"enable_thinking": False})


def _context_length(model: ModelConfig) -> int:
    config = AutoConfig.from_pretrained(model.path).get_text_config()
    return getattr(config, "max_position_embeddings", None) or sys.maxsize


def _shares(replies: Sequence[list[int]], logprobs: Sequence[float]) -> list[float]:
    """Each option's share of the probability.

    A reply that begins with "10" also begins with "1". It counts for the longer option alone.
    """
    weights = np.exp(np.array(logprobs) - max(logprobs))
    for index in sorted(range(len(replies)), key=lambda index: -len(replies[index])):
        own = replies[index]
        longer = [len(reply) > len(own) and reply[: len(own)] == own for reply in replies]
        weights[index] = max(0.0, weights[index] - weights[np.array(longer)].sum())
    return (weights / weights.sum()).tolist()
