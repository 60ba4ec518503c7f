"""Reads rows from JSON and JSON Lines. One reader serves both, as people give either name to either."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from verl_agentic.data.columns import Columns, fold, marks_a_task, mentions
from verl_agentic.data.prompts import is_message
from verl_agentic.data.row import MAX_ROW_SIZE, TOO_DEEP, TOO_LARGE, Place, Row, RowError, unique_keys
from verl_agentic.data.tools import TOOL_COLUMNS

_MAX_WRAPPER_KEYS = 1000
_BETWEEN_VALUES = re.compile(r"(?:[\s,:]++|(?://|#).*+)*+")
_SEVERAL_LISTS = "the file holds several lists ({}). Save the one with the tasks by itself."
_DECODER = json.JSONDecoder(object_pairs_hook=unique_keys, strict=False)


def json_rows(blocks: Iterator[str], path: Path, columns: Columns) -> Iterator[Row]:
    stream, number = _JsonStream(blocks), 1
    try:
        for line, values in _tasks(stream, columns):
            if not isinstance(values, dict):
                cause = f'a task is an object such as {{"question": "..."}}, not {json.dumps(values)[:60]}.'
                raise Place(path, number, line).error(cause)
            yield Row(Place(path, number, line), values)
            number += 1
    except RowError as error:
        raise Place(path, number, stream.line).error(error) from None


class _JsonStream:
    """Decodes one value at a time, so that a value past the size limit is never read whole."""

    def __init__(self, blocks: Iterator[str]) -> None:
        self._blocks, self._text, self._position = blocks, "", 0
        self.line = 1

    def next_is(self, pattern: str) -> bool:
        """Skips to the next value, and says whether it starts with the pattern."""
        while gap := _BETWEEN_VALUES.match(self._text, self._position):
            self._move_to(gap.end())
            if self._position < len(self._text) or not self._read_ahead():
                break
        return bool(re.compile(pattern).match(self._text, self._position))

    def items(self) -> Iterator[None]:
        """Steps into an array or an object, and stops at each of its items."""
        closing = r"\]" if self.next_is(r"\[") else "}"
        self._position += 1
        while not self.next_is(closing):
            yield
        self._position += 1

    def decode(self) -> Any:
        try:
            value, end = _DECODER.raw_decode(self._text, self._position)
        except json.JSONDecodeError as error:
            if not self._read_ahead():
                raise RowError(self._fault(error)) from None
        except RecursionError:
            raise RowError(TOO_DEEP) from None
        except ValueError as error:  # An integer of thousands of digits.
            raise RowError(error) from None
        else:
            self._move_to(end)
            return value
        return self.decode()

    def _fault(self, error: json.JSONDecodeError) -> str:
        ran_out = error.msg.startswith("Unterminated") or len(self._text) - error.pos < len("-Infinity")
        if ran_out and len(self._text) - self._position > MAX_ROW_SIZE:
            return TOO_LARGE
        cause = error.msg.removesuffix(" at")
        if self._text.startswith(("]", "}"), error.pos) and self._text[: error.pos].rstrip().endswith(","):
            cause = "a comma after the last item"
        line = self.line + self._text.count("\n", self._position, error.pos)
        return f"invalid JSON at line {line}, column {error.colno}: {cause}."

    def _move_to(self, position: int) -> None:
        self.line += self._text.count("\n", self._position, position)
        self._position = position

    def _read_ahead(self) -> bool:
        """Reads until the largest row allowed would be whole. Returns whether that added any text."""
        size, added = len(self._text) - self._position, []
        while size <= MAX_ROW_SIZE and (block := next(self._blocks, "")):
            added.append(block)
            size += len(block)
        if added:
            self._text, self._position = "".join([self._text[self._position :], *added]), 0
        return bool(added)


def _tasks(stream: _JsonStream, columns: Columns) -> Iterator[tuple[int | None, Any]]:
    """Each task, with the line that it starts on."""
    if stream.next_is("{"):
        yield from _first_object(stream, columns)
    while stream.next_is("."):
        for _ in stream.items() if stream.next_is(r"\[") else [None]:
            yield stream.line, stream.decode()


def _first_object(stream: _JsonStream, columns: Columns) -> Iterator[tuple[int | None, Any]]:
    """A task, or the tasks in a file of one object, as in `{"data": [...]}`."""
    try:
        line, values = stream.line, stream.decode()
    except RowError as error:
        if str(error) != TOO_LARGE:
            raise
        return _large_object(stream, columns)
    lists = [key for key, item in values.items() if isinstance(item, list) and item and isinstance(item[0], dict)]
    wrapped = [key for key in lists if _holds_tasks(key, values[key][0], columns)]
    if not wrapped or marks_a_task(values.keys() - set(wrapped), columns) or stream.next_is("."):
        return iter([(line, values)])
    if len(lists) > 1:
        raise RowError(_SEVERAL_LISTS.format(", ".join(lists)))
    return ((None, task) for task in values[lists[0]])


def _holds_tasks(key: str, first: dict[str, Any], columns: Columns) -> bool:
    """Whether a list of objects is the file's tasks, rather than one task's messages, tools or calls."""
    if is_message(first):
        return False
    is_part = fold(key) in TOOL_COLUMNS or any(mentions([key], columns, role) for role in ("prompt", "answer"))
    return not is_part or (mentions(first, columns, "prompt") and "name" not in first)


def _large_object(stream: _JsonStream, columns: Columns) -> Iterator[tuple[int, Any]]:
    """The tasks in an object that is past the size limit. Unless it holds one list of them, it is a row."""
    lists = []
    for _ in islice(stream.items(), _MAX_WRAPPER_KEYS):
        key = str(stream.decode())
        if not stream.next_is(r"\[\s*+\{"):
            if mentions([key], columns, "prompt"):
                raise RowError(TOO_LARGE)
            stream.decode()
            continue
        lists.append(key)
        if len(lists) > 1:
            raise RowError(_SEVERAL_LISTS.format(", ".join(lists)))
        for _ in stream.items():
            line, values = stream.line, stream.decode()
            if not (isinstance(values, dict) and marks_a_task(values, columns)):
                raise RowError(TOO_LARGE)
            yield line, values
    if not lists or stream.next_is("."):
        raise RowError(TOO_LARGE)
