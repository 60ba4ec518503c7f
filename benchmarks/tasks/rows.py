"""Rows as the text of task files."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

Row = dict[str, Any]
Files = dict[str, str]
"""Each file's text, by its name."""


def json_lines(rows: Iterable[Row]) -> str:
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def split(name: str, rows: Sequence[Row], held_out: int) -> Files:
    """The first rows are held out, and the rest are trained on."""
    return {f"{name}_val.jsonl": json_lines(rows[:held_out]), f"{name}_train.jsonl": json_lines(rows[held_out:])}
