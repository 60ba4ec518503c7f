"""Between an episode's turns and a chat API's messages."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from verl_agentic.episode import Call, Message, Turn
from verl_agentic.errors import InputError
from verl_agentic.rollout.chat import Chat
from verl_agentic.rollout.prompts import add_to_message
from verl_agentic.rollout.reasoning import Reasoning
from verl_agentic.vision.images import images_in, with_images


def chat_messages(turns: Sequence[Turn], structured_calls: bool = False, reasoning: bool = True) -> list[Message]:
    """An episode's latest conversation as the messages of a chat API, with the last turn's note.

    A result inside the model's message becomes a user's. With `structured_calls`, calls that were answered in the
    `tool` role are given as `tool_calls`.
    """
    messages: list[Message] = []
    for index, turn in enumerate(turns):
        if turn.context is not None:
            messages = add_to_message(turn.context, "user", turns[-1].note)
        reply = [{"role": "user", "content": turn.reply}] if isinstance(turn.reply, str) else turn.reply or []
        if structured_calls and turn.calls and [message["role"] for message in reply] == ["tool"] * len(turn.calls):
            messages += _structured(turn, reply, index)
        elif turn.action:
            text = turn.text if reasoning or turn.speech == turn.text else turn.speech.lstrip()
            messages += [{"role": "assistant", "content": text}, *reply]
    return messages


def _structured(turn: Turn, reply: Sequence[Message], index: int) -> Iterator[Message]:
    # Mistral's template takes only ids of nine letters and digits.
    ids = [f"c{index:04}{number:04}" for number in range(len(turn.calls))]
    calls = [
        {"id": id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for id, call in zip(ids, turn.calls, strict=True)
    ]
    yield {"role": "assistant", "content": None, "tool_calls": calls}
    for id, message in zip(ids, reply, strict=True):
        yield with_images({"role": "tool", "tool_call_id": id, "content": message["content"]}, images_in([message]))


def calls_in(message: Mapping[str, Any]) -> list[Call]:
    return [_read_call(call.get("function", call)) for call in message.get("tool_calls") or ()]


def _read_call(function: Mapping[str, Any]) -> Call:
    arguments = function.get("arguments") or {}
    try:
        return Call(function["name"], {**(json.loads(arguments) if isinstance(arguments, str) else arguments)})
    except (TypeError, ValueError):
        # The model's mistake, not the server's: the tool will refuse this argument.
        return Call(function["name"], {"not a JSON object": arguments})


def reasoning_and_content(message: Mapping[str, Any]) -> tuple[str, str]:
    """Servers give reasoning in a field of its own, as parts of the content, or between markers in it."""
    content, reasoning = message.get("content") or "", message.get("reasoning_content") or message.get("reasoning")
    if isinstance(content, list):
        reasoning = reasoning or "\n".join(_text(part["thinking"]) for part in content if part["type"] == "thinking")
        content = _text(content)
    if not reasoning:
        reasoning, rest = Reasoning.of(content).split(content, may_start_inside=True)
        if rest == content:
            return "", content
        content = rest
    return reasoning.strip(), content.lstrip()


def _text(parts: str | Sequence[Mapping[str, Any]]) -> str:
    return parts if isinstance(parts, str) else "".join(part["text"] for part in parts if part["type"] == "text")


def as_written(
    chat: Chat, prompt: Sequence[int], earlier: Sequence[Turn], reasoning: str, content: str, calls: Sequence[Call]
) -> str:
    """Another model's message, as this model would write it after the prompt's tokens and the `earlier` turns."""
    opening, closing = chat.reasoning.opening, chat.reasoning.closing
    thought = f"{opening}\n{reasoning}\n{closing}\n\n" if reasoning else ""
    if earlier and isinstance(earlier[-1].reply, str):  # It goes on in its open message, after a result.
        return thought + content
    try:
        text, bare = chat.render_turn(content, reasoning, calls), chat.render_turn(content, "", calls)
    except InputError:  # Llama's template writes one call at most.
        text = bare = "\n".join(filter(None, [content, *(chat.render_call(call).strip() for call in calls)]))
    # A template without a place for reasoning gets it in front, unless the prompt has switched thinking off.
    switched_off = chat.decode(prompt[-16:]).rstrip().endswith(closing)
    return thought + text if text == bare and not switched_off else text
