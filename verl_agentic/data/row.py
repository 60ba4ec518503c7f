"""A row of a task file: its place, its values and the limits on them."""

import ast
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from warnings import catch_warnings

from verl_agentic.errors import InputError
from verl_agentic.vision.images import ImageError, as_image

MAX_ROW_SIZE = 64_000_000
"""Characters of text in a row, with one more for each value."""
MAX_DEPTH = 64

TOO_LARGE = f"the row is larger than the limit of {MAX_ROW_SIZE:,} characters."
TOO_DEEP = f"the row is nested deeper than the limit of {MAX_DEPTH} levels."
NO_MEDIA = "Only text and images can be read."

# Python's parser takes hundreds of bytes of memory for a character.
_MAX_PYTHON_LITERAL = 1_000_000
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""", re.DOTALL)
_LIST_OF_QUOTED = re.compile(rf"\[\s*+(?:(?:{_QUOTED.pattern})\s*+,?\s*+)++\]", re.DOTALL)


class RowError(Exception):
    """A fault in a row. `Place.blamed` adds where the row is."""


@dataclass(frozen=True)
class Place:
    """Where a row is, for messages."""

    file: Path
    row: int | None = None
    """Counted from 1 over the file's tasks."""
    line: int | None = None

    def __str__(self) -> str:
        if self.row and self.line:
            return f"{self.file}, row {self.row} (line {self.line})"
        if self.row:
            return f"{self.file}, row {self.row}"
        return f"{self.file}, line {self.line}" if self.line else str(self.file)

    def error(self, cause: object) -> InputError:
        return InputError(f"{self}: {cause}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except RowError as error:
            raise self.error(error) from None


@dataclass(frozen=True)
class Row:
    place: Place
    values: dict[str, Any]


def as_json(values: dict[str, Any]) -> dict[str, Any]:
    """The row as JSON could hold it, within the limits. NaN is how pandas writes a missing value, so it is None."""
    size = 0

    def convert(value: Any, column: str, depth: int) -> Any:
        nonlocal size
        size += len(value) if isinstance(value, (str, bytes)) else 1
        if size > MAX_ROW_SIZE:
            raise RowError(TOO_LARGE)
        if depth > MAX_DEPTH:
            raise RowError(TOO_DEEP)
        if isinstance(value, str) and value.isascii():
            return value
        if isinstance(value, dict):
            return {convert(key, column, depth): convert(item, column, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [convert(item, column, depth + 1) for item in value]
        return _scalar(value, column)

    return {name: convert(value, name, 1) for name, value in values.items()}


def _scalar(value: Any, column: str) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if value is None or isinstance(value, int | float):
        return value
    try:
        return (value if isinstance(value, bytes) else str(value).encode()).decode()
    except UnicodeDecodeError:
        return _image(value, column)
    except UnicodeEncodeError:
        raise RowError(f"'{column}' holds half of a surrogate pair, which no tokenizer can encode.") from None


def _image(data: bytes, column: str) -> str:
    try:
        return as_image(data)
    except ImageError as error:
        raise RowError(f"'{column}' holds binary data, and {error}. {NO_MEDIA}") from None


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        raise RowError(f"the name '{Counter(key for key, _ in pairs).most_common(1)[0][0]}' appears twice. Rename one.")
    return values


def parse(text: str) -> Any:
    """The value of JSON text, or of a Python literal such as pandas writes into CSV. None if it is neither."""
    if len(text) > MAX_ROW_SIZE:
        raise RowError(TOO_LARGE)
    try:
        return json.loads(text, strict=False)
    except RecursionError:
        raise RowError(TOO_DEEP) from None
    except ValueError:
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError), catch_warnings(action="ignore"):
            return ast.literal_eval(text.strip()) if len(text) <= _MAX_PYTHON_LITERAL else None
    return None


def as_object(value: Any) -> dict[str, Any] | None:
    """`value` as an object, if it is one or is the text of one."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = parse(value)
    return value if isinstance(value, dict) and all(isinstance(key, str) for key in value) else None


def as_texts(cell: str) -> list[str] | None:
    """The quoted texts that a cell lists, with commas or, as NumPy prints it, without.

    `[1, 2]` is not one: it may be an interval.
    """
    if not _LIST_OF_QUOTED.fullmatch(cell):
        return None
    texts = [parse(quoted) for quoted in _QUOTED.findall(cell)]
    return None if None in texts else texts
