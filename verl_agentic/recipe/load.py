"""Loads a recipe: composes it, checks it, builds its plugins and reads its tasks."""

import copy
import random
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from verl_agentic.data import read_tasks
from verl_agentic.episode import Task
from verl_agentic.errors import InputError
from verl_agentic.plugin.base import Need
from verl_agentic.plugin.registry import Registry
from verl_agentic.recipe.check_images import check_images
from verl_agentic.recipe.check_keys import (
    check_ranges,
    check_verl_keys,
    pass_over_unused_keys,
    read_keys,
    refuse_unused_keys,
    resolve_batches,
)
from verl_agentic.recipe.check_models import check_models
from verl_agentic.recipe.check_plugins import (
    SCORING_KEYS,
    check_plugins,
    drop_broken_plugins,
    is_scored,
    resolve_critic,
    resolve_packing,
    resolve_server,
)
from verl_agentic.recipe.compose import Draft, compose
from verl_agentic.recipe.files import BUNDLED, RecipeFiles
from verl_agentic.recipe.gpu_settings import resolve_gpu_settings
from verl_agentic.recipe.models import check_context, check_side_models, check_template
from verl_agentic.recipe.nested import ABSENT, Nested, as_list, lookup
from verl_agentic.recipe.paths import locate_files, locate_models, locate_parameters
from verl_agentic.recipe.phases import PHASES, load_phases, locate_phase_files
from verl_agentic.recipe.problems import check_fully, checking, collecting
from verl_agentic.recipe.recipe import Recipe, default_keys
from verl_agentic.recipe.searcher import check_searcher
from verl_agentic.recipe.secrets import conceal, find_references
from verl_agentic.recipe.trainer_mode import resolve_trainer_mode
from verl_agentic.recipe.translate import derive_plugins, rollout_options, training_options
from verl_agentic.recipe.updates import resolve_updates
from verl_agentic.recipe.verl_setup import derive_from_tasks
from verl_agentic.rollout.config import EnvironmentConfig
from verl_agentic.runs.phases import RunPhase
from verl_agentic.training.plugin_state import makes_tasks

Split = Literal["train", "val"]
_OPENING_KEYS = tuple(f"agentic.{name}" for name in ("plugins", "tools", "environment", "environments"))


def load_recipe(name: str, overrides: Sequence[str] = (), is_stock: bool = False) -> Recipe:
    """Loads a file, a bundled recipe, a method or a run folder. Raises one InputError for all that is wrong.

    `is_stock` says that they come from verl's own command line.
    """
    registry, problems = Registry(), list[str]()
    draft = compose(str(name), overrides, registry.recipe_folders, is_stock, problems)
    if lookup(draft.composed, PHASES) in ([], ABSENT):
        return _load(draft, registry, problems)
    as_composed = replace(draft, composed=copy.deepcopy(draft.composed), origins=dict(draft.origins), blamed=set())
    recipe = _load(draft, registry, problems)
    load_phases(recipe, as_composed, overrides, registry.recipe_folders, lambda own, at: _load(own, Registry(), [], at))
    return recipe


def _load(draft: Draft, registry: Registry, problems: list[str], phase: RunPhase | None = None) -> Recipe:
    env_references = find_references(draft.composed)
    with collecting(draft, problems):
        keys = _completed_keys(draft, registry)
        recipe, source = _build(draft, keys, registry)
        samples = not (keys["phases"] or draft.is_blamed(PHASES) or (phase and phase.supervised))
        train_tasks, val_tasks = _read_split(draft, recipe, "train", samples), _read_split(draft, recipe, "val", False)
        tasks, before = train_tasks + val_tasks, copy.deepcopy(keys)
        scored = all(map(is_scored, recipe.environments.values())) or draft.is_blamed(*SCORING_KEYS)
        check_fully(draft, lambda: derive_from_tasks(draft, keys, tasks, scored), keys)
        if keys != before:
            recipe, source = _build(draft, keys, registry)
        recipe.phase = phase
        if keys["phases"] or draft.is_blamed(PHASES):  # Each phase is checked and completed by itself.
            check_fully(draft, lambda: locate_models(draft))
            recipe.config = draft.resolved()
        else:
            _check(draft, recipe, tasks, samples, has_held_out=bool(val_tasks))
            check_searcher(draft, recipe, train_tasks)
    recipe.backend, recipe.source, recipe.files = draft.backend, source, draft.files
    recipe.concealed = conceal(recipe.values(), env_references)
    recipe.train_tasks, recipe.val_tasks = train_tasks, val_tasks
    recipe.rollout = rollout_options(recipe.config, recipe.backend, Need.SCORING in recipe.needs())
    recipe.training = training_options(recipe.config, Need.REFERENCE in recipe.needs())
    return recipe


def _completed_keys(draft: Draft, registry: Registry) -> Nested:
    """The `agentic` section with absolute paths, and with the plugins that verl's keys stand for."""
    check_fully(draft, lambda: check_verl_keys(draft))
    keys = check_fully(draft, lambda: read_keys(draft)) or default_keys()
    for check in (pass_over_unused_keys, refuse_unused_keys, check_ranges, resolve_trainer_mode, resolve_server):
        check_fully(draft, partial(check, draft))
    resolve_packing(draft, keys)
    check_fully(draft, lambda: locate_files(draft, keys), keys)
    with checking(draft):
        locate_phase_files(draft, keys, RecipeFiles([BUNDLED, *registry.recipe_folders]))
    for file in keys["plugins"]:
        with checking(draft, also_blames="agentic.plugins"):
            registry.add_file(file)
    check_fully(draft, lambda: derive_plugins(draft, keys, registry), keys)
    check_fully(draft, lambda: locate_parameters(draft, keys, registry), keys)
    return keys


