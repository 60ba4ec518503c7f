"""Reads whole conversations, with the assistant's messages and calls, for a supervised phase to imitate."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verl_agentic.data.columns import Columns, find, is_blank, missing_column, names, pick, ranks
from verl_agentic.data.history import link_results, read_calls
from verl_agentic.data.images import ImageReader, column_images, place_images
from verl_agentic.data.layouts import alpaca_prompt, earlier_messages
from verl_agentic.data.prompts import is_message, read_messages
from verl_agentic.data.read import read_rows
from verl_agentic.data.row import Place, Row, RowError, as_json, parse
from verl_agentic.data.tools import row_tools
from verl_agentic.episode import Message
from verl_agentic.errors import InputError

_WHOLE = ("messages", "conversations", "conversation")
_REPLIES = ("completion", "response", "demonstration", "reply", "output", "assistant", "solution")
"""The columns that may hold what follows a prompt. Without one, the reply is the task's bare answer."""
_SPELLS_OBJECTS = re.compile(r"""\s*\[\s*\{\s*["']""")
_CALL = re.compile(r"\s*<tool_call>\s*(\{.*?\})\s*</tool_call>\s*", re.DOTALL)
_RESULT = re.compile(r"\s*<tool_response>\s*(.*?)\s*</tool_response>\s*", re.DOTALL)


@dataclass(frozen=True)
class Conversation:
    place: Place
    messages: list[Message]
    """In OpenAI's form. The last is the assistant's, and no two of those are in a row."""
    given: int
    """How many of them are the prompt, which is never trained."""
    columns: Mapping[str, Any]


def conversation_rows(path: Path, columns: Columns) -> list[Row]:
    """`columns` are those of the recipe's tasks, which these files need not have."""
    try:
        rows = read_rows(path, Columns())
    except InputError:
        if columns == Columns():
            raise
        rows = read_rows(path, columns)
    if not rows:
        raise InputError(f"{path}: holds no conversations.")
    if all(is_message(row.values) for row in rows):
        cause = 'each row is one message. Save each conversation as one row, {"messages": [...]}.'
        raise rows[0].place.error(cause)
    return rows


def conversation_in(row: Row, columns: Columns) -> Conversation:
    """Raises InputError, with the file, the row and the cause, rather than leave a row out."""
    with row.place.blamed():
        row_tools(row.values)
        read_image = ImageReader(row.place.file.parent, columns.fetch_images)
        prompt, rest = _parts(row.values, columns, read_image)
        if isinstance(row.values.get("input"), list):  # A log of the Responses API has its earlier turns there.
            prompt, rest = [], [*prompt, *rest]
        prompt = [*earlier_messages(row.values, prompt or rest), *prompt]
        messages = _joined([each for message in [*prompt, *rest] for each in _unmarked(message)])
        messages = place_images(messages, column_images(row.values, columns, read_image)[1], first=True)
        while messages and messages[-1]["role"] != "assistant":  # Nothing is learnt from what nobody answered.
            messages.pop()
        asked = next((index for index, message in enumerate(messages) if message["role"] == "user"), len(messages))
        replies = [index for index, message in enumerate(messages) if message["role"] == "assistant" and index > asked]
        replies = replies[sum(message["role"] == "assistant" for message in prompt[asked:]) :]
        if not any(is_trained(messages[index]) and _says_something(messages[index]) for index in replies):
            raise RowError(
                "the conversation has no reply of the assistant's to a user's message, so nothing to imitate."
            )
        if not all(call["function"]["name"].strip() for each in messages for call in each.get("tool_calls", ())):
            raise RowError("a call has an empty name.")
        link_results(messages)
        return Conversation(row.place, messages, replies[0], row.values)


def is_trained(message: Message) -> bool:
    """OpenAI's files leave a message out of the loss with `weight: 0`, and others with `loss` or `train` as false."""
    return all(message.get(name, True) not in (0, "0", "false", "False") for name in ("weight", "loss", "train"))


def _says_something(message: Message) -> bool:
    return bool(message["content"].strip() or message.get("tool_calls"))


