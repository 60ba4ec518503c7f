"""An image is a checked `data:` URL, so it is text that any file or process can hold, and equal images are equal."""

from __future__ import annotations

import base64
import binascii
import io
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from verl_agentic.episode import Message

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_BYTES = 20 * 2**20
MAX_PIXELS = 25_000_000
MAX_ASPECT_RATIO = 200
"""Qwen's processors take no thinner image."""
MARK = "\ufffc"
"""Unicode's object replacement character. In a message's text, it stands where the next of its `images` goes."""

_SHOWN_BY_BROWSERS = ("PNG", "JPEG", "WEBP", "GIF")
_FORMATS = (*_SHOWN_BY_BROWSERS, "BMP", "TIFF")


class ImageError(ValueError):
    """An image is missing, damaged or too large."""


def as_image(source: Any) -> str:
    """A checked `data:` URL, from one such, a `Path`, a file's bytes, a PIL image or an array of 8-bit pixels.

    Other text is refused, so that what a model or a client wrote never opens a file or a connection.
    """
    if isinstance(source, str):
        return _checked_url(source)
    if isinstance(source, Path):
        try:
            if not source.is_file():
                raise ImageError(f"there is no image file {source}")
            _check_bytes(source.stat().st_size)
            source = source.read_bytes()
        except OSError as error:
            raise ImageError(f"{source}: {error.strerror}") from None
    return _url(source if isinstance(source, bytes) else _png(source))


def open_image(image: str) -> Image:
    """The pixels that a model sees: upright, in RGB, and on white where they were transparent."""
    from PIL import Image, ImageOps

    opened = ImageOps.exif_transpose(Image.open(io.BytesIO(_bytes(image)), formats=_FORMATS))
    if opened.mode.startswith("I"):  # Converting 16 bits would clip them, and not scale them.
        opened = Image.fromarray((np.asarray(opened) >> 8).astype(np.uint8))
    if opened.has_transparency_data:
        opened = Image.alpha_composite(Image.new("RGBA", opened.size, "white"), opened.convert("RGBA"))
    return opened.convert("RGB")


def images_in(messages: Iterable[Message]) -> tuple[str, ...]:
    return tuple(image for message in messages for image in message.get("images") or ())


def with_images(message: Message, images: Sequence[str]) -> Message:
    """The message with these images after its text and its own."""
    return {**message, "images": [*(message.get("images") or ()), *images]} if images else message


def content_parts(message: Message) -> list[dict[str, str]]:
    """Its texts and images in order, as transformers' chat templates take them. Images without a mark come last."""
    images = message.get("images") or ()
    first, *texts = message["content"].split(MARK, len(images))
    parts = [{"type": "text", "text": first}]
    for image, text in zip(images, texts + [""] * len(images), strict=False):
        parts += [{"type": "image", "image": image}, {"type": "text", "text": text}]
    return [part for part in parts if part.get("text") != ""] or parts


def for_chat_api(messages: Iterable[Message]) -> list[Message]:
    """The messages with their images as OpenAI's parts. Only a user's may have any, so results' follow in one."""
    sent: list[Message] = []
    for is_result, run in groupby(messages, lambda message: message["role"] == "tool"):
        own = list(run)
        if is_result and (images := images_in(own)):
            own = [*({**each, "images": ()} for each in own), {"role": "user", "content": "", "images": images}]
        for message in own:
            sent.append({key: value for key, value in message.items() if key != "images"})
            if message.get("images"):
                sent[-1]["content"] = [
                    {"type": "image_url", "image_url": {"url": part["image"]}} if "image" in part else part
                    for part in content_parts(message)
                ]
    return sent


@lru_cache(64)
def _checked_url(url: str) -> str:
    return _url(_bytes(url))


def _bytes(url: str) -> bytes:
    head, _, data = url.partition(",")
    if not (head.lower().startswith("data:") and head.lower().endswith(";base64")):
        raise ImageError(f"an image must be a `data:` URL in base64, not {url!r:.60}")
    _check_bytes(len(data) * 3 // 4)
    try:
        return base64.b64decode(data)
    except (binascii.Error, ValueError) as error:
        raise ImageError(f"an image's base64 is damaged: {error}") from None


def _png(source: Any) -> bytes:
    from PIL import Image

    try:
        image = Image.fromarray(source) if isinstance(source, np.ndarray) else source
        if not isinstance(image, Image.Image):
            raise TypeError(f"it is of type {type(source).__name__}")
        _check_size(*image.size)
        kept = image if image.mode in ("RGB", "RGBA", "L", "LA", "P", "1", "I;16") else image.convert("RGB")
        kept.save(file := io.BytesIO(), "PNG", exif=image.getexif())
    except (TypeError, OSError) as error:
        raise ImageError(f"this is not an image: {error}") from None
    return file.getvalue()


@lru_cache(64)  # Equal images become one object, which is then pickled once.
def _url(data: bytes) -> str:
    from PIL import Image, UnidentifiedImageError

    _check_bytes(len(data))
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        _check_size(*image.size)
        image.draft(None, (1, 1))  # A JPEG is still read to its end, but at an eighth of its size.
        image.load()
    except ImageError:
        raise
    except UnidentifiedImageError:
        raise ImageError(f"the data is not an image in any of {', '.join(_FORMATS)}") from None
    except Image.DecompressionBombError:
        raise ImageError(f"an image has more than the limit of {MAX_PIXELS:,} pixels") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise ImageError(f"an image is damaged: {error}") from None
    kind = "JPEG" if image.format == "MPO" else image.format or ""  # Phones' photos are JPEGs with further frames.
    if kind not in _SHOWN_BY_BROWSERS:
        return _url(_png(image))
    return f"data:image/{kind.lower()};base64,{base64.b64encode(data).decode()}"


def _check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise ImageError(f"an image has {size / 2**20:.1f} MiB, and the limit is {MAX_BYTES >> 20}")


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise ImageError(f"an image has {width} x {height} pixels, and may have 1 to {MAX_PIXELS:,}")
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise ImageError(f"an image of {width} x {height} is more than {MAX_ASPECT_RATIO} times as long as wide")
