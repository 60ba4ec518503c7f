"""A request's images. They stand inside its messages' text, so that messages can still be joined and compared."""

import secrets
from typing import Any

from verl_agentic import Message, as_image

PART_TYPES = ("image", "image_url", "input_image")

_BORDER = f"x{secrets.token_hex(16)}"  # Random, so that no text can hold it.
_MARK = "\ufffc"


def as_text(part: dict[str, Any]) -> str:
    """From a part in any of the three APIs. Only data is taken: an agent's addresses are never fetched."""
    source = part.get("image_url") or part.get("source")
    if isinstance(source, dict):
        source = f"data:image;base64,{source['data']}" if "data" in source else source.get("url")
    return f"{_BORDER}{as_image(str(source))}{_BORDER}"


def split(text: str) -> tuple[str, tuple[str, ...]]:
    """The text with a mark in each image's place, and the images."""
    if _BORDER not in text:
        return text, ()
    pieces = text.replace(_MARK, "").split(_BORDER)
    return _MARK.join(pieces[::2]), tuple(pieces[1::2])


def with_images_apart(message: Message) -> Message:
    text, images = split(message["content"])
    return message | {"content": text, "images": list(images)} if images else message
