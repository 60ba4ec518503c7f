"""What every format yields: rows that know where they came from, and the limits that they keep to."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verl_agentic.errors import InputError

MAX_ROW_SIZE = 64_000_000
"""Characters of text in a row, with one more for each value."""
MAX_DEPTH = 64

TOO_LARGE = f"the row is larger than the limit of {MAX_ROW_SIZE:,} characters."
TOO_DEEP = f"the row is nested deeper than the limit of {MAX_DEPTH} levels."
NO_MEDIA = "Images, audio and video don't work yet."


class RowError(Exception):
    """What is wrong with a row. `Place.blamed` adds where the row is."""


@dataclass(frozen=True)
class Place:
    file: Path
    row: int | None = None
    """Counted from 1 over the file's tasks."""
    line: int | None = None

    def __str__(self) -> str:
        if self.row and self.line:
            return f"{self.file}, row {self.row} (line {self.line})"
        return f"{self.file}, row {self.row}" if self.row else f"{self.file}, line {self.line}"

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
        raise RowError(f"'{column}' holds binary data, such as an image. {NO_MEDIA}") from None
    except UnicodeEncodeError:
        raise RowError(f"'{column}' holds half of a surrogate pair, which no tokenizer can encode.") from None
