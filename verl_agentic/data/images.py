"""Reads a row's images, from its column or its messages' parts, and gives each its place in the prompt."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from verl_agentic.data.columns import Columns, find, fold, is_blank
from verl_agentic.data.row import NO_MEDIA, RowError, parse
from verl_agentic.episode import Message
from verl_agentic.vision.images import MARK, MAX_BYTES, ImageError, as_image

PLACEHOLDER = "<image>"
PART_TYPES = ("image", "image_url", "input_image")

_COLUMN = re.compile(r"(image|video|audio)s?(url|path)?s?")
_FILE = re.compile(r"^(data|https?|file):[/a-z]+/|\.(png|jpe?g|gif|webp|bmp|tiff?|mp[34]|wav|flac|webm)($|\?)", re.I)
_BARE_BASE64 = ("iVBORw0KGgo", "/9j/", "R0lGOD", "UklGR")
_SOURCE_KEYS = ("bytes", "data", "source", "image", "image_url", "url", "path")


@dataclass(frozen=True)
class ImageReader:
    """Turns an image, in any form that task files hold one, into a `data:` URL."""

    folder: Path | None = None
    """Where relative paths start. Without one, no file is read."""
    fetches: bool = False

    def __call__(self, source: Any) -> str | None:
        """None for a part that only marks an image's place."""
        while isinstance(source, Mapping):
            source = next((source[key] for key in _SOURCE_KEYS if source.get(key)), None)
        try:
            return (
                None if source is None else as_image(self._found(source.strip()) if isinstance(source, str) else source)
            )
        except ImageError as error:
            raise RowError(f"{error}." if len(str(source)) > 200 else f"{source!r}: {error}.") from None

    def _found(self, source: str) -> str | bytes | Path:
        if source.startswith(_BARE_BASE64):
            return f"data:image;base64,{source}"
        scheme = source.partition(":")[0].lower()
        if scheme == "data" or self.folder is None:
            return source
        if scheme in ("http", "https"):
            return self._fetch(source)
        path = unquote(urlsplit(source).path) if scheme == "file" else source.replace("\\", "/")
        return self.folder / Path(path).expanduser()

    def _fetch(self, url: str) -> bytes:
        from http.client import HTTPException
        from urllib.request import urlopen

        if not self.fetches:
            raise ImageError("a URL is fetched only with agentic.columns.fetch_images=true")
        try:
            with urlopen(url, timeout=30) as response:
                return response.read(MAX_BYTES + 1)
        except (OSError, ValueError, HTTPException) as error:
            raise ImageError(f"it could not be fetched: {error}") from None


def refuse_media(values: Mapping[str, Any]) -> None:
    for column in _media_columns(values):
        if not fold(column).startswith("image"):
            raise RowError(f"'{column}' holds audio or video. {NO_MEDIA}")


def column_images(values: Mapping[str, Any], columns: Columns, read_image: ImageReader) -> tuple[set[str], list[str]]:
    """The names of the row's columns that hold images, and those images."""
    found = find(values, columns.images) if columns.images else _media_columns(values)
    sources = (source for value in found.values() for source in _listed(value) if not is_blank(source))
    return set(found), [image for image in map(read_image, sources) if image]


def place_images(messages: Sequence[Message], images: Sequence[str], first: bool = False) -> list[Message]:
    """Gives a column's images the places that `<image>` or an empty part marks.

    Without any, they start the user's last message, or the `first`.
    """
    placed = [_with_placeholders_marked(message) if images else message for message in messages]
    places = sum(image is None for message in placed for image in message.get("images", ()))
    if images and not places:
        last = (min if first else max)(
            (index for index, message in enumerate(placed) if message["role"] == "user"), default=len(placed)
        )
        user = placed[last] if last < len(placed) else {"role": "user", "content": ""}
        marked = {"content": MARK * len(images) + user["content"], "images": [*images, *user.get("images", ())]}
        return [*placed[:last], user | marked, *placed[last + 1 :]]
    if places != len(images):
        raise RowError(f"the prompt has places for {places} images, and the row has {len(images)}.")
    take: Callable[[], str] = iter(images).__next__
    return [
        own | {"images": [image or take() for image in own["images"]]} if "images" in own else own for own in placed
    ]


def _with_placeholders_marked(message: Message) -> Message:
    if message["role"] == "assistant" or PLACEHOLDER not in message["content"]:
        return message
    own, marks = iter(message.get("images", ())), re.compile(f"{PLACEHOLDER}|{MARK}")
    images = [next(own, None) if mark == MARK else None for mark in marks.findall(message["content"])]
    return message | {"content": marks.sub(MARK, message["content"]), "images": [*images, *own]}


def _media_columns(values: Mapping[str, Any]) -> dict[str, Any]:
    """Other text under such a name, like that of a container's image, is not media."""

    def is_media(value: Any) -> bool:
        if not isinstance(value, str):
            return isinstance(value, list | dict) and bool(value)
        return bool(_FILE.search(value.strip())) or value.startswith(_BARE_BASE64)

    return {
        name: value
        for name, value in values.items()
        if _COLUMN.fullmatch(fold(name)) and any(map(is_media, _listed(value)))
    }


def _listed(value: Any) -> list[Any]:
    """A CSV file's cell holds a list as JSON."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")) and (parsed := parse(value)) is not None:
        value = parsed
    return value if isinstance(value, list) else [value]
