"""A text file's characters, without the marks that editors and systems leave in it."""

import gzip
import json
import re
import unicodedata
import zlib
from pathlib import Path

from verl_agentic.data.row import Place
from verl_agentic.errors import InputError

_LINE_END = re.compile(r"\r\r\n|\r\n?")
_CODE_FENCE = re.compile(r"\s*```\w*(\n.*\n)```\s*", re.DOTALL)
_ESCAPE = re.compile(r"(\\u[0-9a-fA-F]{4}|\\[a-z])")


def read_text(path: Path) -> str:
    """The text, with `\\n` for every line end, composed accents, and no byte-order mark or code fence."""
    content = path.read_bytes()
    if content.startswith(b"\x1f\x8b"):
        try:
            content = gzip.decompress(content)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{path}: the gzip file is damaged: {error}.") from None
    text = _decode(content, path).rstrip("\0\x1a")
    if "\0" in text:
        raise Place(path, line=text.count("\n", 0, text.index("\0")) + 1).error(
            "a NUL byte: the file is damaged, or is not text."
        )
    text = _LINE_END.sub("\n", text).replace("\n\ufeff", "\n").lstrip("\ufeff")
    return _compose(fenced[1] if (fenced := _CODE_FENCE.fullmatch(text)) else text)


def _compose(text: str) -> str:
    """The text in NFC, as models write it. An escape's last letter must not take the accent that follows it."""
    if unicodedata.is_normalized("NFC", text):
        return text
    return "".join(unicodedata.normalize("NFC", piece) for piece in _ESCAPE.split(text))


def _decode(content: bytes, path: Path) -> str:
    """UTF-8, UTF-16 or UTF-32. An older code page cannot be told from its neighbours, so none is guessed."""
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        place = Place(path, line=error.object.count(b"\n", 0, error.start) + 1)
        cause = f"byte 0x{error.object[error.start]:02x} is not valid {error.encoding.upper()}."
        raise place.error(f'{cause} Save the file as UTF-8, which Excel calls "CSV UTF-8".') from None
