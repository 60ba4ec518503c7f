"""Summaries of a recipe and of a method, as `validate` and `plugins` print them."""

import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from verl_agentic.plugin.base import Plugin
from verl_agentic.plugin.describe import describe
from verl_agentic.plugin.registry import KINDS, Registry
from verl_agentic.recipe.files import RecipeFiles
from verl_agentic.recipe.merge import merge
from verl_agentic.recipe.nested import as_list
from verl_agentic.recipe.recipe import KEYS, PLUGIN_KINDS, Recipe
from verl_agentic.redaction import known_secrets, redact

_SHORT = reprlib.Repr()
_SHORT.maxstring = 80


def summarize(recipe: Recipe) -> str:
    """What a recipe will run, in a few lines."""
    rows = [(label, text) for label, text in (_phase_rows if recipe.phases else _rows)(recipe) if text]
    width = max(len(label) for label, _ in rows)
    return "\n".join(f"  {label:<{width}}  {text}" for label, text in rows)


def _phase_rows(recipe: Recipe) -> Iterator[tuple[str, str]]:
    """Each phase shows what differs from the RL phase before it."""
    shared, shown = ("model", "backend", "run_dir"), set[tuple[str, str]]()
    yield from (row for row in _rows(recipe) if row[0] in shared)
    for phase in recipe.phase_recipes:
        place = phase.phase
        assert place
        yield f"phase {place.index + 1}", f"{place.name}, steps {place.start + 1} to {place.end}"
        if place.supervised:
            yield "  supervised", f"{len(phase.train_tasks)} demonstrations, {phase.training.tasks_per_step} a step"
            yield "  loss", _shown(phase.loss)
        else:
            rows = [row for row in _rows(phase) if row[0] not in shared]
            yield from ((f"  {label}", text) for label, text in rows if (label, text) not in shown)
            shown = set(rows)


def _rows(recipe: Recipe) -> Iterator[tuple[str, str]]:
    config = recipe.config
    trainer, policy = config.trainer, config.actor_rollout_ref
    length = (
        f"{trainer.total_training_steps} steps" if trainer.total_training_steps else f"{trainer.total_epochs} epochs"
    )
    yield "model", policy.model.path
    for name, model in recipe.models.items():
        weights = f"the frozen {model.frozen.path}" if model.frozen else model.path or policy.model.path
        weights = "snapshots of the policy" if model.snapshots else weights
        yield f"  {name}", f"{weights}, as {', '.join(model.roles or [name])}"
    yield "backend", recipe.backend
    yield "training", f"{length}, {config.data.train_batch_size} tasks x {policy.rollout.n} episodes a step"
    for name, environment in recipe.environments.items():
        train, val = (
            [task for task in tasks if task.environment == name] for tasks in (recipe.train_tasks, recipe.val_tasks)
        )
        counts = f"{len(train)} training tasks, {len(val)} held out"
        yield "environment", f"{name}: {counts}, up to {environment.max_turns} turns"
        if train and all(task.answer is None for task in train):
            yield "  answers", "none found. If the tasks have them, name their column in agentic.columns.answer"
        yield "  agent", _shown([environment.agent])
        if environment.environment.name != KEYS["environment"].default["name"]:
            yield "  environment", _shown([environment.environment])
        if environment.guards:
            yield "  guards", _shown(environment.guards)
        yield "  tool_manager", _shown([environment.tool_manager])
        yield "  tools", _shown(environment.tools)
        yield "  rewards", _shown(environment.rewards)
    for name in ("selectors", "searcher", "strategy", "guides", "signals", "shapers", "advantage", "loss"):
        yield name, _shown(as_list(getattr(recipe, name)))
    yield "run_dir", recipe.run_dir


def _shown(plugins: Sequence[Plugin]) -> str:
    """Each plugin's name, and the parameters that the recipe gives it."""
    shown = []
    for plugin in plugins:
        given = [f"{name}={_value(value)}" for name, value in plugin if name in plugin.model_fields_set]
        shown.append(f"{plugin.name}({', '.join(given)})" if given else plugin.name)
    return ", ".join(shown)


def _value(value: object) -> str:
    if isinstance(value, Plugin):
        return _shown([value])
    # A mapping may hold headers or environment variables, which don't belong in a terminal's log.
    if isinstance(value, dict):
        return "{...}"
    if isinstance(value, list | tuple):
        return f"[{', '.join([*map(_value, value[: _SHORT.maxlist]), *['...'] * (len(value) > _SHORT.maxlist)])}]"
    if secret := known_secrets().get(str(value)):
        return secret
    # It is redacted first, as a secret that is cut short would not be recognised.
    if isinstance(value, str | Path):
        return _SHORT.repr(redact(str(value)))
    return _SHORT.repr(redact(repr(value)))[1:-1]


@dataclass(frozen=True)
class Method:
    """A `method=` file, with the plugins that it chooses."""

    name: str
    file: Path
    summary: str
    """The comment at the top of its file."""
    parts: list[dict[str, Any]]
    """Each plugin as `describe` gives it, with `chosen`: the parameters that the method sets."""


def read_method(name: str, files: RecipeFiles, registry: Registry) -> Method:
    file = files.names("method")[name]
    keys: dict[str, Any] = {}
    for layer in files.method(name, file.parents[1]):
        keys = merge(keys, layer.values.get("agentic", {}), "agentic")
    if strategy := (keys.get("validation") or {}).get("strategy"):
        keys.setdefault("strategy", strategy)  # A method may act only in validation.
    parts = [
        describe(entry) | {"chosen": {key: value for key, value in choice.items() if key != "name"}}
        for key in sorted(PLUGIN_KINDS.keys() & keys.keys())
        for choice in as_list(keys[key])
        if (entry := registry.get(PLUGIN_KINDS[key], choice.get("name")))
    ]
    comments = takewhile(lambda line: line.startswith("#"), file.read_text("utf-8").splitlines())
    summary = " ".join(line.removeprefix("#").strip() for line in comments if "@package" not in line)
    return Method(name, file, summary, sorted(parts, key=lambda part: KINDS.index(part["kind"])))
