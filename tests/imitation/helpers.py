"""One real step of a tiny policy, on scripted episodes."""

from dataclasses import replace

from tests.kit.scripted import TASK, ScriptedGenerator, byte_chat, limits, recipe_of
from tests.kit.tiny_policy import TinyPolicy
from verl_agentic.training.run import LocalWorkers, Run
from verl_agentic.training.step import train_step
from verl_agentic.training.task_order import TaskOrder

IMITATING = {"selectors": [{"name": "filtered_bc"}], "advantage": {"name": "zero"}, "loss": {"name": "sft"}}
EXACT = {"rewards": [{"name": "exact_match"}]}


class Recording(TinyPolicy):
    """`trained` has the rows that reached an update."""

    def __init__(self, recipe):
        super().__init__(recipe)
        self.trained = []

    def update_policy(self, batch, ends_step):
        self.trained += batch.rows
        return super().update_policy(batch, ends_step)


class Training:
    def __init__(self, script, tasks=(TASK,), size=4, **keys):
        self.recipe, self.generator, self.steps = recipe_of(limits(size=size), **keys), ScriptedGenerator(script), 0
        self.recipe.training = replace(self.recipe.training, tasks_per_step=len(tasks))
        self.policy = Recording(self.recipe)
        order = TaskOrder({"default": list(tasks)}, {"default": 1}, 0, shuffle=False)
        self.run = Run(self.recipe, order, self.policy, self.generator, None)

    def step(self):
        self.steps, self.policy.trained = self.steps + 1, []
        with LocalWorkers(self.recipe, byte_chat()) as self.run.workers:
            self.groups, self.metrics = train_step(self.run, self.steps)
        self.episodes = [episode for group in self.groups for episode in group.episodes]
        return self

    @property
    def rows(self):
        return self.policy.trained


def whole(row):
    return byte_chat().decode(row.ids.tolist())


def target(row):
    """The text that a row's loss is on."""
    return byte_chat().decode(row.ids[row.prompt_length :][row.trained].tolist())
