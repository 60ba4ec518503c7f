"""Reads what a comparison's runs measured, also from run folders that were trained earlier."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from verl_agentic.comparison.plan import PhasedBudget, TrainingBudget, check_budgets, check_held_out, check_out
from verl_agentic.errors import InputError
from verl_agentic.recipe.inputs import run_inputs
from verl_agentic.recipe.resume import fixed_keys, has_trained_all_steps
from verl_agentic.recipe.saved import read_saved
from verl_agentic.runs.episodes import read_groups
from verl_agentic.runs.files import reading
from verl_agentic.runs.folder import RunFolder, find_runs, held_out_digest

Lines = Sequence[dict[str, Any]]
_ADVICE = "`verl-agentic view` overlays the curves of any runs."


@dataclass(frozen=True)
class VariantOutcome:
    """The metrics of one variant's runs."""

    variant: str
    budget: TrainingBudget
    seeds: dict[int, Lines]
    """Each run's metrics."""

    def scores(self, metric: str) -> dict[int, float]:
        """By seed: a held-out metric's value at the last step, or any other's mean over all steps.

        A single training step has too few tasks to judge a run by.
        """
        scored = slice(-1, None) if metric.startswith("eval/") else slice(None)
        series = {seed: _values(lines[scored], metric) for seed, lines in self.seeds.items()}
        if metric.endswith("cost_of_pass") and not all(series.values()):
            return {}  # A seed that solved nothing has an infinite cost, and so has the mean.
        return {seed: fmean(own) for seed, own in series.items() if own}

    def curve(self, metric: str) -> dict[int, list[float]]:
        """By step, the runs' values."""
        steps = defaultdict(list)
        for line in (line for lines in self.seeds.values() for line in lines if line.get(metric) is not None):
            steps[line["step"]].append(line[metric])
        return dict(sorted(steps.items()))

    def cost(self, metric: str) -> float:
        return fmean(sum(_values(lines, metric)) for lines in self.seeds.values())


def _values(lines: Lines, metric: str) -> list[float]:
    return [line[metric] for line in lines if line.get(metric) is not None]


@dataclass(frozen=True)
class _FinishedRun:
    name: str
    folder: RunFolder
    seed: int
    budget: TrainingBudget
    variant: Any
    """What is equal for runs that differ in their seeds alone."""
    digests: dict[str, str]
    """Of its code, its models and its settings from the environment, as far as it recorded them."""


def read_finished(paths: Sequence[str], out: Path) -> list[VariantOutcome]:
    """An outcome for each set of runs that differ in their seeds alone."""
    runs = [_read(name, folder) for name, folder in find_runs(paths).items()]
    check_budgets({run.name: run.budget for run in runs}, _ADVICE)
    check_held_out({run.name: digest for run in runs if (digest := _held_out(run.folder))}, _ADVICE)
    check_out(out, (file for run in runs for file in run_inputs(run.folder)))
    variants: list[list[_FinishedRun]] = []
    for run in runs:
        if fitting := [seeds for seeds in variants if _is_another_seed(run, seeds)]:
            fitting[0].append(run)
        else:
            variants.append([run])
    return [
        VariantOutcome(_name(seeds, runs), seeds[0].budget, {run.seed: run.folder.read_metrics() for run in seeds})
        for seeds in variants
    ]


def _read(name: str, folder: RunFolder) -> _FinishedRun:
    with reading(folder.recipe, "a run folder's recipe"):
        saved = read_saved(folder.recipe)
        seed = saved["agentic"]["seed"]
        sizes = saved["data"]["train_batch_size"], saved["actor_rollout_ref"]["rollout"]["n"]
    done = folder.steps_done()
    if not has_trained_all_steps(folder) or folder.is_training():
        raise InputError(f"{folder.path} is not finished: it has trained {done} steps. {_ADVICE}")
    keys = {key: value for key, value in fixed_keys(saved).items() if not key.endswith("seed")}
    manifest = folder.read_manifest()
    digests = manifest.get("env_digests", {}) | manifest.get("fingerprints", {})
    phases = manifest.get("phases")
    budget = PhasedBudget(done, *sizes, phases) if phases else TrainingBudget(done, *sizes)
    return _FinishedRun(name, folder, seed, budget, (keys, folder.read_tasks_digest(), phases), digests)


def _held_out(folder: RunFolder) -> str | None:
    """A digest of the tasks that its latest validation played, if it has one."""
    if steps := folder.episode_steps(validating=True):
        return held_out_digest(group.task for group in read_groups(folder.episode_file(steps[-1], validating=True)))
    return None


def _is_another_seed(run: _FinishedRun, seeds: Sequence[_FinishedRun]) -> bool:
    if any(other.digests.get(key, digest) != digest for other in seeds for key, digest in run.digests.items()):
        return False
    return all(run.variant == other.variant and run.seed != other.seed for other in seeds)


def _name(seeds: Sequence[_FinishedRun], runs: Sequence[_FinishedRun]) -> str:
    """The folder that holds these runs and no others, or else their own names."""
    names = [run.name for run in seeds]
    parent = os.path.commonpath(names)
    inside = [run.name for run in runs if run.name.startswith(f"{parent}/")]
    return parent if inside == names else ", ".join(names)
