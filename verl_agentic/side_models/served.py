"""A side model on an OpenAI-compatible server."""

import asyncio
import atexit
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from verl_agentic.episode import Message
from verl_agentic.errors import InfrastructureError, InputError
from verl_agentic.side_models.client import OpenAiClient, RefusalError
from verl_agentic.side_models.host import Host, ModelConfig, PromptTooLongError
from verl_agentic.side_models.replies import Action, read_calls, read_choice, read_message
from verl_agentic.vision.images import for_chat_api

TOP_LOGPROBS = 20
"""The most that OpenAI's API, and by default vLLM, will give."""
MIN_OPTION_MASS = 0.25
"""If the options have less of the first token's probability, the reply begins with something else, and is read."""
VERDICT_TOKENS = 256
EMBEDDING_BATCH = 64

_TOO_MANY_LOGPROBS = "greater than max allowed"
_NO_TOOLS = re.compile(
    r"(?i)enable-auto-tool-choice|tool-call-parser|requires --jinja|(?:support|unknown|unrecognized).{0,60}\btool"
    r"|(?:\btool|function.call).{0,60}(?:not supported|unsupported|not permitted|not enabled)"
)
"""How a server says that it takes no tools at all."""


@dataclass(frozen=True)
class _Reply:
    text: str
    """The final text, without the reasoning."""
    reasoned: bool
    cut_off: bool
    tokens: list[dict[str, Any]] | None
    """The sampled tokens with their log-probabilities, if the server gave them."""
    choice: dict[str, Any]


