from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from verl_agentic import Call, Result, Setup, Task, Tool, ToolSession, ToolSpec, call_in_thread
from verl_agentic_methods._shared.calls import text_of, text_spec
from verl_agentic_methods.tools._sqlite import QueryError, ReadsDatabase, run_query

_SPEC = text_spec("sql", "Runs one SQLite query that only reads. The table sqlite_master has the schema.", "query")


class Sql(ReadsDatabase, Tool):
    """Read-only queries on a SQLite database."""

    name = "sql"

    max_rows: PositiveInt = 50
    """The most rows that a query shows."""

    def forks(self) -> Literal["stateless"]:
        return "stateless"

    def check(self, setup: Setup) -> None:
        if self.cache and self._columns():
            raise ValueError("`cache` would mix up the results of the tasks' databases")
        super().check(setup)

    async def setup(self) -> list[ToolSpec]:
        return [_SPEC]

    async def open(self, task: Task, seed: int) -> ToolSession:
        return _Database(self, self.file(task))


@dataclass
class _Database(ToolSession):
    tool: Sql
    file: Path

    async def call(self, call: Call) -> Result | str:
        query = text_of(call, _SPEC)
        try:
            table = await call_in_thread(run_query, self.file, query, self.tool.timeout, self.tool.max_rows)
        except QueryError as error:
            return Result(f"Error: {error}", "error")
        except TimeoutError as error:
            return Result(f"Error: {error}", "timeout")
        rows = [["NULL" if value is None else str(value) for value in row] for row in table.rows]
        lines = [" | ".join(row) for row in [table.columns, *rows]]
        if not table.complete:
            lines.append(f"[Only the first {len(rows)} rows are shown]")
        return "\n".join(lines if rows else [*lines, "[No rows]"])
