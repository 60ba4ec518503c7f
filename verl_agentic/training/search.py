"""The first stage of a step that has a searcher, which decides what is played."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from verl_agentic.episode import Group, Task
from verl_agentic.errors import InfrastructureError, TrainingError
from verl_agentic.plugin.base import Context, derive_seed
from verl_agentic.rollout.overrides import OVERRIDES, Overrides
from verl_agentic.training.config import TrainingConfig
from verl_agentic.training.plugin_state import copied, for_workers
from verl_agentic.training.run import Run
from verl_agentic.training.searcher import Noise, Searcher, Settings, Trials

FinishRewards = Callable[[TrainingConfig, Sequence[Group], Context], None]


def search(run: Run, searcher: Searcher, context: Context, finish: FinishRewards) -> tuple[list[Group], list[Group]]:
    """Returns all the groups that it played, and those to train on. What it found is left in `run.states`."""
    recipe, tasks_per_step = run.recipe, run.recipe.training.tasks_per_step
    budget = tasks_per_step * recipe.rollout.training.group_size // recipe.rollout.validation.group_size
    # Validation's own seeds are the same in every step, and a search would come to fit them.
    validation = replace(context, validating=True, seed=derive_seed(context.seed, context.step))

    def roll_out(tasks: Sequence[Task], overrides: Overrides) -> list[Group]:
        trying = replace(validation, states={**context.states, OVERRIDES: dict(overrides)}, metrics={})
        groups = run.workers.grow(run.generator, tasks, for_workers(trying))
        finish(recipe, groups, trying)
        return groups

    def shift(noise: Noise, keep: bool) -> None:
        engine: Any = run.engine  # A recipe with several trained models is refused.
        engine.shift_weights(noise, keep)

    state, before = copied(context.states.get(searcher.name, {})), context.states.get(OVERRIDES, {})
    trials = Trials(Settings(recipe, tasks_per_step, budget), run.notify, dict(before), run.tasks, roll_out, shift)
    try:
        trained = searcher.search(state, trials, context)
    except InfrastructureError as error:  # Going on without proposals would pass for a search that found nothing.
        raise TrainingError(f"the {searcher} cannot go on: {error}") from error
    trials.move(())
    run.faults.observe(trials.played)  # As one round: a single trial may be too small to judge by.
    if trials.adopted != before:
        run.notify(f"Step {context.step} adopts:{describe_overrides(trials.adopted)}")
    run.states = {**context.states, searcher.name: state, OVERRIDES: dict(trials.adopted)}
    return trials.played, [group for group in trained or () if group.episodes]


def describe_overrides(overrides: Overrides) -> str:
    """An indented line for each, after a line break."""
    return "".join(f"\n  agentic.{key}: {value!r}" for key, value in overrides.items()) or " the recipe's own settings"
