"""`python -m benchmarks.learning NAME` writes the tasks, warms the model up, and runs one comparison. It resumes."""

import argparse
import sys
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from benchmarks.learning import capitals, doors, report
from benchmarks.learning.warm_up import warm_up
from benchmarks.measure import MODEL
from benchmarks.tasks.rows import json_lines
from verl_agentic.cli.main import main as verl_agentic

RATES = "0.001,0.003,0.01"
TUNING_SEED = 100


@dataclass(frozen=True)
class Benchmark:
    recipe: str
    task: ModuleType
    """It has the task `files` and the warm-up's `lessons`."""
    methods: tuple[str, ...]
    columns: dict[str, str]
    """The metrics of the table, with their titles."""
    panels: dict[str, str]
    """The metrics of the picture, with their titles."""


_HELD_OUT = {"eval/accuracy": "Held-out success"}
_BY_KIND = {
    f"eval/env/{kind}/{metric}": f"{title}, {kind}"
    for metric, title in {"tool_calls/mean": "Calls", "accuracy": "Accuracy"}.items()
    for kind in ("known", "unknown")
}
_TOKENS = {report.PER_EPISODE: "Tokens per episode", report.PER_DISTINCT: "Tokens per distinct episode"}
BENCHMARKS = {
    "selective": Benchmark(
        "selective",
        capitals,
        ("grpo", "call_penalty", "eapo", "akbe"),
        {"eval/accuracy": "Accuracy", "eval/tool_calls/mean": "Calls"} | _BY_KIND,
        {f"env/{kind}/tool_calls/mean": f"Calls in training, {kind}" for kind in ("known", "unknown")}
        | {"accuracy": "Accuracy in training"}
        | {f"eval/env/{kind}/tool_calls/mean": f"Held-out calls, {kind}" for kind in ("known", "unknown")}
        | {"eval/accuracy": "Held-out accuracy"},
    ),
    "trees": Benchmark(
        "maze",
        doors,
        ("grpo", "arpo", "tree_grpo"),
        _HELD_OUT | _TOKENS,
        {"accuracy": "Success in training"} | _TOKENS,
    ),
    "credit": Benchmark(
        "maze",
        doors,
        ("grpo", "gigpo", "g2po"),
        _HELD_OUT | {"accuracy": "Mean success in training"},
        {"accuracy": "Success in training"} | _HELD_OUT,
    ),
    "guidance": Benchmark(
        "vault",
        doors,
        ("grpo", "actguide"),
        _HELD_OUT | {"actor/grad_norm": "Mean gradient norm"},
        {"eval/accuracy": "Held-out success, unguided", "actguide/hard_groups": "Groups that need guidance"},
    ),
}


def prepare(task: ModuleType) -> None:
    Path("tasks").mkdir(exist_ok=True)
    for name, rows in task.files():
        Path("tasks", f"{name}.jsonl").write_text(json_lines(rows))
    if not (model := Path("models", task.__name__.rpartition(".")[2])).exists():
        warm_up(MODEL, task.lessons, model)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=BENCHMARKS)
    parser.add_argument("--out", type=Path, default=Path("runs/learning"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--tune", action="store_true", help="try GRPO's learning rates instead, on training tasks")
    args = parser.parse_args()
    benchmark = BENCHMARKS[args.name]
    if args.tune and benchmark.recipe == "vault":
        parser.error("GRPO gets no gradient in the vault, so there is nothing to tune")
    recipe = str(Path(__file__).with_name(f"{benchmark.recipe}.yaml").resolve())
    args.out.mkdir(parents=True, exist_ok=True)
    with chdir(args.out):
        prepare(benchmark.task)
        if args.tune:
            options = [f"--seeds={TUNING_SEED}", f"--out=tuning/{benchmark.recipe}", "--metrics=accuracy"]
            rates = f"actor_rollout_ref.actor.optim.lr={RATES}"
            return verl_agentic(["compare", recipe, rates, "trainer.test_freq=-1", *options])
        options = [f"--out={benchmark.recipe}", "--seeds", *map(str, args.seeds)]
        if status := verl_agentic(["compare", recipe, f"method={','.join(benchmark.methods)}", *options]):
            return status
        outcomes = report.read(Path(benchmark.recipe), args.seeds)
        report.write(outcomes, benchmark.columns, benchmark.panels, args.name)
    return 0


if __name__ == "__main__":
    sys.exit(main())