def _build(draft: Draft, keys: Nested, registry: Registry) -> tuple[Recipe, Nested]:
    """The recipe, and the keys that it was built from."""

    def build() -> tuple[Recipe, Nested]:
        draft["agentic"] = keys
        source = _with_environments(draft, keys)
        return Recipe.from_keys(source, registry), source

    with suppress(InputError):
        return build()
    drop_broken_plugins(draft, keys, registry)
    return check_fully(draft, build, keys) or build()


def _check(draft: Draft, recipe: Recipe, tasks: Sequence[Task], samples: bool, has_held_out: bool) -> None:
    """The checks that need the plugins or the tasks. Last, it gives the recipe its finished config."""
    if samples or has_held_out or all(map(is_scored, recipe.environments.values())):  # Demonstrations need no score.
        check_plugins(draft, recipe, tasks)
    check_fully(draft, lambda: resolve_batches(draft))
    check_fully(draft, lambda: resolve_updates(draft, recipe))
    check_fully(draft, lambda: resolve_critic(draft, recipe))
    check_fully(draft, lambda: resolve_gpu_settings(draft, recipe))
    check_fully(draft, lambda: _resolve_validation(draft, has_held_out or draft.is_blamed("data.val_files")))
    check_fully(draft, lambda: locate_models(draft))
    check_fully(draft, lambda: check_context(draft))
    check_fully(draft, lambda: check_images(draft, recipe, tasks))
    check_fully(draft, lambda: check_side_models(draft, recipe))
    with checking(draft):
        check_models(draft, recipe)
    recipe.config = draft.resolved()
    check_template(recipe)


def _with_environments(draft: Draft, keys: Nested) -> Nested:
    """A copy with at least one environment: the top-level keys and `data.*_files` are the short form of one."""
    for key, role in {"data.prompt_key": "prompt", "data.image_key": "images"}.items():
        if draft.changed(key):
            if keys["columns"].get(role) not in (None, draft[key]):
                raise draft.error(key, f"it conflicts with agentic.columns.{role}. Set only one of them")
            keys = keys | {"columns": keys["columns"] | {role: draft[key]}}
    files = {name: as_list(draft[f"data.{name}"]) for name in ("train_files", "val_files")}
    if not keys["environments"]:
        return keys | {"environments": {"default": files}}
    for name, paths in files.items():
        if paths:
            cause = f"each of agentic.environments has its own {name}. Write 'data.{name}=[]'"
            raise draft.error(f"data.{name}", cause)
    return keys


def _read_split(draft: Draft, recipe: Recipe, split: Split, required: bool) -> list[Task]:
    tasks = []
    for name, environment in recipe.environments.items():
        key = f"agentic.environments.{name}.{split}_files" if draft["agentic.environments"] else f"data.{split}_files"
        # A plugin that could not be built may be the one that opens the episodes.
        needs_prompts = environment.needs_prompts and not draft.is_blamed(*_OPENING_KEYS)
        with checking(draft):
            try:
                tasks += (own := _sample(draft, _read(name, environment, split, needs_prompts), split))
            except InputError as error:
                raise InputError(f"{key}: {error}") from None
            if required and not own and not makes_tasks(recipe):
                raise InputError(f"{key}: name at least one file of tasks")
    return tasks


def _resolve_validation(draft: Draft, has_tasks: bool) -> None:
    if has_tasks:
        return
    if draft["trainer.val_only"]:
        raise draft.error("trainer.val_only", "there are no held-out tasks. Set data.val_files")
    draft["trainer.test_freq"], draft["trainer.val_before_train"] = -1, False


def _read(name: str, environment: EnvironmentConfig, split: Split, needs_prompts: bool) -> list[Task]:
    """Each id is made unique in the run by the environment, the split and, if there are several, the file."""
    files = as_list(getattr(environment, f"{split}_files"))
    seen: Counter[str] = Counter()
    tasks = []
    for file in files:
        stem = Path(file).stem
        seen[stem] += 1
        label = stem if seen[stem] == 1 else f"{stem}#{seen[stem]}"
        source = f"{label}/" if len(files) > 1 else ""
        for task in read_tasks(file, environment.columns, needs_prompts=needs_prompts):
            tasks.append(replace(task, id=f"{name}/{split}/{source}{task.id}", environment=name))
    return tasks


def _sample(draft: Draft, tasks: list[Task], split: Split) -> list[Task]:
    """Held-out tasks are always the first ones, so that runs with different seeds are compared on the same."""
    limit = draft[f"data.{split}_max_samples"]
    if not 0 < limit < len(tasks):
        return tasks
    if split == "train" and draft["data.shuffle"]:
        return [tasks[index] for index in sorted(random.Random(draft["data.seed"]).sample(range(len(tasks)), limit))]
    return tasks[:limit]
