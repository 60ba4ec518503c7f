"""Plans a comparison: its variants and their runs, checked for an equal budget and equal held-out tasks."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product, tee
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from verl_agentic.errors import InputError
from verl_agentic.recipe.files import GROUPS
from verl_agentic.recipe.inputs import recipe_inputs, refuse_overwriting
from verl_agentic.recipe.limits import check_override
from verl_agentic.recipe.load import load_recipe
from verl_agentic.recipe.merge import is_override
from verl_agentic.recipe.nested import literal
from verl_agentic.recipe.phase_record import phase_record
from verl_agentic.recipe.recipe import Recipe
from verl_agentic.recipe.resume import planned_steps
from verl_agentic.runs.folder import held_out_digest
from verl_agentic.supervised.demonstrations import plan_phases

_WRITTEN = ("comparison.json", "table.md", "results.json", "curves.png")
_OPTIONS = {"agentic.seed": "--seeds", "agentic.run_dir": "--out"}


@dataclass(frozen=True)
class Variant:
    name: str
    recipe: str
    overrides: tuple[str, ...]

    @property
    def folder_name(self) -> str:
        return re.sub(r"[^\w.=+-]+", "_", self.name).strip("._")[:200] or "_"


def read_variants(arguments: Sequence[str]) -> list[Variant]:
    """Every recipe with every combination of the values in overrides such as `method=grpo,eapo`."""
    overrides = [text for text in arguments if is_override(text)]
    if not (recipes := [text for text in arguments if not is_override(text)]):
        raise InputError("name at least one recipe")
    choices = [_choices(text) for text in overrides]
    swept = [index for index, own in enumerate(choices) if len(own) > 1]
    keys = _short_keys([_key(overrides[index]) for index in swept])
    variants = []
    for (recipe, recipe_name), chosen in product(zip(recipes, _short_names(recipes), strict=True), product(*choices)):
        words = [recipe_name] if len(recipes) > 1 or not swept else []
        words += [key + chosen[index].partition("=")[2] for key, index in zip(keys, swept, strict=True)]
        variants.append(Variant(" ".join(words), recipe, chosen))
    for name, count in Counter(variant.folder_name.casefold() for variant in variants).items():
        if count > 1:
            raise InputError(f"{count} variants would share the folder '{name}'. Name each recipe and value once")
    return variants


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _choices(text: str) -> list[str]:
    """An override for each of its values."""
    if option := _OPTIONS.get(key := _key(text)):
        raise InputError(f"{key} differs from run to run. Use {option}")
    start, _, values = text.partition("=")
    check_override(values, key)
    try:
        parsed = OverridesParser.create().parse_override(f"key={values}")
    except HydraException:
        return [text]
    if parsed.is_interval_sweep():
        raise InputError(f"{text}: list the values, as in {start}=1,2")
    return [f"{start}={value}" for value in parsed.sweep_string_iterator()] if parsed.is_sweep_override() else [text]


def _short_names(recipes: Sequence[str]) -> Sequence[str]:
    stems = [Path(recipe).stem for recipe in recipes]
    return stems if len(set(stems)) == len(stems) else recipes


def _short_keys(keys: Sequence[str]) -> list[str]:
    """What stands before each key's value in a name. A method's or a plugin's name speaks for itself."""
    lasts = [key.rpartition(".")[2] for key in keys]
    return [
        "" if last in (*GROUPS, "name") else f"{last if lasts.count(last) == 1 else key}="
        for key, last in zip(keys, lasts, strict=True)
    ]


@dataclass(frozen=True)
class TrainingBudget:
    steps: int
    tasks_per_step: int
    group_size: int

    @property
    def episodes(self) -> int:
        return self.episodes_by(self.steps)

    def episodes_by(self, step: int) -> int:
        return step * self.tasks_per_step * self.group_size

    def __str__(self) -> str:
        return f"{self.steps} steps x {self.tasks_per_step} tasks x {self.group_size} episodes = {self.episodes}"


