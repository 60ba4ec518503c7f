"""Queries that can only read, within limits."""

import contextlib
import sqlite3
import string
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verl_agentic import InfrastructureError, InputError, Plugin, Setup, Task
from verl_agentic_methods._shared.tasks import column

_MAX_VALUE_BYTES = 2**20
_MAX_RESULT_BYTES = 2**26
_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_SCHEMA_PRAGMAS = {"table_info", "table_xinfo", "table_list", "index_list", "index_info", "foreign_key_list"}
_BROKEN_FILE = {
    *(sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT),
    *(sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY),
}


class QueryError(Exception):
    """The query is at fault."""


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[tuple[Any, ...]]
    complete: bool
    """False if rows were left out, to keep within the limits."""


class ReadsDatabase(Plugin):
    """A plugin whose `database` is one file for all tasks, or a file that each task names."""

    database: Path = Path("{database}")
    """A SQLite file. `{name}` stands for a column of the task, as in `spider/{db_id}/{db_id}.sqlite`."""

    def check(self, setup: Setup) -> None:
        if not self._columns():
            try:
                run_query(self.database.expanduser(), "SELECT 1 FROM sqlite_master", seconds=10, max_rows=1)
            except InfrastructureError as error:
                raise ValueError(str(error)) from None

    def file(self, task: Task) -> Path:
        values = {name: column(task, name) for name in self._columns()}
        file = Path(str(self.database).format_map(values)).expanduser()
        if not file.is_file():
            raise InputError(f"{file}: no such database")
        return file

    def _columns(self) -> list[str]:
        """The task columns that `database` mentions."""
        return [name for _, name, _, _ in string.Formatter().parse(str(self.database)) if name is not None]


def run_query(file: Path, query: str, seconds: float, max_rows: int) -> Table:
    """Raises QueryError, TimeoutError, or InfrastructureError if the file can't be read."""
    deadline = time.monotonic() + seconds
    try:
        with contextlib.closing(sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro", uri=True)) as connection:
            connection.text_factory = lambda raw: raw.decode(errors="replace")
            connection.execute("SELECT 1 FROM sqlite_master")  # Reads the schema before the limits apply.
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
            connection.setlimit(sqlite3.SQLITE_LIMIT_LIKE_PATTERN_LENGTH, 1000)
            connection.set_authorizer(_authorize)
            connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
            return _fetch(connection.execute(query), max_rows)
    except (sqlite3.Error, ValueError) as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # The primary code, without its detail.
        if code == sqlite3.SQLITE_INTERRUPT:
            raise TimeoutError(f"the query timed out after {seconds:g} s") from None
        if code in _BROKEN_FILE:
            raise InfrastructureError(f"{file}: {error}") from error
        raise QueryError("the database is read-only" if code == sqlite3.SQLITE_AUTH else str(error)) from None


def _authorize(action: int, subject: str | None, *_: str | None) -> int:
    reads_schema = action == sqlite3.SQLITE_PRAGMA and (subject or "").lower() in _SCHEMA_PRAGMAS
    # SQLite asks this when it declares a function such as json_each. The file is read-only all the same.
    declares = action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master"
    return sqlite3.SQLITE_OK if action in _READING or reads_schema or declares else sqlite3.SQLITE_DENY


def _fetch(cursor: sqlite3.Cursor, max_rows: int) -> Table:
    if cursor.description is None:
        raise QueryError("there is no query")
    columns, size = [entry[0] for entry in cursor.description], 0
    rows: list[tuple[Any, ...]] = []
    for row in cursor:
        size += sum(len(value) if isinstance(value, str | bytes) else 8 for value in row)
        if len(rows) == max_rows or size > _MAX_RESULT_BYTES:
            return Table(columns, rows, complete=False)
        rows.append(row)
    return Table(columns, rows, complete=True)
