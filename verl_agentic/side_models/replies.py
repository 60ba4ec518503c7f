"""Reading a side model's reply: its final text, without the reasoning, its calls, and the option that it chose."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from verl_agentic.episode import Call, Message

_REASONING_START = re.compile(r"<(?:seed:)?think>|\[THINK]|<\|channel>|<\|channel\|>analysis")
_REASONING_END = re.compile(r"</(?:seed:)?think>|\[/THINK]|<channel\|>|<\|channel\|>final<\|message\|>")
_MARKUP = re.compile(r"\\boxed|\\text|[*`#${}\[\]]")
_LABEL = r"(?:(?:the |my )?(?:final )?(?:verdict|answer|grade|score|rating|judge?ment|reply|choice)(?: is:?|:)\s*)?"
_ECHOED = ("reasoning_content", "reasoning_details")
"""Some APIs refuse a call's result unless the reasoning behind the call comes back with it."""


@dataclass(frozen=True)
class Action:
    """A side model's turn in an episode."""

    text: str
    """Without its reasoning."""
    calls: Sequence[Call] = ()
    """Those that it made through an API. Any others are in the text."""
    message: Message | None = None
    """With such calls, its message as the API wants it back."""
    cut_off: bool = False
    usage: tuple[int, int] | None = None
    """The tokens that it read and wrote, by its own count."""


def read_calls(message: Mapping[str, Any], turn: int) -> tuple[list[Call], Message]:
    """The calls in a chat API's message, and the message for later requests, in which every call has an id."""
    calls, echoed = [], []
    for number, given in enumerate(message["tool_calls"]):
        calls.append(call := _read_call(given["function"]))
        # A server parses the arguments of earlier calls too, and would refuse malformed ones for good.
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        echoed.append({**given, "id": given.get("id") or f"c{turn:04}{number:04}", "function": function})
    kept = {name: message[name] for name in _ECHOED if message.get(name)}
    return calls, {"role": "assistant", "content": message.get("content"), **kept, "tool_calls": echoed}


def _read_call(function: Mapping[str, Any]) -> Call:
    name, arguments = str(function["name"]), function.get("arguments") or {}
    try:
        return Call(name, {**(json.loads(arguments) if isinstance(arguments, str) else arguments)})
    except (TypeError, ValueError, RecursionError):
        return Call(name, error=f"the arguments are not a JSON object: {arguments!s:.200}")


def without_reasoning(text: str) -> str:
    """What follows the reasoning, whose opening tag may have been in the prompt. Unfinished reasoning leaves ""."""
    final = _REASONING_START.split(_REASONING_END.split(text)[-1])[0]
    return text if final == text else final.strip()


def read_message(message: Mapping[str, Any]) -> tuple[str, bool]:
    """The final text of a chat API's message, and whether the model reasoned."""
    content = message.get("content")
    if isinstance(content, list):
        texts = [part["text"] for part in content if part["type"] == "text"]
        return "".join(texts), len(texts) < len(content)
    if message.get("reasoning_content") or message.get("reasoning"):
        return (content or "").strip(), True
    final = without_reasoning(content or "")
    return final, final != (content or "")


def read_choice(text: str, options: Sequence[str]) -> int | None:
    """The index of the option that a reply opens or ends with. None if it gives none, or two.

    An option within a sentence or a quotation doesn't count, as it may be a quote from the text that was judged.
    """
    plain = [_MARKUP.sub("", option).strip() or option for option in options]
    if (whole := text.strip().strip("\"'.")) in options:
        return options.index(whole)
    text, chosen = _MARKUP.sub("", text).strip(), set()
    flags = re.IGNORECASE if len({option.casefold() for option in plain}) == len(plain) else re.NOFLAG
    for index, option in enumerate(plain):
        verdict = rf"(?i:{_LABEL}){re.escape(option)}"
        # Neither "1.5" nor the first item of a numbered list is the grade 1.
        pause = r"\s+[-\u2013\u2014(]" if option[-1].isdigit() else r"[.,:;!\u2014]|\s+[-\u2013\u2014(]"
        opens = re.match(rf"{verdict}(?:\.?[ \r]*(?:\n|$)|{pause})", text, flags)
        ends = re.search(rf"(?:[.!?] |\n)\s*(?i:(?:so|thus|therefore),? )?{verdict}[.!]?$", text[-500:], flags)
        if opens or ends:
            chosen.add(index)
    return chosen.pop() if len(chosen) == 1 else None
