"""The tasks of the recipe sql, each with a demonstration. Run as a module, it writes their database."""

import random
import sqlite3
from contextlib import closing
from itertools import product
from pathlib import Path

from benchmarks.tasks.rows import Files, Row, split

KINDS, TOWNS = ("cat", "dog", "bird", "fish"), ("Oslo", "Rome", "Lima")
MEASURES = {
    "How many": "COUNT(*)",
    "How old is the oldest of the": "MAX(age)",
    "How old is the youngest of the": "MIN(age)",
}


def fill(database: sqlite3.Connection) -> sqlite3.Connection:
    rng = random.Random(0)
    rows = [(kind, town, rng.randint(1, 15)) for kind, town in product(KINDS, TOWNS) for _ in range(rng.randint(2, 9))]
    with database:
        database.execute("CREATE TABLE pets (kind TEXT, town TEXT, age INTEGER)")
        database.executemany("INSERT INTO pets VALUES (?, ?, ?)", rows)
    return database


def _task(database: sqlite3.Connection, words: str, kind: str, town: str) -> Row:
    query = f"SELECT {MEASURES[words]} FROM pets WHERE kind = '{kind}' AND town = '{town}'"
    demonstration = [
        {"role": "assistant", "content": f"<sql>{query}</sql>"},
        {"role": "tool", "content": f"{MEASURES[words]}\n{database.execute(query).fetchone()[0]}"},
        {"role": "assistant", "content": f"<answer>{query}</answer>"},
    ]
    return {"question": f"{words} {kind}s in {town}?", "answer": query, "demonstration": demonstration}


def files() -> Files:
    with closing(fill(sqlite3.connect(":memory:"))) as database:
        tasks = [_task(database, *parts) for parts in product(MEASURES, KINDS, TOWNS)]
    return split("sql", random.Random(0).sample(tasks, len(tasks)), held_out=8)


if __name__ == "__main__":
    (file := Path(__file__).parents[2] / "recipes" / "data" / "pets.sqlite").unlink(missing_ok=True)
    fill(sqlite3.connect(file)).close()
