"""A side model on the vLLM servers that the run has started for it."""

import random
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

from verl_agentic.episode import Message
from verl_agentic.errors import InputError
from verl_agentic.rollout.generator import Sample, Sampling
from verl_agentic.side_models.client import RefusalError
from verl_agentic.side_models.host import ModelConfig, PromptTooLongError
from verl_agentic.side_models.served import ServedModel
from verl_agentic.side_models.token_host import TokenHost


class PooledModel(TokenHost):
    """Answers as the loaded model would, with each request on the replica that has fewest of this process's.

    With `extra_body` it replies and chooses through the chat API instead, and so may reason.
    """

    def __init__(self, model: ModelConfig, urls: Sequence[str]) -> None:
        super().__init__(model)
        self._requests = {_Replica(model.model_copy(update={"url": url})): 0 for url in urls}
        self._rng = random.Random()

    async def call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        if self.model.extra_body and method in ("chat", "sample", "choose", "entails"):
            return await self._ask("call", method, arguments)
        return await super().call(method, arguments)

    async def generate(self, prompt: list[int], sampling: Sampling) -> Sample:
        return await self._ask("generate", prompt, sampling)

    async def logprobs(self, context: list[int], continuation: list[int]) -> list[float]:
        return await self._ask("logprobs", context, continuation)

    async def top_logprobs(
        self, context: list[int], continuation: list[int], k: int
    ) -> tuple[list[list[int]], list[list[float]]]:
        return await self._ask("top_logprobs", context, continuation, k)

    async def embed(self, texts: list[str]) -> list[list[float]]:
        return await self._ask("embed", texts)

    async def score(self, messages: list[Message]) -> float:
        return await self._ask("score", messages)

    async def address(self) -> str:
        return await self._ask("address")

    async def _likelihoods(self, prompt: list[int], replies: list[list[int]]) -> list[float]:
        """Scoring reads the prompt once for each reply, and without vLLM's cache. Single tokens need only one step."""
        if all(len(reply) == 1 for reply in replies):
            return await self._ask("first_token", prompt, [token for (token,) in replies])
        return await super()._likelihoods(prompt, replies)

    async def _ask(self, method: str, *arguments: Any) -> Any:
        # Ties are broken at random, or every worker would start on the first replica.
        replica = min(self._requests, key=lambda each: (self._requests[each], self._rng.random()))
        self._requests[replica] += 1
        try:
            return await getattr(replica, method)(*arguments)
        except RefusalError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                raise InputError(f"vLLM cannot answer this call with a model of its kind: {error}") from None
            raise PromptTooLongError(str(error)) if error.too_long else error from None
        finally:
            self._requests[replica] -= 1


class _Replica(ServedModel):
    """One server, which is known to be vLLM and to give log-probabilities after temperature and filters."""

    _context: int | None = None

    async def generate(self, prompt: list[int], sampling: Sampling) -> Sample:
        """vLLM refuses a limit that reaches beyond its context, which may be shorter than the model's."""
        self._context = self._context or await self._client.context_length()
        if len(prompt) >= self._context:
            raise PromptTooLongError(f"a prompt of {len(prompt)} tokens fills its servers' context of {self._context}")
        if (max_tokens := min(sampling.max_tokens, self._context - len(prompt))) < 1:
            return Sample([], [], "length")
        request = {"prompt": prompt, "temperature": sampling.temperature, "seed": sampling.seed, "logprobs": 0}
        request |= {"stop": sampling.stop, "stop_token_ids": sampling.end_ids, "ignore_eos": True}
        request |= {"return_token_ids": True, "skip_special_tokens": False}
        choice = await self._client.complete("completions", request | {"max_tokens": max_tokens})
        ids = choice["token_ids"]
        finish: Any = "end" if ids[-1] in sampling.end_ids else choice["finish_reason"]
        return Sample(ids, choice["logprobs"]["token_logprobs"], finish)

    async def first_token(self, prompt: list[int], ids: list[int]) -> list[float]:
        """The log-probability of each of these ids, given that the next token is one of them."""
        request = {"prompt": prompt, "max_tokens": 1, "temperature": 1, "allowed_token_ids": ids, "logprobs": len(ids)}
        choice = await self._client.complete("completions", request | {"return_tokens_as_token_ids": True})
        (likeliest,) = choice["logprobs"]["top_logprobs"]
        return [likeliest[f"token_id:{token}"] for token in ids]
