"""Runs the benchmarks, each in a process of its own, and prints the baseline's cost over ours."""

import argparse
import importlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
SUITES = {
    "update": "benchmarks.update:run",
    "update_long": "benchmarks.update:run_long",
    "update_images": "benchmarks.update:run_images",
    "generation": "benchmarks.generation:run",
    "step_vs_trl": "benchmarks.step_vs_trl:run",
    "loop": "benchmarks.loop:run",
    "scaling": "benchmarks.scaling:run",
    "overhead": "benchmarks.overhead:run",
    "async": "benchmarks.asynchronous:run",
    "startup": "benchmarks.startup:run",
    "survival": "benchmarks.survival:run",
    "workspace": "benchmarks.workspace:run",
    "viewer": "benchmarks.viewer:run",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of: {', '.join(SUITES)}; by default all")
    parser.add_argument("--repeats", type=int, default=2, help="pairs of runs (default 2)")
    parser.add_argument("--json", action="store_true", help="print {name: {ratio, ...}}")
    parser.add_argument("--into", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - SUITES.keys():
        parser.error(f"no such suite: {', '.join(unknown)}")
    if arguments.into:
        sys.path[0] = str(ROOT)
        module, _, function = SUITES[arguments.suites[0]].partition(":")
        measured = getattr(importlib.import_module(module), function)(arguments.repeats)
        Path(arguments.into).write_text(json.dumps(measured))
        return
    figures: dict[str, Any] = {}
    for suite in arguments.suites or SUITES:
        for name, figure in measure(suite, arguments.repeats).items():
            figures[name] = figure
            spread = f" ({figure['low']:.2f} to {figure['high']:.2f})" if "low" in figure else ""
            print(f"{name:28} {figure['ratio']:.2f}x{spread}", file=sys.stderr if arguments.json else None, flush=True)
    if arguments.json:
        print(json.dumps(figures, indent=2))


def measure(suite: str, repeats: int) -> dict[str, Any]:
    with tempfile.NamedTemporaryFile() as result, tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, __file__, suite, f"--repeats={repeats}", f"--into={result.name}"]
        if subprocess.run(command, cwd=ROOT, stdout=log, stderr=log).returncode:
            log.seek(0)
            sys.exit(f"{log.read()[-4000:]}\nThe suite {suite} failed.")
        return json.load(result)


if __name__ == "__main__":
    main()