class ServedModel(Host):
    """Answers a side model's calls with requests to its server."""

    def __init__(self, model: ModelConfig) -> None:
        super().__init__(model)
        self._client = OpenAiClient(str(model.url), model.path, model.api_key_env)
        self._client.open(is_ours=bool(model.replicas))
        self._reasons: bool | None = None
        """Whether the model reasons before it replies. None until a reply has shown it."""
        self._takes_tools: bool | None = None
        """None until a request with tools has shown it."""
        atexit.register(self._close, asyncio.get_running_loop())

    async def chat(self, messages: list[Message], max_tokens: int, temperature: float, seed: int) -> str:
        return (await self._reply({"messages": messages, "temperature": temperature, "seed": seed}, max_tokens)).text

    async def sample(
        self, messages: list[Message], max_tokens: int, temperature: float, seed: int
    ) -> tuple[str, list[float]]:
        request = {"messages": messages, "temperature": temperature, "seed": seed, "logprobs": True}
        if "logprobs" in self._client.refused or (reply := await self._reply(request, max_tokens)).tokens is None:
            raise InputError("it gives no `logprobs` in the chat API")
        return reply.text, [float(token["logprob"]) for token in reply.tokens]

    async def act(
        self,
        messages: list[Message],
        max_tokens: int,
        temperature: float,
        seed: int,
        tools: list[dict[str, Any]],
        stop: Sequence[str],
    ) -> Action | None:
        if tools and self._takes_tools is False:
            return None
        names = _api_names([tool["function"]["name"] for tool in tools])
        sent = [tool | {"function": tool["function"] | {"name": name}} for tool, name in zip(tools, names, strict=True)]
        request = {"messages": messages, "temperature": temperature, "seed": seed} | ({"tools": sent} if sent else {})
        try:
            reply = await self._reply(request, max_tokens)
        except RefusalError as error:
            if not tools or self._takes_tools or not _NO_TOOLS.search(error.body):
                raise
            self._takes_tools = False
            return None
        self._takes_tools = True if tools else self._takes_tools
        action = Action(reply.text, cut_off=reply.cut_off)
        match reply.choice["usage"]:
            case {"prompt_tokens": int(read), "completion_tokens": int(written)}:
                action = replace(action, usage=(read, written))
        if not reply.choice["message"].get("tool_calls"):
            return action
        calls, message = read_calls(reply.choice["message"], len(messages))
        own = {name: tool["function"]["name"] for tool, name in zip(tools, names, strict=True)}
        return replace(
            action, calls=[replace(each, name=own.get(each.name, each.name)) for each in calls], message=message
        )

    async def choose(self, messages: list[Message], options: list[str]) -> list[float]:
        """By the first token's probabilities where they tell, and else by the final text, whose option gets 1."""
        initials_differ = len({option.lstrip()[:1] for option in options}) == len(options)
        if initials_differ and not self._reasons and "logprobs" not in self._client.refused:
            reply = await self._reply({"messages": messages, "logprobs": True, "top_logprobs": TOP_LOGPROBS}, 1)
            weights = _first_token_weights(reply.tokens, options)
            may_be_reasoning = reply.reasoned or (reply.cut_off and self._reasons is not False)
            if not may_be_reasoning and sum(weights) >= MIN_OPTION_MASS:
                return [weight / sum(weights) for weight in weights]
        reply = await self._reply({"messages": messages, "temperature": 0, "seed": 0}, None)
        if reply.cut_off:
            raise InfrastructureError("it reached its token limit before it had chosen. Raise `reasoning_tokens`")
        if (chosen := read_choice(reply.text, options)) is None:
            raise InfrastructureError(f"its reply is not one of {options}: {reply.text[:100]!r}")
        return [float(index == chosen) for index in range(len(options))]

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

    async def score(self, messages: list[Message]) -> float:
        request = {"messages": for_chat_api(messages), "use_activation": False}
        try:
            response = await self._client.post("/classify", request)
        except RefusalError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                raise InputError(f"only a sequence classifier on vLLM gives a score, and {error}") from None
            raise PromptTooLongError(str(error)) if error.too_long else error from None
        return response["data"][-1]["probs"][-1]

    async def address(self) -> str:
        if (parts := urlsplit(self._client.url)).scheme != "http" or parts.path != "/v1":
            raise InputError("it has no plain address, as its url is not of the form http://HOST:PORT/v1")
        return parts.netloc

    async def _reply(self, request: dict[str, Any], max_tokens: int | None) -> _Reply:
        """A model that reasons gets `reasoning_tokens` more, as it would spend the caller's limit on reasoning."""
        limited = None
        if max_tokens is not None and not self._reasons:
            limited = await self._send(request, max_tokens, max_tokens)
            # Reasoning that the template opened looks like any text until it is closed. One whole reply tells.
            if not limited.cut_off or (limited.text and not limited.reasoned and self._reasons is False):
                return limited
        room = max_tokens or VERDICT_TOKENS
        whole = await self._send(request, room + self.model.reasoning_tokens, room)
        if whole.reasoned or not whole.cut_off:
            self._reasons = self._reasons or whole.reasoned
        if limited and limited.text and not whole.reasoned:
            return limited
        if whole.cut_off and not whole.text and not _has_calls(whole.choice):
            raise InfrastructureError("it reached its token limit while reasoning. Raise `reasoning_tokens`")
        return whole

    async def _send(self, request: dict[str, Any], max_tokens: int, at_least: int) -> _Reply:
        try:
            choice = await self._client.chat(request | self.model.extra_body, max_tokens, at_least)
        except RefusalError as error:
            if error.too_long:
                raise PromptTooLongError(str(error)) from error
            raise
        text, reasoned = read_message(choice["message"])
        cut_off = choice.get("finish_reason") == "length" or (reasoned and not text and not _has_calls(choice))
        return _Reply(text, reasoned, cut_off, (choice.get("logprobs") or {}).get("content"), choice)

    async def _embed_batch(self, texts: list[str]) -> list[list[float]]:
        response = await self._client.post("embeddings", {"input": [text or " " for text in texts]})
        rows = {entry["index"]: entry["embedding"] for entry in response["data"]}
        return [rows[index] for index in range(len(texts))]

    async def _prompt_logprobs(self, context: list[int], continuation: list[int], k: int) -> list[dict[int, float]]:
        """At each place of the continuation, log-probabilities by id: of its token, and of the `k` likeliest."""
        if not context:
            raise ValueError("The prompt is empty.")
        request = {"prompt": [*context, *continuation], "max_tokens": 1, "prompt_logprobs": k}
        try:
            places: Any = (await self._client.complete("completions", request)).get("prompt_logprobs")
        except RefusalError as error:
            if _TOO_MANY_LOGPROBS in error.body:  # Every call would fail, and a caller may go on without this model.
                raise InputError(f"it won't give {k} tokens a place. Start vLLM with --max-logprobs {k}") from None
            raise
        if not isinstance(places, list) or len(places) != len(context) + len(continuation):
            raise InputError("it gives no `prompt_logprobs` for token ids, as vLLM does, so it cannot score text")
        return [{int(token): entry["logprob"] for token, entry in place.items()} for place in places[len(context) :]]

    def _close(self, loop: asyncio.AbstractEventLoop) -> None:
        asyncio.run_coroutine_threadsafe(self._client.aclose(), loop).result(timeout=5)


def _has_calls(choice: dict[str, Any]) -> bool:
    return bool(choice["message"].get("tool_calls"))


def _api_names(names: list[str]) -> list[str]:
    """The name under which each tool is sent. Hosted APIs refuse one such as `math.factorial`."""
    sent = list(names)
    for index, name in enumerate(names):
        if (plain := re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:64]) not in sent:
            sent[index] = plain
    return sent


def _first_token_weights(tokens: list[dict[str, Any]] | None, options: list[str]) -> list[float]:
    """For each option, the summed probability of the likeliest first tokens that it starts with."""
    likeliest = (tokens[0].get("top_logprobs") or []) if tokens else []
    chances = [(entry["token"].strip(), math.exp(entry["logprob"])) for entry in likeliest]
    return [sum(p for token, p in chances if token and option.lstrip().startswith(token)) for option in options]
