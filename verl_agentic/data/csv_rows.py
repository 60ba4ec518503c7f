"""Reads rows from CSV and TSV, as spreadsheets and people write them."""

import csv
import logging
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any, NamedTuple

from verl_agentic.data.columns import USUAL_NAMES, Columns, OptionalPrompt, marks_a_task, mentions, missing_column
from verl_agentic.data.files import BLOCK_SIZE
from verl_agentic.data.row import MAX_ROW_SIZE, TOO_LARGE, Place, Row, as_texts, unique_keys
from verl_agentic.errors import InputError

logger = logging.getLogger(__name__)

_HEADER_WITHIN_ROWS = 50
_EXCEL_ERRORS = {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#SPILL!", "#VALUE!"}
_BAD_QUOTES = 'a quoted cell does not end where it should. Close it, and write a quote inside it as "".'


class _Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


def csv_rows(blocks: Iterator[str], path: Path, columns: Columns) -> Iterator[Row]:
    first = next(blocks)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_SIZE))
    delimiters = "\t,;|" if ".tsv" in path.name.lower() else ",\t;|"  # The first wins a tie.
    if declared := re.match(r'"?sep=(.)"?[,;\t]*(?=\n)', first, re.IGNORECASE):
        delimiters, first = declared[1], first[declared.end() :]
    delimiter, header = _find_header(first[:BLOCK_SIZE], path, delimiters, columns)
    *above, first = first.split("\n", header.line - 1)
    if title := [line for line in above if line.strip(delimiter + ' "')]:
        logger.warning("%s: skipped %d line(s) above the header on line %d.", path, len(title), header.line)
    with Place(path, line=header.line).blamed():
        empty = unique_keys([(name, None) for name in header.filled])
    answers = {name for name in empty if mentions([name], columns, "answer")}
    for number, record in enumerate(_body(chain([first], blocks), path, delimiter, header), 1):
        place, values = Place(path, number, record.line), dict(empty)
        for index, cell in enumerate(record.cells):
            name = header.cells[index] if index < len(header.cells) else ""
            if name and cell:
                values[name] = _cell_value(cell, place, is_answer=name in answers)
            elif cell and not (index == 0 and cell.isdigit()):  # pandas' index has no name.
                fix = f"Name the column, or put quotes around a cell that holds {delimiter!r}."
                raise place.error(f"cell {index + 1} ({cell[:40]!r}) has no column in the header. {fix}")
        yield Row(place, values)


def _records(blocks: Iterable[str], path: Path, delimiter: str, start: int = 1, **dialect: Any) -> Iterator[_Record]:
    """The records that are not blank. `start` is the number of the first line."""
    size, line, count = 0, start, 0

    def lines() -> Iterator[str]:
        nonlocal size
        for text in chain.from_iterable(re.findall(r".*\n|.+", block) for block in blocks):
            if (size := size + len(text)) > MAX_ROW_SIZE:
                raise Place(path, count, line).error(TOO_LARGE)
            yield text

    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, **dialect)
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield _Record(line, stripped)
                count += 1
            size, line = 0, start + reader.line_num
    except csv.Error:
        raise Place(path, count, line).error(_BAD_QUOTES) from None


def _find_header(text: str, path: Path, delimiters: str, columns: Columns) -> tuple[str, _Record]:
    """The delimiter and the record that names the most known columns, the earliest if several do."""

    def known(record: _Record) -> int:
        roles = sum(mentions(record.cells, columns, role) for role in USUAL_NAMES)
        return roles or marks_a_task(record.cells, columns)

    tops = {each: list(islice(_records([text], path, each), _HEADER_WITHIN_ROWS)) for each in delimiters}
    candidates = [(delimiter, record) for delimiter, top in tops.items() for record in top]
    if not candidates:
        raise InputError(f"{path}: holds no tasks.")
    candidates.sort(key=lambda found: (-known(found[1]), found[1].line, -len(found[1].filled)))
    for delimiter, record in candidates:
        # A row of data may happen to hold a word such as "question". It has a row as wide as itself above it.
        is_data = any(row.line < record.line and len(row.filled) >= len(record.filled) for row in tops[delimiter])
        if marks_a_task(record.cells, columns) and (known(record) > 1 or not is_data):
            return delimiter, record
    if isinstance(columns, OptionalPrompt) and not columns.prompt:
        delimiter, first = min(candidates, key=lambda found: (found[1].line, -len(found[1].filled)))
        if all(re.fullmatch(r"[^\W\d][\w .\-]*", name) for name in first.filled):
            return delimiter, first
        raise Place(path, line=first.line).error("the table needs a header, with a column such as `seed` or `id`.")
    likeliest = next(record for _, record in candidates if not mentions(record.cells, columns, "prompt"))
    cause = missing_column(dict.fromkeys(likeliest.filled), columns, "prompt")
    raise Place(path, line=likeliest.line).error(f"the header has {cause}")


def _body(blocks: Iterable[str], path: Path, delimiter: str, header: _Record) -> Iterator[_Record]:
    """The records below the header, which the blocks start with."""
    quoted, unquoted = tee(blocks)
    try:
        records = list(_records(quoted, path, delimiter, header.line, strict=True))
    except InputError as error:
        if delimiter != "\t" or _BAD_QUOTES not in str(error):
            raise
        records = []  # Many TSV writers never quote, so a cell may start with a quotation mark of its own.
        for record in _records(unquoted, path, delimiter, header.line, quoting=csv.QUOTE_NONE):
            if len(record.cells) != len(header.cells) or not (records or record == header):
                raise
            records.append(record)
    for record in records[1:]:
        if record.cells == header.cells:
            logger.warning("%s: skipped a repeat of the header.", Place(path, line=record.line))
        else:
            yield record


def _cell_value(cell: str, place: Place, *, is_answer: bool) -> Any:
    """A cell is never read as a number."""
    if protected := re.fullmatch(r'="([^"]*)"', cell):
        return protected[1]
    if is_answer and cell in _EXCEL_ERRORS:
        raise place.error(f'the answer is the spreadsheet error {cell}. If that is meant, write it as ="{cell}".')
    return (is_answer and as_texts(cell)) or cell
