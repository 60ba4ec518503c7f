"""Writing the viewer to one file, with as many steps as fit."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import count, zip_longest
from pathlib import Path

from verl_agentic.errors import InputError
from verl_agentic.runs.files import write_atomically
from verl_agentic.viewer.page import as_json, build_page
from verl_agentic.viewer.resources import PAGE, resource
from verl_agentic.viewer.run import SPLITS, ViewedRun


def write_one_file(runs: Sequence[ViewedRun], file: Path, budget: float) -> tuple[int, int]:
    """Adds steps' episodes until they take `budget` bytes. Returns how many steps it wrote, and how many there are."""
    overviews = [resource(runs, f"runs/{number}") for number in range(len(runs))]
    queues = [
        [(number, split, step) for step in spread(overview["episodes"][split])]
        for split in SPLITS
        for number, overview in enumerate(overviews)
    ]
    # The runs and their splits take turns, so that a small file has something of each.
    wanted = [item for in_turn in zip_longest(*queues) for item in in_turn if item]
    resources: dict[str, str] = {}
    kept: set[tuple[int, str, int]] = set()
    for number, split, step in wanted:
        if budget <= 0:
            break
        added = dict(_step_resources(runs, f"runs/{number}/{split}/{step}"))
        budget -= sum(map(len, added.values()))
        resources |= added
        kept.add((number, split, step))
    for number, overview in enumerate(overviews):
        for split, steps in overview["episodes"].items():
            steps[:] = [step for step in steps if (number, split, step) in kept]
        resources[f"runs/{number}"] = as_json(overview)
    resources["runs"] = as_json([status | {"training": False} for status in resource(runs, "runs")])
    try:
        write_atomically(file, [build_page(resources)])
    except OSError as error:
        raise InputError(f"--out: cannot write {file}: {error.strerror}") from None
    return len(kept), len(wanted)


def spread(steps: Sequence[int]) -> Iterator[int]:
    """The last, the first, then the middle of each gap: wherever this is cut short, it covers the run evenly."""
    yield from dict.fromkeys([*steps[-1:], *steps[:1]])
    gaps = deque([steps[1:-1]])
    while gaps:
        if gap := gaps.popleft():
            middle = len(gap) // 2
            yield gap[middle]
            gaps += gap[:middle], gap[middle + 1 :]


def _step_resources(runs: Sequence[ViewedRun], step: str) -> Iterator[tuple[str, str]]:
    for page in count():
        tasks = resource(runs, f"{step}/tasks/{page}")
        yield f"{step}/tasks/{page}", as_json(tasks)
        trees = (f"{step}/trees/{page * PAGE + index}" for index in range(len(tasks["items"])))
        for path in (f"{step}/texts/{page}", *trees):
            yield path, as_json(resource(runs, path))
        if not tasks["more"]:
            return
