"""One run: trains a side until its budget of sampled tokens is spent, then measures it on new tasks."""

from collections.abc import Sequence
from statistics import fmean

from benchmarks.arena.claims import Measure, Side
from benchmarks.arena.engine import MenuEngine
from benchmarks.arena.families import FAMILIES
from benchmarks.arena.families.search import ABSTAIN
from benchmarks.arena.family import Family
from benchmarks.arena.generator import MenuGenerator
from benchmarks.arena.reader import reader_of
from benchmarks.arena.recipes import draw_tasks, fresh_recipe, prepare
from benchmarks.arena.side_models import replace_models
from verl_agentic import Group, Task
from verl_agentic.errors import TrainingError
from verl_agentic.rollout.overrides import OVERRIDES
from verl_agentic.training.demonstration import Demonstration
from verl_agentic.training.run import LocalWorkers, Run
from verl_agentic.training.step import roll_out, train_step, validate
from verl_agentic.training.task_order import TaskOrder

VALIDATION_TASKS = 16
MOST_STEPS = 20
"""As a multiple of the family's usual number."""

Measures = dict[Measure, float]


def train_and_test(side: Side, lr: float, seed: int) -> Measures:
    family, recipe = FAMILIES[side.tasks], fresh_recipe(side, seed)
    reader = reader_of(family)
    replace_models(recipe.all_plugins(), reader, seed, lr)
    tasks = draw_tasks(side.tasks, "train", family.training_tasks, seed)
    engine = MenuEngine(recipe, reader, lr, after=_train_earlier_phases(side, tasks, lr, seed))
    tasks = list(recipe.train_tasks) if recipe.phase and recipe.phase.supervised else tasks
    order = TaskOrder({"default": tasks}, {"default": 1}, seed, shuffle=True)
    with LocalWorkers(recipe, reader.chat) as workers:
        run, steps = Run(recipe, order, engine, engine.generator, workers, notify=_stop), 0
        run.notify = lambda news: None  # What a searcher says is no fault. The fault monitor keeps `_stop`.
        if side.trains:
            held_out = draw_tasks(side.tasks, "validation", VALIDATION_TASKS, seed)
            steps = _spend_budget(run, engine, family, held_out, recipe.config.trainer.test_freq)
        run.generator = MenuGenerator(reader, engine.policy.values)
        tests = draw_tasks(side.tasks, "test", family.test_tasks, seed)
        return _measure(family, roll_out(run, tests, run.context(steps, validating=True)))


def _train_earlier_phases(side: Side, tasks: Sequence[Task], lr: float, seed: int) -> MenuEngine | None:
    """All phases but the last take their own steps, and the last gets what they leave of the budget."""
    family, engine = FAMILIES[side.tasks], None
    reader = reader_of(family)
    for index, keys in enumerate(prepare(side)[0].phases[:-1] if side.trains else ()):
        recipe = fresh_recipe(side, seed, index)
        replace_models(recipe.all_plugins(), reader, seed, lr)
        engine = MenuEngine(recipe, reader, lr, after=engine)
        order = TaskOrder({"default": recipe.train_tasks if keys.demonstrations else tasks}, {"default": 1}, seed, True)
        with LocalWorkers(recipe, reader.chat) as workers:
            run = Run(recipe, order, engine, engine.generator, workers, notify=_stop)
            for step in range(1, recipe.training.total_steps + 1):
                train_step(run, step)
        if engine.generator.sampled >= family.budget:
            raise TrainingError(f"the phase '{keys.name}' spends the whole budget. Give it fewer steps")
    return engine


def _spend_budget(run: Run, engine: MenuEngine, family: Family, held_out: Sequence[Task], test_freq: int) -> int:
    """Every sampled token counts, also those of probes, discarded episodes and validations that a method learns from.

    Of the step that crosses the budget, the weights keep only the share that was paid for, and nothing that a
    searcher adopted is kept.
    """
    is_supervised = any(isinstance(task, Demonstration) for task in run.tasks.tasks[:1])
    for step in range(1, run.recipe.training.total_steps + 1 if is_supervised else MOST_STEPS * family.steps):
        weights, spent = engine.policy.values, engine.generator.sampled
        if test_freq > 0 and (step - 1) % test_freq == 0:
            validate(run, held_out, step - 1)
        adopted = run.states.get(OVERRIDES, {})
        if train_step(run, step)[1].get("search/finished") and engine.generator.sampled <= family.budget:
            break
        if engine.generator.sampled >= family.budget:
            share = (family.budget - spent) / (engine.generator.sampled - spent)
            engine.policy.values = weights + share * (engine.policy.values - weights)
            run.states = run.states | {OVERRIDES: adopted}
            break
    return step


def _measure(family: Family, groups: Sequence[Group]) -> Measures:
    played = [(episode, group.task) for group in groups for episode in group.counted]
    accuracy = fmean(family.solved(episode, task) for episode, task in played)
    abstained = fmean(episode.answer == ABSTAIN for episode, _ in played)
    return {
        "accuracy": accuracy,
        # BAPO's: precision, weighted towards accuracy by the share of abstentions.
        "reliability": accuracy + abstained * accuracy,
        "pass_rate": fmean(any(family.solved(each, group.task) for each in group.counted) for group in groups),
        "calls": fmean(episode.tool_calls for episode, _ in played),
        "turns": fmean(len(episode.turns) for episode, _ in played),
    }


def _stop(fault: str) -> None:
    """A run with failed episodes would measure the fault, and not the method."""
    raise TrainingError(fault)
