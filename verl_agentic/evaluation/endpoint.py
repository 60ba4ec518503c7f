"""Generators that sample from an OpenAI-compatible server. Episodes are kept in the tokens of the recipe's model."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from verl_agentic.episode import Message
from verl_agentic.errors import InfrastructureError, InputError
from verl_agentic.evaluation.messages import as_written, calls_in, chat_messages, reasoning_and_content
from verl_agentic.rollout.chat import Chat
from verl_agentic.rollout.generator import Sample, Sampling
from verl_agentic.rollout.live import LiveEpisode, sampling_for
from verl_agentic.rollout.tool_manager import ToolSpecs
from verl_agentic.runs.cost import BILLED
from verl_agentic.side_models.client import OpenAiClient

# Text that two different tokenizers are unlikely to cut alike.
_PROBE = "Zażółć 1234567 tokenizers<tool_call> 你好"
_LOWEST_LIMIT = 256
"""A limit that a server finds too high is lowered, but no further than this."""


@dataclass
class Endpoint:
    """A generator on a server. Whatever goes wrong with one request is an InfrastructureError."""

    client: OpenAiClient
    chat: Chat

    async def score(self, prompt: Sequence[int], continuation: Sequence[int], route: str) -> list[float]:
        raise InputError("--endpoint: a plugin of this recipe scores text under the model, which a server cannot do")


class TokenEndpoint(Endpoint):
    """The completions API with token ids in and out, as vLLM serves it: the model sees what it would in training."""

    async def shares_tokenizer(self) -> bool:
        """Whether the server decodes our token ids as we do, and returns the ids of what it samples."""
        ids = [*self.chat.encode(_PROBE), *self.chat.end_ids[:1]]
        try:
            choice = await self._complete(ids, max_tokens=1, echo=True)
        except InfrastructureError:
            return False
        return str(choice.get("text")).startswith(self.chat.decode(ids)) and "token_ids" in choice

    async def generate(self, prompt: Sequence[int], sampling: Sampling, route: str) -> Sample:
        if sampling.images:
            raise InputError("--endpoint: the API of token ids takes no images. Add --api chat")
        choice = await self._complete(
            prompt,
            **_sampling_fields(sampling),
            max_tokens=sampling.max_tokens,
            stop=sampling.stop,
            stop_token_ids=sampling.end_ids,
            logit_bias=dict.fromkeys(sampling.banned_ids, -100),
        )
        ids = choice.get("token_ids")
        if not isinstance(ids, list) or not all(isinstance(token, int) and 0 <= token < 2**31 for token in ids):
            raise InfrastructureError(f"{self.client.url}/completions answered without `token_ids`")
        return _sample(ids, sampling, stopped=choice.get("finish_reason") == "stop")

    async def _complete(self, prompt: Sequence[int], **fields: Any) -> dict[str, Any]:
        request = {"prompt": list(prompt), "return_token_ids": True, "skip_special_tokens": False, **fields}
        return await self.client.complete("completions", request)


class ChatEndpoint(Endpoint):
    """The chat API, for any model."""

    async def generate(self, prompt: Sequence[int], sampling: Sampling, route: str) -> Sample:
        live = sampling_for.get()
        request, limit = self._request(live, sampling), sampling.max_tokens
        choice = await self.client.chat(request, limit, at_least=min(limit, _LOWEST_LIMIT))
        *earlier, turn = live.episode.turns
        try:
            reasoning, content = reasoning_and_content(choice["message"])
            names = {sent: name for name, sent in _api_names(live.specs).items()}
            calls = [replace(call, name=names.get(call.name, call.name)) for call in calls_in(choice["message"])]
            text = as_written(self.chat, prompt, earlier if turn.context is None else [], reasoning, content, calls)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InfrastructureError(f"{self.client.url}/chat/completions: a malformed message ({error!r})") from None
        match choice["usage"]:
            case {"prompt_tokens": int(read), "completion_tokens": int(written)}:
                turn.signals |= zip(BILLED, (read, written), strict=True)
            case _:  # No token is shorter than a byte. An empty reply may have spent them all on hidden reasoning.
                written = len(f"{reasoning}{content}{calls or ''}".encode(errors="replace")) or limit
        ids = self.chat.encode_turn(text)
        if choice.get("finish_reason") != "length":
            return _sample([*ids, self.chat.end_id(after_calls=bool(calls))], sampling, stopped=False)
        if max(written, len(ids)) < limit and not any(stop in text for stop in sampling.stop):
            raise InfrastructureError(f"{self.client.url} cut a turn short, at a token limit of its own")
        return Sample(ids[:limit], [], "spent")

    def _request(self, live: LiveEpisode, sampling: Sampling) -> dict[str, Any]:
        """No stop strings are sent, as servers leave out the one that they stopped at. The rollout cuts the turn."""
        if not live.episode.turns:
            raise InputError(f"--endpoint: the {live.tree.agent} sends token ids, which the chat API doesn't take")
        reserved = self.chat.vision.reserved_ids if self.chat.vision else ()
        if live.episode.turns[-1].action or set(sampling.banned_ids) - set(reserved):
            raise InputError("--endpoint: the chat API can neither continue a turn nor ban tokens, as this recipe does")
        native, names = live.tree.tool_manager.uses_template, _api_names(live.specs)
        messages = chat_messages(live.episode.turns, native, reasoning=False)
        request = {"messages": [_for_api(message, names) for message in messages], **_sampling_fields(sampling)}
        if native and live.specs:
            request["tools"] = [replace(spec, name=names[spec.name]).as_openai() for spec in live.specs.values()]
        return request


def _api_names(specs: ToolSpecs) -> dict[str, str]:
    """The name under which each tool is sent. Hosted APIs refuse one such as BFCL's `math.factorial`."""
    names = {spec.name: spec.name for spec in specs.values()}
    for name in names:
        if (plain := re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:64]) not in names.values():
            names[name] = plain
    return names


def _for_api(message: Message, names: Mapping[str, str]) -> Message:
    """A template takes a call's arguments as an object, and the API as JSON text."""
    if message["role"] == "tool" and "name" in message:
        return message | {"name": names.get(message["name"], message["name"])}
    if not (calls := calls_in(message)):
        return message
    functions = [{"name": names.get(call.name, call.name), "arguments": json.dumps(call.arguments)} for call in calls]
    pairs = zip(message["tool_calls"], functions, strict=True)
    return message | {"tool_calls": [call | {"function": function} for call, function in pairs]}


def _sampling_fields(sampling: Sampling) -> dict[str, Any]:
    fields = {"temperature": sampling.temperature, "top_p": sampling.top_p, "seed": sampling.seed}
    return fields | ({"top_k": sampling.top_k} if sampling.top_k > 0 else {})


def _sample(ids: list[int], sampling: Sampling, stopped: bool) -> Sample:
    kept = ids[: sampling.max_tokens]
    if kept and kept[-1] in sampling.end_ids:
        return Sample(kept, [], "end")
    return Sample(kept, [], "stop" if stopped and kept == ids else "length")
