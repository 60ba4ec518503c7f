"""Rows of CSV and TSV, as spreadsheets and people write them. A cell is never read as a number."""

import csv
import io
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from verl_agentic.data.columns import USUAL_NAMES, Columns, mentions, missing_column
from verl_agentic.data.embedded import as_texts
from verl_agentic.data.row import MAX_ROW_SIZE, TOO_LARGE, Place, Row, RowError
from verl_agentic.errors import InputError

logger = logging.getLogger(__name__)

_DELIMITERS = ",\t;|"
_HEADER_WITHIN_ROWS = 50
_EXCEL_ERRORS = {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#SPILL!", "#VALUE!"}
_EXCEL_TEXT = re.compile(r'="([^"]*)"')


@dataclass(frozen=True)
class _Record:
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


def table_rows(text: str, path: Path, columns: Columns) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_SIZE))
    delimiters = "\t" + _DELIMITERS if ".tsv" in path.name.lower() else _DELIMITERS  # The first wins a tie.
    if declared := re.match(r'"?sep=(.)"?[,;\t]*(?=\n)', text, re.IGNORECASE):
        delimiters, text = declared[1], text[declared.end() :]
    delimiter, header = _find_header(text, path, delimiters, columns)
    _check_names(header, path)
    if title := [line for line in text.split("\n", header.line - 1)[:-1] if line.strip(delimiter + ' "')]:
        logger.warning("%s: skipped %d line(s) above the header on line %d.", path, len(title), header.line)

    answer_columns = {name for name in header.cells if mentions([name], columns, "answer")}
    number = 0
    for record in _body(text, path, delimiter, header):
        if record.cells == header.cells:
            logger.warning("%s: skipped a repeat of the header.", Place(path, line=record.line))
            continue
        number += 1
        place = Place(path, number, record.line)
        with place.blamed():
            values = _values(record, header, delimiter, answer_columns)
        yield Row(place, values)


def _records(text: str, path: Path, delimiter: str, *, skip: int = 0, **dialect: Any) -> Iterator[_Record]:
    """The rows that are not blank, after the first `skip` lines."""
    lines = islice(io.StringIO(text), skip, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, **dialect)
    line = skip + 1
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield _Record(line, stripped)
            line = skip + reader.line_num + 1
    except csv.Error as error:
        quotes = 'a quoted cell does not end where it should. Close it, and write a quote inside it as "".'
        raise Place(path, line=line).error(TOO_LARGE if "limit" in str(error) else quotes) from None


def _find_header(text: str, path: Path, delimiters: str, columns: Columns) -> tuple[str, _Record]:
    """The delimiter and the row that names the most columns that we know, the earliest if several do."""
    tops = {each: list(islice(_records(text, path, each), _HEADER_WITHIN_ROWS)) for each in delimiters}
    candidates = [(delimiter, record) for delimiter, top in tops.items() for record in top]
    if not candidates:
        raise InputError(f"{path}: holds no tasks.")
    candidates.sort(key=lambda found: (-_roles_named(found[1], columns), found[1].line, -len(found[1].filled)))
    for delimiter, record in candidates:
        # A row of data may happen to hold a word such as "question". It has a row as wide as itself above it.
        is_below_table = any(
            row.line < record.line and len(row.filled) >= len(record.filled) for row in tops[delimiter]
        )
        if mentions(record.cells, columns, "prompt") and (_roles_named(record, columns) > 1 or not is_below_table):
            return delimiter, record
    likeliest = next(record for _, record in candidates if not mentions(record.cells, columns, "prompt"))
    cause = missing_column(dict.fromkeys(likeliest.filled), columns, "prompt")
    raise Place(path, line=likeliest.line).error(f"the header has {cause}")


def _roles_named(record: _Record, columns: Columns) -> int:
    return sum(mentions(record.cells, columns, role) for role in USUAL_NAMES)


def _check_names(header: _Record, path: Path) -> None:
    seen = set()
    for name in header.filled:
        if name in seen:
            raise Place(path, line=header.line).error(f"two columns are named '{name}'. Rename one.")
        seen.add(name)


def _body(text: str, path: Path, delimiter: str, header: _Record) -> list[_Record]:
    try:
        return list(_records(text, path, delimiter, skip=header.line - 1, strict=True))[1:]
    except InputError:
        if delimiter == "\t":  # Many TSV writers never quote, so a cell may start with a quotation mark of its own.
            with suppress(InputError):
                first, *body = _records(text, path, delimiter, skip=header.line - 1, quoting=csv.QUOTE_NONE)
                if first == header and all(len(record.cells) == len(header.cells) for record in body):
                    return body
        raise


def _values(record: _Record, header: _Record, delimiter: str, answer_columns: set[str]) -> dict[str, Any]:
    values: dict[str, Any] = dict.fromkeys(header.filled)
    for index, cell in enumerate(record.cells):
        name = header.cells[index] if index < len(header.cells) else ""
        is_pandas_index = index == 0 and cell.isdigit()
        if name and cell:
            values[name] = _value(cell, is_answer=name in answer_columns)
        elif cell and not is_pandas_index:
            raise RowError(
                f"cell {index + 1} ({cell[:40]!r}) has no column in the header. "
                f"Name the column, or put quotes around a cell that holds {delimiter!r}."
            )
    return values


def _value(cell: str, *, is_answer: bool) -> Any:
    if protected := _EXCEL_TEXT.fullmatch(cell):
        return protected[1]
    if is_answer and cell in _EXCEL_ERRORS:
        raise RowError(f'the answer is the spreadsheet error {cell}. If that is meant, write it as ="{cell}".')
    accepted = as_texts(cell) if is_answer else None
    return accepted or cell
