"""A tree's images for the page, and where the model clicked on them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from verl_agentic.episode import Call, Episode, Message

_SHOWN = re.compile(r"data:image/(png|jpeg|webp|gif);base64,")


def shown_images(message: Message) -> list[str]:
    """Only pictures that the file itself holds. It may have come from anyone."""
    images = message.get("images")
    return [each for each in images if isinstance(each, str) and _SHOWN.match(each)] if isinstance(images, list) else []


def marked_images(episode: Episode) -> Iterator[dict[str, Any] | None]:
    """For each turn whose calls point somewhere, the last image before it with those points, in its pixels."""
    latest: list[str] = []
    for turn in episode.turns:
        latest = _images(turn.context)[-1:] or latest
        points = [point for call in turn.calls if (point := _point(call))]
        yield {"images": latest, "points": points} if latest and points else None
        latest = _images(turn.reply)[-1:] or latest


def number_images(episodes: Sequence[Mapping[str, Any]]) -> list[str]:
    """Takes the distinct images out of the episodes' JSON, and leaves their indices."""
    numbers: dict[str, int] = {}
    for turn in (turn for episode in episodes for turn in episode["turns"]):
        for holder in (*(turn["context"] or ()), *turn["reply"], turn["marked"]):
            if holder and "images" in holder:
                holder["images"] = [numbers.setdefault(image, len(numbers)) for image in holder["images"]]
    return list(numbers)


def _images(messages: str | list[Message] | None) -> list[str]:
    return [image for message in messages for image in shown_images(message)] if isinstance(messages, list) else []


def _point(call: Call) -> list[int] | None:
    """From `x` and `y`, or from `coordinate` as Qwen's and Anthropic's computer tools have it."""
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        x, y = call.arguments.get("coordinate") or (call.arguments["x"], call.arguments["y"])
        return [round(float(x)), round(float(y))]
    return None