@dataclass(frozen=True)
class PhasedBudget(TrainingBudget):
    """Only sampled episodes count, so a supervised phase is free."""

    phases: Sequence[Mapping[str, Any]]
    """As `run.json` records them."""

    def episodes_by(self, step: int) -> int:
        return sum(
            phase["sampled"] * min(max(step - phase["start"], 0), phase["steps"]) // phase["steps"]
            for phase in self.phases
        )

    def __str__(self) -> str:
        return " + ".join(f"{phase['sampled']} in {phase['name']}" for phase in self.phases) + f" = {self.episodes}"


def check_budgets(budgets: Mapping[str, TrainingBudget], advice: str) -> None:
    if len({budget.episodes for budget in budgets.values()}) > 1:
        listed = "".join(f"\n  {name}: {budget}" for name, budget in budgets.items())
        raise InputError(f"the budgets are unequal:{listed}\n{advice}")


def check_held_out(digests: Mapping[str, str], advice: str) -> None:
    first = next(iter(digests), "")
    for name, digest in digests.items():
        if digest != digests[first]:
            raise InputError(f"{first} and {name} have different held-out tasks. {advice}")


@dataclass(frozen=True, eq=False)
class PlannedRun:
    variant: str
    seed: int
    recipe: Recipe

    @cached_property
    def budget(self) -> TrainingBudget:
        config = self.recipe.config
        sizes = config.data.train_batch_size, config.actor_rollout_ref.rollout.n
        if record := phase_record(self.recipe):
            return PhasedBudget(record["total_steps"], *sizes, record["phases"])
        return TrainingBudget(config.trainer.total_training_steps, *sizes)

    def is_finished(self) -> bool:
        """A run whose checkpoints were deleted, or never saved, is finished once it has every step's metrics."""
        return self.recipe.folder.is_finished(self.budget.steps)

    def __str__(self) -> str:
        return f"{self.variant}, seed {self.seed}"


def plan_runs(variants: Sequence[Variant], seeds: Sequence[int], out: Path) -> list[PlannedRun]:
    """The runs in the order that they train: seed by seed, so that an unfinished comparison is fair too."""
    if len(set(seeds)) < len(seeds) or min(seeds) < 0:
        raise InputError("--seeds: each must be at least 0, and be named once")
    runs = [_load(variant, seeds[0], out) for variant in variants]
    advice = "Make trainer.total_training_steps x data.train_batch_size x actor_rollout_ref.rollout.n the same."
    check_budgets({run.variant: run.budget for run in runs}, advice)
    check_held_out({run.variant: held_out_digest(run.recipe.val_tasks) for run in runs}, "Set data.val_files.")
    runs += [_load(variant, seed, out) for seed in seeds[1:] for variant in variants]
    if len({run.recipe.folder.checkpoints for run in runs}) < len(runs):
        raise InputError("trainer.default_local_dir: the runs would share one folder of checkpoints. Leave it unset")
    for run in runs:
        run.recipe.folder.check_version()
        if (done := run.recipe.folder.steps_done()) > run.budget.steps:
            raise InputError(f"{run} has trained {done} steps, more than the budget's {run.budget.steps}. Change --out")
        if done == run.budget.steps and (planned := planned_steps(run.recipe.folder)) != done:
            raise InputError(f"{run} stopped at step {done} of {planned}, and is not finished. Change --out")
    check_out(out, (file for run in runs for file in recipe_inputs(run.recipe)))
    return runs


def check_out(out: Path, inputs: Iterable[Path]) -> None:
    """Refuses a folder in which the comparison's files would overwrite one of the inputs."""
    for name, own in zip(_WRITTEN, tee(inputs, len(_WRITTEN)), strict=True):
        refuse_overwriting(out / name, own)


def _load(variant: Variant, seed: int, out: Path) -> PlannedRun:
    folder = literal(str(out.absolute() / variant.folder_name / f"seed-{seed}")).replace("'", r"\'")
    try:
        recipe = load_recipe(
            variant.recipe, [*variant.overrides, f"agentic.seed={seed}", f"agentic.run_dir='{folder}'"]
        )
        plan_phases(recipe)
    except InputError as error:
        raise InputError(f"{variant.name}: {error}") from None
    if not (recipe.config.trainer.total_training_steps or recipe.phases) or recipe.config.trainer.val_only:
        raise InputError(f"{variant.name}: a comparison needs a budget: set trainer.total_training_steps, not val_only")
    return PlannedRun(variant.name, seed, recipe)
