"""What the page can ask for, by path. The server and the exported file both answer from here.

They are not an API: the page and its resources ship together, and may change together.

| `runs`                             | each run's name, and a stamp that changes with it |
| `runs/RUN`                         | its metrics, warnings and steps                   |
| `runs/RUN/SPLIT/STEP/tasks/PAGE`   | some of a step's tasks, with their outcomes       |
| `runs/RUN/SPLIT/STEP/texts/PAGE`   | the same tasks' text, for searching               |
| `runs/RUN/SPLIT/STEP/trees/NUMBER` | one task's tree                                   |
"""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

from verl_agentic.viewer import trees
from verl_agentic.viewer.run import ViewedRun

PAGE = 64
_PATH = re.compile(r"runs/(\d{1,9})(?:/(train|eval)/(\d{1,12})/(tasks|texts|trees)/(\d{1,9}))?")


def resource(runs: Sequence[ViewedRun], path: str) -> Any:
    """Raises FileNotFoundError if there is no such thing."""
    if path == "runs":
        return [run.status() for run in runs]
    if not (found := _PATH.fullmatch(path)) or int(found[1]) >= len(runs):
        raise FileNotFoundError(path)
    run = runs[int(found[1])]
    if not found[2]:
        return run.overview()
    split, step, part, number = found[2], int(found[3]), found[4], int(found[5])
    if part == "trees":
        for group in run.groups(split, step, start=number):
            return trees.in_full(group, run.tokenizer())
        raise FileNotFoundError(path)
    describe = trees.summary if part == "tasks" else trees.texts
    items = [describe(group) for group in islice(run.groups(split, step, start=number * PAGE), PAGE)]
    return {"items": items, "more": len(items) == PAGE}
