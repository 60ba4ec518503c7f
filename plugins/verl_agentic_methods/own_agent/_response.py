"""A completion in the API's two shapes: whole, and as a stream's chunks."""

import json
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from verl_agentic_methods.own_agent._request import ChatMessage, ChatRequest


@dataclass(frozen=True)
class Choice:
    message: ChatMessage
    finish_reason: Literal["stop", "length", "tool_calls"]
    prompt_tokens: int
    completion_tokens: int


def whole(request: ChatRequest, choices: Sequence[Choice]) -> dict[str, Any]:
    listed = [
        {"index": index, "message": _message(choice.message), "finish_reason": choice.finish_reason}
        for index, choice in enumerate(choices)
    ]
    return _head(request, "chat.completion") | {"choices": listed, "usage": _usage(choices)}


def chunks(request: ChatRequest, choices: Sequence[Choice]) -> Iterator[dict[str, Any]]:
    head = _head(request, "chat.completion.chunk")
    for index, choice in enumerate(choices):
        message = _message(choice.message)
        deltas: list[dict[str, Any]] = [{"role": "assistant", "content": message["content"]}]
        deltas += [{"tool_calls": [{"index": n, **call}]} for n, call in enumerate(message.get("tool_calls", ()))]
        for delta in (*deltas, {}):
            reason = None if delta else choice.finish_reason
            yield head | {"choices": [{"index": index, "delta": delta, "finish_reason": reason}]}
    if (request.stream_options or {}).get("include_usage"):
        yield head | {"choices": [], "usage": _usage(choices)}


def _head(request: ChatRequest, kind: str) -> dict[str, Any]:
    return {"id": f"chatcmpl-{uuid.uuid4().hex}", "object": kind, "created": int(time.time()), "model": request.model}


def _message(message: ChatMessage) -> dict[str, Any]:
    if not message.tool_calls:
        return {"role": "assistant", "content": message.content}
    calls = [call.model_dump() for call in message.tool_calls]
    for call in calls:
        call["function"]["arguments"] = json.dumps(call["function"]["arguments"], ensure_ascii=False)
    return {"role": "assistant", "content": message.content or None, "tool_calls": calls}


def _usage(choices: Sequence[Choice]) -> dict[str, int]:
    prompt, completion = choices[0].prompt_tokens, sum(choice.completion_tokens for choice in choices)
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