def _parts(values: Mapping[str, Any], columns: Columns, read_image: ImageReader) -> tuple[list[Message], list[Message]]:
    """The messages that the row gives as a prompt, if it sets any apart, and those that follow."""
    whole = next((found for name in _WHOLE if (found := pick(values, [name], "prompt"))), None)
    messages = _messages(next(iter(whole.values())), read_image) if whole and len(whole) == 1 else []
    has_replies = any(message["role"] == "assistant" for message in messages)
    if has_replies and messages[-1]["role"] == "assistant":
        return [], messages
    known = [*_REPLIES, *([] if has_replies else [*names(columns, "answer"), *names(Columns(), "answer")])]
    reply = next((value for name in known for value in find(values, name).values() if not is_blank(value)), None)
    if not messages:
        ranked = (pick(values, rank, "prompt") for rank in [*ranks(columns, "prompt"), *ranks(Columns(), "prompt")])
        if not (prompt := alpaca_prompt(values) or next((found for found in ranked if found), {})):
            if empty := [key for name in names(Columns(), "prompt") for key in find(values, name)]:
                raise RowError(f"'{empty[0]}' is empty. Fill it in or remove the row.")
            raise RowError(missing_column(values, Columns(), "prompt").partition(" Name the column")[0])
        messages = _messages(next(iter(prompt.values())), read_image)
    if reply is None:
        if any(message["role"] == "assistant" for message in messages):
            return [], messages
        raise RowError(
            f"there is no reply to imitate, in the messages or in a column such as {', '.join(_REPLIES[:4])}."
        )
    return messages, _reply(reply, read_image)


def _reply(value: Any, read_image: ImageReader) -> list[Message]:
    """Text, messages, or xLAM's list of calls."""
    given = parse(value) if isinstance(value, str) and value.lstrip().startswith(("[", "{")) else value
    items = given if isinstance(given, list) else [given]
    if items and all(isinstance(item, dict) for item in items):
        if is_message(items[0]) or items[0].get("type") in ("reasoning", "function_call"):
            return _messages(items, read_image)
        if all("function" in item or {"name", "arguments"} <= item.keys() for item in items):
            return [{"role": "assistant", "content": "", "tool_calls": read_calls(items, "the reply")}]
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        value = value[0]  # Any of the accepted answers will do.
    return [
        {"role": "assistant", "content": value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}
    ]


def _messages(value: Any, read_image: ImageReader) -> list[Message]:
    if isinstance(value, str) and _SPELLS_OBJECTS.match(value) and isinstance(parsed := parse(value), list):
        opened = as_json({"messages": parsed})["messages"]
        value = opened if any(isinstance(item, dict) and is_message(item) for item in opened) else value
    try:
        return read_messages(list(map(_as_chat_message, value)) if isinstance(value, list) else value, read_image)
    except RowError as error:
        raise RowError(str(error).replace("the prompt", "the conversation")) from None


def _as_chat_message(item: Any) -> Any:
    """An item of OpenAI's Responses API, or a message with Anthropic's `thinking`, as a chat message."""
    match item:
        case {"type": "function_call"}:
            return {"role": "assistant", "tool_calls": [item | {"id": item.get("call_id")}]}
        case {"type": "function_call_output"}:
            return {"role": "tool", "tool_call_id": item.get("call_id"), "content": item.get("output")}
        case {"type": "reasoning"}:
            thought = "\n".join(part.get("text") or "" for part in item.get("summary") or () if isinstance(part, dict))
            return {"role": "assistant", "content": "", "reasoning_content": thought}
        case {"content": [*parts]} if all(isinstance(part, dict) for part in parts):
            thought = "\n".join(str(part["thinking"]) for part in parts if part.get("thinking"))
            parts = [part for part in parts if not str(part.get("type")).endswith("thinking")]
            parts = [part | {"type": "text"} if str(part.get("type")).endswith("put_text") else part for part in parts]
            return item | {"content": parts} | ({"reasoning_content": thought} if thought else {})
        case {"refusal": str(refusal)} if not item.get("content"):
            return item | {"content": refusal}
    return item


def _unmarked(message: Message) -> Iterator[Message]:
    """Calls and results that are written in Hermes' tags become structured ones, which any model can be given."""
    content = message["content"]
    if message["role"] in ("tool", "user") and content.strip() and not _RESULT.sub("", content):
        yield from ({"role": "tool", "content": result} for result in _RESULT.findall(content))
    elif message["role"] == "assistant" and not message.get("tool_calls") and (found := _CALL.search(content)):
        if _CALL.sub("", content[found.start() :]):  # Text goes on after a call, which only the recipe's own may read.
            yield message
        else:
            calls = [call for text in _CALL.findall(content) for call in read_calls(text, "a <tool_call>")]
            yield message | {"content": content[: found.start()], "tool_calls": calls}
    else:
        yield message | {"role": "system"} if message["role"] == "developer" else message


def _joined(messages: list[Message]) -> list[Message]:
    """A model writes one message between two of the others'."""
    joined: list[Message] = []
    for message in messages:
        if not (joined and message["role"] == joined[-1]["role"] == "assistant"):
            joined.append(dict(message))
            continue
        last = joined[-1]
        for name in ("content", "reasoning_content"):
            if message.get(name):
                last[name] = "\n\n".join(filter(None, [last.get(name), message[name]]))
        if calls := [*last.get("tool_calls", ()), *message.get("tool_calls", ())]:
            last["tool_calls"] = calls
        if not is_trained(message):
            last["weight"] = 0
    return joined
