"""A model on an OpenAI-compatible server."""

import asyncio
import atexit
import math
from typing import Any

from verl_agentic.episode import Message
from verl_agentic.errors import InfrastructureError, InputError
from verl_agentic.openai_api.client import OpenAiClient
from verl_agentic.side_models.host import Host
from verl_agentic.side_models.model import SideModel

TOP_LOGPROBS = 20
"""The most that OpenAI's API, and by default vLLM, will give."""
EMBEDDING_BATCH = 64


class ServedModel(Host):
    def __init__(self, model: SideModel) -> None:
        super().__init__(model)
        self._client = OpenAiClient(str(model.url), model.path, model.api_key_env)
        self._client.open()
        atexit.register(self._close, asyncio.get_running_loop())

    async def chat(self, messages: list[Message], max_tokens: int, temperature: float, seed: int) -> str:
        request = {"messages": messages, "max_tokens": max_tokens, "temperature": temperature, "seed": seed}
        return (await self._client.complete("chat/completions", request))["message"]["content"] or ""

    async def sample(
        self, messages: list[Message], max_tokens: int, temperature: float, seed: int
    ) -> tuple[str, list[float]]:
        request = {"messages": messages, "max_tokens": max_tokens, "temperature": temperature, "seed": seed}
        match await self._client.complete("chat/completions", request | {"logprobs": True}):
            case {"message": {"content": text}, "logprobs": {"content": list(tokens)}}:
                return text or "", [float(token["logprob"]) for token in tokens]
        raise InputError("it gives no `logprobs` in the chat API")

    async def choose(self, messages: list[Message], options: list[str]) -> list[float]:
        """The chat API tells only the likeliest first tokens. A token counts for the option that starts with it."""
        if len({option.lstrip()[:1] for option in options}) < len(options):
            raise InputError(f"a server can only choose among options with different first letters, unlike {options}")
        request = {"messages": messages, "max_tokens": 1, "logprobs": True, "top_logprobs": TOP_LOGPROBS}
        match await self._client.complete("chat/completions", request):
            case {"logprobs": {"content": [{"top_logprobs": [_, *_] as likeliest}, *_]}}:
                tokens = [(entry["token"].strip(), math.exp(entry["logprob"])) for entry in likeliest]
            case _:
                raise InputError("it gives no `top_logprobs` in the chat API, so it cannot choose among options")
        weights = [
            sum(chance for token, chance in tokens if token and option.lstrip().startswith(token)) for option in options
        ]
        if not sum(weights):
            raise InfrastructureError(f"none of {options} is among its likeliest replies, such as {tokens[0][0]!r}")
        return [weight / sum(weights) for weight in weights]

    async def logprobs(self, context: list[int], continuation: list[int]) -> list[float]:
        places = await self._prompt_logprobs(context, continuation, 1)
        return [place[token] for place, token in zip(places, continuation, strict=True)]

    async def top_logprobs(
        self, context: list[int], continuation: list[int], k: int
    ) -> tuple[list[list[int]], list[list[float]]]:
        places = await self._prompt_logprobs(context, continuation, k)
        ids = [sorted(place, key=place.__getitem__, reverse=True)[:k] for place in places]
        return ids, [[place[token] for token in row] for place, row in zip(places, ids, strict=True)]

    async def embed(self, texts: list[str]) -> list[list[float]]:
        batches = (texts[start : start + EMBEDDING_BATCH] for start in range(0, len(texts), EMBEDDING_BATCH))
        return [row for rows in await asyncio.gather(*map(self._embed_batch, batches)) for row in rows]

    async def _embed_batch(self, texts: list[str]) -> list[list[float]]:
        response = await self._client.post("embeddings", {"input": [text or " " for text in texts]})
        rows = {entry["index"]: entry["embedding"] for entry in response["data"]}
        return [rows[index] for index in range(len(texts))]

    async def _prompt_logprobs(self, context: list[int], continuation: list[int], k: int) -> list[dict[int, float]]:
        """At each place of the continuation, log-probabilities by id: of its token, and of the `k` likeliest."""
        if not context:
            raise ValueError("The prompt is empty.")
        request = {"prompt": [*context, *continuation], "max_tokens": 1, "prompt_logprobs": k}
        places: Any = (await self._client.complete("completions", request)).get("prompt_logprobs")
        if not isinstance(places, list) or len(places) != len(context) + len(continuation):
            raise InputError("it gives no `prompt_logprobs` for token ids, as vLLM does, so it cannot score text")
        return [{int(token): entry["logprob"] for token, entry in place.items()} for place in places[len(context) :]]

    def _close(self, loop: asyncio.AbstractEventLoop) -> None:
        asyncio.run_coroutine_threadsafe(self._client.aclose(), loop).result(timeout=5)
