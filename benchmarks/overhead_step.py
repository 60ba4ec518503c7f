"""All that we add to a step: CPU seconds in the driver and in the rollout workers, and the driver's memory.

The rollout workers, Ray and the trainer's stages are real. The generator is scripted, and the ranks answer at once.

GPUs wait for all the driver's time until it hands out the first task, and from when the last tree is grown until the
step returns, and for a rank's unpacking. Earlier trees arrive while others grow, and the trainer writes and frees a
step's trees while the next step's grow.

It also runs on the baseline's code, so it uses only what that has too.
"""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from benchmarks.measure import MODEL
from verl_agentic import Context
from verl_agentic.adapter.cluster import connect
from verl_agentic.recipe.load import load_recipe
from verl_agentic.recipe.recipe import Recipe, load_chat
from verl_agentic.training.run import Run
from verl_agentic.training.step import train_step
from verl_agentic.training.task_order import TaskOrder

EPISODES, TURNS = 16, 16
RANKS, UPDATES, WORKERS = 64, 4, 2
WAITING = ("picking tasks", "last trees and rewards", "passes, advantages and updates", "state and metrics")


def measure(sizes: list[int], model: str = MODEL) -> list[dict[str, Any]]:
    """The sizes must rise, as a process's peak memory never falls."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # Ray's sockets need a short path.
        recipes = [_recipe(Path(folder), tasks, model) for tasks in sizes]
        connect("cpu", recipes[0].config, pack_trees=True, scratch=folder)
        import ray

        from verl_agentic.adapter.rollout_workers import RolloutWorkers

        try:
            workers = RolloutWorkers(recipes[0])
            _check_code(workers)
            return [_step(recipe, workers) for recipe in recipes]
        finally:
            ray.shutdown()


def _check_code(workers: Any) -> None:
    """An installed copy must not take the place of the code in the current folder."""
    import ray

    def source(_: object) -> str:
        return str(sys.modules["verl_agentic"].__file__)

    for file in (source(None), *ray.get([actor.__ray_call__.remote(source) for actor in workers.actors])):
        if not Path(file).resolve().is_relative_to(Path.cwd()):
            raise RuntimeError(f"{file} was imported in place of the code in {Path.cwd()}")


def _recipe(folder: Path, tasks: int, model: str) -> Recipe:
    rows = (json.dumps({"question": f"{number}. Which river is longest?", "answer": "?"}) for number in range(tasks))
    (folder / "tasks.jsonl").write_text("\n".join(rows))
    keys = {
        "data": {"train_files": "tasks.jsonl", "train_batch_size": tasks, "max_response_length": 7680},
        "actor_rollout_ref": {
            "model": {"path": model},
            "actor": {"ppo_mini_batch_size": tasks // UPDATES},
            "rollout": {"n": EPISODES, "agent": {"num_workers": WORKERS}},
        },
        "agentic": {
            "run_dir": str(folder / "run"),
            "plugins": [str(Path(__file__).with_name("overhead_mocks.py"))],
            "tools": ["archive"],
            "tool_manager": "tags",
            "rewards": ["luck"],
            "max_turns": TURNS,
        },
    }
    (folder / "recipe.yaml").write_text(json.dumps(keys))
    return load_recipe(str(folder / "recipe.yaml"))


def _step(recipe: Recipe, workers: Any) -> dict[str, Any]:
    """The real step, and the trainer's writing of its episodes."""
    import ray

    from benchmarks.overhead_mocks import Searcher
    from benchmarks.overhead_ranks import Ranks
    from verl_agentic.adapter.engine.verl_engine import VerlEngine, WorkerMethods

    tasks, context, ranks = recipe.train_tasks, Context(), Ranks(RANKS)
    generator = Searcher.of(load_chat(recipe.config), requests=EPISODES * TURNS)
    order = TaskOrder({"default": tasks}, {"default": 1.0}, 0, False)
    methods = WorkerMethods(
        RANKS,
        set_loss=lambda loss: None,
        policy_forward=ranks.forward,
        policy_update=ranks.update,
        pause_generator=lambda: end_rollouts(),
        sync_generator=lambda: end_stage("passes, advantages and updates"),
    )
    run = Run(recipe, order, VerlEngine(recipe, methods), generator, workers)
    workers.grow(generator, tasks[:WORKERS], context)  # Starts every process.
    stages: dict[str, float] = {}
    collects: list[float] = []
    last_grown = 0.0

    def clock() -> float:
        return time.process_time() - ranks.seconds - start

    def end_stage(name: str) -> None:
        stages[name] = clock() - sum(stages.values())

    def start_trees(*arguments: Any) -> Any:
        end_stage("picking tasks")
        collects.append(clock())
        return type(workers).start(workers, *arguments)

    def collect(tickets: Any, wait: bool) -> Any:
        """If all trees are grown by now, GPUs may have been idle for all of the last call, so that counts too."""
        nonlocal last_grown
        calls = [workers._calls[ticket] for ticket in tickets]
        growing = ray.wait(calls, num_returns=len(calls), timeout=0, fetch_local=False)[1]
        collects.append(clock())
        last_grown = collects[-1 if growing else -2]
        return type(workers).collect(workers, tickets, wait)

    def end_rollouts() -> None:
        stages["receiving trees"] = last_grown - sum(stages.values())
        end_stage("last trees and rewards")

    def workers_seconds() -> float:
        return sum(ray.get([actor.__ray_call__.remote(lambda _: time.process_time()) for actor in workers.actors]))

    idle_gb, workers_before, children_before = _peak_gb(), workers_seconds(), _children_seconds()
    with mock.patch.multiple(workers, start=start_trees, collect=collect):
        start = time.process_time()
        rolled_out, metrics = train_step(run, 1)
        end_stage("state and metrics")
    workers_s = workers_seconds() - workers_before
    recipe.folder.add_episodes(rolled_out, context.step, validating=False)
    end_stage("episode file")
    del rolled_out
    end_stage("freeing trees")
    if (metrics["episodes/count"], metrics["turns/mean"]) != (len(tasks) * EPISODES, TURNS):
        raise RuntimeError(f"the step has the wrong shape: {metrics}")
    if metrics["tool_calls/invalid"] or metrics["tokens/with_gradient"] < 0.9 * metrics["tokens/generated"]:
        raise RuntimeError(f"the step skipped work: {metrics}")
    return {
        "tasks": len(tasks),
        "sampled_tokens": metrics["tokens/generated"],
        "response_tokens": metrics["tokens/response_mean"] * metrics["episodes/count"],
        "waiting_s": sum(stages[name] for name in WAITING) + ranks.unpacking_s,
        "rank_unpacking_s": ranks.unpacking_s,
        "driver_s": sum(stages.values()),
        "driver_stages_s": stages,
        "workers_s": workers_s,
        "ray_s": _children_seconds() - children_before - workers_s,
        "driver_idle_gb": idle_gb,
        "driver_peak_gb": _peak_gb(),
        "episode_file_mb": recipe.folder.episode_file(context.step, validating=False).stat().st_size / 1e6,
        "results": {
            "batches": ranks.digests,
            "metrics": {name: value for name, value in metrics.items() if not name.startswith("time/")},
        },
    }


def _children_seconds() -> float:
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def _peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(measure(list(map(int, sys.argv[2:])))))
