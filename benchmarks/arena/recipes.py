"""Loads a side's recipe through the product's own loader, and draws a seed's tasks."""

import json
import re
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.arena.claims import Entrant, Side
from benchmarks.arena.families import FAMILIES
from benchmarks.arena.reader import reader_of
from verl_agentic import InputError, Task
from verl_agentic.plugin.registry import Registry
from verl_agentic.recipe.files import read_layer
from verl_agentic.recipe.load import load_recipe
from verl_agentic.recipe.recipe import Recipe
from verl_agentic.supervised.demonstrations import plan_phases

HERE = Path(__file__).parent
DEMONSTRATIONS = 4
"""How many are in `scripted/demonstrations.jsonl`, if the family has any. All seeds get the same."""


def fair_sides(entrant: Entrant) -> tuple[Side, Side]:
    """The method's and the baseline's. More updates a step are a gain by themselves, so the baseline gets as many."""
    own, baseline = entrant.sides()
    ours, theirs = (prepare(side)[0] for side in (own, baseline))
    if _updates(ours) <= _updates(theirs):
        return own, baseline
    actor = ours.config.actor_rollout_ref.actor
    schedule = (f"actor_rollout_ref.actor.{key}={actor[key]}" for key in ("ppo_mini_batch_size", "ppo_epochs"))
    return own, replace(baseline, overrides=(*baseline.overrides, *schedule))


def changes_weights(side: Side) -> bool:
    recipe = prepare(side)[0]
    return side.trains and bool(recipe.loss or (recipe.searcher and recipe.searcher.adds_noise))


def _updates(recipe: Recipe) -> int:
    return recipe.training.policy.mini_batches * recipe.training.policy.epochs


def fresh_recipe(side: Side, seed: int, phase: int = -1) -> Recipe:
    """With plugins of its own. Of a recipe with phases, it is one of those."""
    loaded, registry = prepare(side)
    loaded = (loaded.phase_recipes or [loaded])[phase]
    derived = {name: value for name, value in loaded if name not in loaded.key_fields()}
    return Recipe.from_keys(loaded.source | {"seed": 2 * seed + side.stream}, registry).model_copy(update=derived)


def draw_tasks(name: str, split: str, count: int, seed: int) -> list[Task]:
    rng, tasks = Random(f"{name} {split} {seed}"), []
    for index in range(count):
        question, answer, columns = FAMILIES[name].task(rng)
        prompt = [{"role": "user", "content": question}]
        tasks.append(Task(f"{split}/{index}", prompt, answer, extra={"family": name, **columns}))
    return tasks


@cache
def prepare(side: Side) -> tuple[Recipe, Registry]:
    """Loads and checks the recipe, once."""
    folder = Path(_folder(side.tasks).name)
    for name in re.findall(r"scripted/(\w+)(?![\w.])", " ".join(side.overrides)):
        shutil.copytree(folder / "policy", folder / "scripted" / name, dirs_exist_ok=True)
    overrides = [each.replace("scripted/", f"{folder}/scripted/") for each in side.overrides]
    own_files = (read_layer(side.method).values.get("agentic") or {}).get("plugins") or []
    files = [str(HERE / "plugins.py"), *(str(side.method.parent / file) for file in own_files)]
    arguments = [f"method={side.method}", f"agentic.plugins={json.dumps(files)}", *overrides]
    recipe = load_recipe(str(folder / "recipe.yaml"), ["backend=cpu", *arguments, *FAMILIES[side.tasks].overrides])
    for phase in plan_phases(recipe, reader_of(FAMILIES[side.tasks]).chat).phase_recipes or [recipe]:
        sampling = phase.rollout.training
        if (sampling.temperature, sampling.top_p) != (1, 1) or sampling.top_k > 0:
            raise InputError(f"{side.method}: the arena's policy samples at temperature 1, without top-p or top-k")
    return recipe, Registry(files)


@cache
def _folder(name: str) -> TemporaryDirectory[str]:
    """What the loader wants to find on disk: a recipe, tasks and a tokenizer."""
    scratch, family = TemporaryDirectory(prefix="arena-"), FAMILIES[name]
    folder = Path(scratch.name)
    reader_of(family).chat.tokenizer.save_pretrained(folder / "policy")
    (folder / "policy" / "config.json").write_text("{}")
    shutil.copytree(HERE / "scripted", folder / "scripted")
    tasks = draw_tasks(name, "train", family.training_tasks, seed=0)
    rows = ({"prompt": task.prompt, "answer": task.answer, **task.extra} for task in tasks)
    (folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    shown = filter(None, map(family.conversation, draw_tasks(name, "demonstration", DEMONSTRATIONS, seed=0)))
    (folder / "scripted" / "demonstrations.jsonl").write_text("\n".join(json.dumps({"messages": m}) for m in shown))
    recipe: dict[str, Any] = {
        "actor_rollout_ref": {
            "model": {"path": str(folder / "policy")},
            "rollout": {"n": 8, "val_kwargs": {"temperature": 1.0, "do_sample": True}},
        },
        "data": {"train_files": "tasks.jsonl", "val_files": "tasks.jsonl", "train_batch_size": family.tasks_per_step},
        "trainer": {"total_training_steps": family.steps, "test_freq": -1},
        "agentic": {"rewards": [{"name": "solved"}], "max_turns": family.max_turns, **family.keys()},
    }
    recipe["data"] |= {"max_prompt_length": 2048, "max_response_length": 1024}
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    return scratch
