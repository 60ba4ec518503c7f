"""Converts a row's prompt to chat messages."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from verl_agentic.data.columns import fold
from verl_agentic.data.history import as_result, link_results, read_calls, without_blocks
from verl_agentic.data.images import PART_TYPES, ImageReader, place_images
from verl_agentic.data.row import NO_MEDIA, RowError, as_json, parse
from verl_agentic.episode import Message
from verl_agentic.errors import nearest
from verl_agentic.vision.images import MARK

_ROLES = ("system", "developer", "user", "assistant", "tool")
_OTHER_ROLES = (
    {"human": "user"}
    | dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "model", "ai"), "assistant")
    | dict.fromkeys(("function", "observation", "function_response", "tool_response", "ipython"), "tool")
)
_SPELLS_MESSAGES = re.compile(r"""\s*(\[\s*){1,2}\{\s*["'](role|content|from)["']\s*:""")
_REASONING = re.compile(r"\A\s*<think>.*?</think>\s*", re.DOTALL)
_NO_FILES = ImageReader()


def as_messages(prompt: Any, read_image: ImageReader = _NO_FILES, images: Sequence[str] = ()) -> list[Message]:
    """Text, or messages as OpenAI, Anthropic or ShareGPT write them, or the JSON of those. `images` are a column's."""
    return place_images(read_messages(prompt, read_image), images)


def read_messages(prompt: Any, read_image: ImageReader) -> list[Message]:
    """The same before `place_images`, with None for each image that a part only makes room for."""
    if isinstance(prompt, str):
        if not _SPELLS_MESSAGES.match(prompt):
            return [{"role": "user", "content": prompt}]
        if (parsed := parse(prompt)) is None:
            raise RowError("the prompt starts like a list of messages, but is not valid JSON.")
        prompt = as_json({"prompt": parsed})["prompt"]
    if isinstance(prompt, list) and prompt and all(isinstance(turn, list) for turn in prompt):  # As in BFCL.
        if len(prompt) > 1:
            raise RowError(f"the prompt has {len(prompt)} rounds, as in BFCL's multi-turn sets. Only one can be read.")
        (prompt,) = prompt
    if not isinstance(prompt, list) or not prompt:
        raise RowError(f"the prompt must be text or a list of messages, not {prompt!r:.60}.")
    messages: list[Message] = []
    for number, given in enumerate(prompt, 1):
        for part in without_blocks(_with_role(given, number)):
            _append(messages, _message(part, number, read_image))
    link_results(messages)
    return messages


def split_reply(messages: list[Message]) -> tuple[list[Message], Any]:
    """A conversation without its last reply, and that reply as an answer: its calls, or its text after reasoning."""
    end = max((index + 1 for index, message in enumerate(messages) if message["role"] != "assistant"), default=0)
    if not any(message["role"] == "user" for message in messages[:end]) and messages[end:]:
        raise RowError("the conversation has no user's message before the assistant's reply.")
    calls = [call["function"] for message in messages[end:] for call in message.get("tool_calls", ())]
    text = _REASONING.sub("", "\n\n".join(message["content"] for message in messages[end:]))
    return messages[:end], calls or (text if text.strip() else None)


def is_message(value: Mapping[str, Any]) -> bool:
    keys = set(map(fold, value))
    return keys >= {"from", "value"} or ("role" in keys and not keys.isdisjoint({"content", "toolcalls"}))


def _with_role(given: Any, number: int) -> Message:
    """The message with the usual keys and role, and without the nulls that Arrow pads objects with."""
    message = {}
    for key, item in given.items() if isinstance(given, dict) else ():
        if item is not None:
            message[fold(key) if fold(str(key)) in ("role", "content", "from", "value") else key] = item
    for usual, sharegpts in (("role", "from"), ("content", "value")):
        if usual not in message and sharegpts in message:
            message[usual] = message.pop(sharegpts)
    if not message.get("role"):
        raise RowError(f"message {number} of the prompt needs a 'role' and a 'content', but is {given!r:.60}.")
    role = str(message.pop("role")).strip().lower()
    if role in ("function_call", "tool_call"):
        return {"role": "assistant", "tool_calls": message.get("content") or [None]}
    if (role := _OTHER_ROLES.get(role, role)) not in _ROLES:
        raise RowError(f"message {number} of the prompt has the unknown role '{role:.40}'. {nearest(role, _ROLES)}")
    return {"role": role, **message}


def _message(message: Message, number: int, read_image: ImageReader) -> Message:
    role, content = message.pop("role"), message.pop("content", None)
    if beside := message.pop("images", None):  # As Ollama has them, and as we store them.
        message["images"] = list(map(read_image, beside if isinstance(beside, list) else [beside]))
    given = message.pop("tool_calls", None) or message.pop("function_call", None)
    if calls := given and read_calls(given, f"message {number} of the prompt"):
        return {"role": role, **_content(content or "", number, read_image), **message, "tool_calls": calls}
    if role == "tool" and content is not None:
        content = as_result(content)
    return {"role": role, **_content(content, number, read_image), **message}


def _append(messages: list[Message], message: Message) -> None:
    """ShareGPT gives each call a message of its own, where a template wants one for the assistant's whole turn."""
    if messages and messages[-1]["role"] == "assistant" and message.get("tool_calls") and not message["content"]:
        messages[-1]["tool_calls"] = [*messages[-1].get("tool_calls", ()), *message["tool_calls"]]
    else:
        messages.append(message)


def _content(content: Any, number: int, read_image: ImageReader) -> Message:
    """The text, and any images, of which one that only has a place is None."""
    if isinstance(content, str):
        return {"content": content}
    if not isinstance(content, list) or not all(isinstance(part, dict) for part in content):
        raise RowError(f"the 'content' of message {number} of the prompt must be text, not {content!r:.60}.")
    images = [read_image(part) for part in content if part.get("type") in PART_TYPES]
    texts = []
    for part in content:
        if part.get("type") in PART_TYPES:
            texts.append(MARK)
        elif part.get("type", "text") in ("text", "input_text") and isinstance(part.get("text"), str):
            texts.append(part["text"].replace(MARK, "") if images else part["text"])
        else:
            raise RowError(f"message {number} of the prompt has a part that is not text: {part!r:.60}. {NO_MEDIA}")
    return {"content": "".join(texts), **({"images": images} if images else {})}
