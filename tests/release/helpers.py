"""What the script that makes a release's folder shares with the tests that open it."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import yaml

from tests.kit.scripted import ScriptedGenerator, byte_chat
from tests.kit.stages import run_of
from verl_agentic.recipe.load import load_recipe
from verl_agentic.runs.episodes import read_groups
from verl_agentic.runs.marker import read_marker
from verl_agentic.training.config import TrainingOptions
from verl_agentic.training.run import LocalWorkers
from verl_agentic.training.step import train_step, validate

HERE = Path(__file__).parent
RELEASES = sorted(HERE.glob("[0-9]*.[0-9]*"), key=lambda folder: [*map(int, folder.name.split("."))])
RUN = Path("runs/full")
CHECKPOINT = RUN / "checkpoints/global_step_2"


def described(value):
    """As JSON values, by the attributes that plugins read. It doesn't depend on how anything is stored."""
    if dataclasses.is_dataclass(value):
        fields = {field.name: described(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return {"class": type(value).__name__, **fields}
    if isinstance(value, np.ndarray):
        return {"dtype": str(value.dtype), "values": value.tolist()}
    if isinstance(value, Mapping):
        return {key if isinstance(key, str) else repr(key): described(item) for key, item in value.items()}
    return [*map(described, value)] if isinstance(value, list | tuple) else value


def contents(project):
    """The episodes and the user's own state, as this release reads them, by file."""
    files = [*sorted((project / RUN).glob("episodes/*.jsonl")), project / "eval.jsonl", project / "unusual.jsonl"]
    found = {file.name: described(list(read_groups(file))) for file in files}
    return found | {"diary": described(read_marker(project / CHECKPOINT).states["diary"])}


def stateful(project):
    return yaml.safe_load((project / "stateful.yaml").read_text())


class ScriptedRun:
    """A stateful plugin of the project in the trainer's own stages, with a script for a policy."""

    def __init__(self, project, name):
        self.recipe = load_recipe(str(project / "game.yaml"), stateful(project)[name])
        self.recipe.training = TrainingOptions(2, total_steps=3)
        self.tasks = self.recipe.train_tasks

    def states_after(self, steps, states):
        """Each step trains two tasks and validates on them. Steps 1 and 2 solve task 1, and sometimes task 0.

        Step 3 fails task 0, so that what was stored for it is needed, and leaves task 1 to the state alone.
        A searcher has all the tasks.
        """
        for step in steps:
            tasks = [self.tasks[0], self.tasks[1 if step < 3 else 2]]
            run = run_of(self.recipe, self._grow, self.tasks if self.recipe.searcher else tasks)
            run.states = states
            train_step(run, step)
            validate(run, tasks, step)
            states = run.states
        return states

    def _grow(self, tasks, context):
        def script(text, rng):
            return rng.choice("Az" if context.step == 3 else "a" if "Round 1" in text else "ABaz")

        with LocalWorkers(self.recipe, byte_chat()) as workers:
            return workers.grow(ScriptedGenerator(script), tasks, context)
