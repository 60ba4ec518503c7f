"""Suite `async`: the demo's steps an hour with `separate_async` and with `sync`, when its tool has a long tail."""

from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.demo_run import train
from benchmarks.measure import Figures, ratios

STEPS = 8
SLOW_TOOL = (
    f"agentic.plugins=[{Path(__file__).with_name('slow_calculator.py')}]",
    "agentic.tools=[{name: slow_calculator}]",
    "~agentic.tool_manager.tags.calculator",
    "agentic.tool_manager.tags.slow_calculator=calc",
)


def run(repeats: int) -> Figures:
    pairs = [(_steps("sync"), _steps("separate_async")) for _ in range(repeats)]
    sync, separate = ([fmean(line["time/step"] for line in pair[side]) for pair in pairs] for side in (0, 1))
    accuracies = {"baseline_accuracy": pairs[-1][0][-1]["accuracy"], "accuracy": pairs[-1][1][-1]["accuracy"]}
    return {"async": ratios(sync, separate) | accuracies}


def _steps(mode: str) -> list[dict[str, Any]]:
    """The metrics of all steps but the first, in which an asynchronous run has yet to get ahead."""
    return train(*SLOW_TOOL, f"trainer.total_training_steps={STEPS}", f"trainer.v1.trainer_mode={mode}")[1:]
