"""How long GPUs would wait for the driver in a large step, with the code of an earlier commit and with today's.

`overhead_step.py` measures both, each in a process of its own, and says what counts as waiting.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measure import Figures, ratios

ROOT = Path(__file__).parents[1]
BASELINE = "4f3914d"
TASKS, SMALL_TASKS = 1024, 64


def run(repeats: int) -> Figures:
    """A step takes minutes, so there is one pair."""
    return {"overhead": compare(TASKS)}


def compare(tasks: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        _unpack_baseline(Path(folder))
        old, new = _measure(Path(folder), tasks), _measure(ROOT, tasks)
    _check_same(old.pop("results"), new.pop("results"))
    return ratios([old["waiting_s"]], [new["waiting_s"]]) | {"baseline_step": old, "our_step": new}


def _unpack_baseline(folder: Path) -> None:
    archive = subprocess.run(["git", "archive", BASELINE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        sys.exit(f"The baseline is commit {BASELINE}, so this needs a full clone. git says: {archive.stderr.decode()}")
    subprocess.run(["tar", "-x", "--exclude=benchmarks"], input=archive.stdout, cwd=folder, check=True)
    (folder / "benchmarks").symlink_to(ROOT / "benchmarks")


def _measure(code: Path, tasks: int) -> dict[str, Any]:
    """A small step comes first, and warms the process up. `linearity` is a task's cost in it over that in the large."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(code), str(code / "plugins")])}
    with tempfile.NamedTemporaryFile() as result:
        sizes = [str(min(SMALL_TASKS, tasks)), str(tasks)]
        command = [sys.executable, "-m", "benchmarks.overhead_step", result.name, *sizes]
        subprocess.run(command, cwd=code, env=environment, stdout=sys.stderr, check=True)
        small, large = json.load(result)
    cost = [(step["driver_s"] + step["workers_s"]) / step["tasks"] for step in (small, large)]
    return large | {"linearity": cost[0] / cost[1], "small_step_waiting_s": small["waiting_s"]}


def _check_same(old: dict[str, Any], new: dict[str, Any]) -> None:
    """Sums in float32 may round in another order."""
    if old["batches"] != new["batches"]:
        raise RuntimeError("the ranks got other tensors than from the baseline")
    for name, value in old["metrics"].items():
        if not math.isclose(value, new["metrics"].get(name, math.nan), rel_tol=1e-4, abs_tol=1e-6):
            raise RuntimeError(f"{name} is {new['metrics'].get(name)}, but {value} in the baseline")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="?", type=int, default=TASKS, help=f"tasks a step (default {TASKS})")
    print(json.dumps(compare(parser.parse_args().tasks), indent=2))
