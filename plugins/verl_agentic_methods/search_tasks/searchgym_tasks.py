"""Writes an invented corpus for the `encyclopedia` tool, with questions on it. Held-out ones have another world."""

import argparse
import json
from pathlib import Path
from random import Random
from typing import Any

from verl_agentic_methods.search_tasks._questions import make_questions
from verl_agentic_methods.search_tasks._world import make_world

PEOPLE = range(30, 200_001)


def make_files(people: int, train: int, val: int, seed: int) -> dict[str, list[dict[str, Any]]]:
    """The rows of `corpus`, `train` and `val`."""
    if people not in PEOPLE or min(train, val) < 1:
        raise ValueError(f"a world has {PEOPLE[0]} to {PEOPLE[-1]:,} people, and at least one question")
    files: dict[str, list[dict[str, Any]]] = {"corpus": []}
    for split, count in {"train": train, "val": val}.items():
        rng = Random(name := f"{split}-{seed}")
        world = make_world(people, rng)
        files["corpus"] += [{"world": name, "title": e.name, "abstract": e.abstract, "text": e.text} for e in world]
        rows = make_questions(world, count, rng)
        files[split] = [{"id": f"{name}-{index}", **row, "world": name} for index, row in enumerate(rows)]
    return files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets corpus.jsonl, train.jsonl and val.jsonl")
    parser.add_argument("--people", type=int, default=2000, help="in each world, with half as many other entities")
    parser.add_argument("--train", type=int, default=10_000, help="questions to train on")
    parser.add_argument("--val", type=int, default=500, help="held-out questions")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    paths = {name: options.folder / f"{name}.jsonl" for name in ("corpus", "train", "val")}
    try:
        if existing := [path for path in paths.values() if path.exists()]:
            raise ValueError(f"{existing[0]} exists already")
        options.folder.mkdir(parents=True, exist_ok=True)
        for name, rows in make_files(options.people, options.train, options.val, options.seed).items():
            paths[name].write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    except (ValueError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
