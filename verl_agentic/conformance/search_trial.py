"""Runs a searcher through real steps, with a random generator and an engine that only notes its noise."""

import json
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from verl_agentic.conformance.rollout_trial import RandomGenerator, RolloutTrial
from verl_agentic.episode import Task
from verl_agentic.rollout.config import Phase, RolloutOptions
from verl_agentic.runs.marker import decode_states, encode_states
from verl_agentic.training.config import TrainingOptions
from verl_agentic.training.run import LocalWorkers, Run
from verl_agentic.training.searcher import Noise
from verl_agentic.training.step import train_step
from verl_agentic.training.task_order import TaskOrder

STEPS = 4


@dataclass
class _Engine:
    shifts: list[tuple[Noise, bool]] = field(default_factory=list)

    def pause_generator(self) -> None:
        pass

    def sync_generator(self) -> None:
        pass

    def shift_weights(self, noise: Noise, keep: bool) -> None:
        self.shifts.append((noise, keep))


def search_record(trial: RolloutTrial, resuming: bool) -> str:
    """What some steps played and left. When `resuming`, each has a new plugin, and its state comes from JSON."""
    sums = [Task(str(n), [{"role": "user", "content": f"What is {n} + {5 - n}?"}], "5") for n in range(6)]
    tasks: Sequence[Task] = trial.tasks or sums
    recipe = trial.recipe(16, {"name": "flat"}).model_copy(update={"loss": [], "advantage": []})
    recipe.searcher, recipe.validation.strategy = deepcopy(trial.plugin), recipe.strategy  # type: ignore[assignment]
    recipe.rollout, recipe.training = RolloutOptions(256, 8192, Phase(4)), TrainingOptions(2, STEPS)
    engine: Any = _Engine()
    order, played = TaskOrder({"default": tasks}, {"default": 1}, 0, shuffle=True), []
    with LocalWorkers(recipe, trial.chat) as workers:
        run = Run(recipe, order, engine, RandomGenerator(trial.chat, ()), workers, notify=lambda message: None)
        for step in range(1, STEPS + 1):
            groups, _ = train_step(run, step)
            played += [(group.task.id, [each.labels.get("overrides") for each in group.episodes]) for group in groups]
            if resuming:
                run.states = decode_states(json.loads(json.dumps(encode_states(run.states))))
                recipe.searcher = deepcopy(trial.plugin)  # type: ignore[assignment]
    return json.dumps([played, engine.shifts, encode_states(run.states)])
