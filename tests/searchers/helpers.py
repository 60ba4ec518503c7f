"""Runs of a searcher with a scripted policy and scripted side models."""

import json
from contextlib import contextmanager
from typing import Any

from tests.kit.scripted import ScriptedGenerator, byte_chat, limits, recipe_of, task
from verl_agentic import SideModel
from verl_agentic.rollout.overrides import OVERRIDES
from verl_agentic.runs.marker import decode_states, encode_states
from verl_agentic.training.config import TrainingOptions
from verl_agentic.training.run import LocalWorkers, Run
from verl_agentic.training.step import train_step
from verl_agentic.training.task_order import TaskOrder

TASKS = [task(str(number), f"Question {number}.") for number in range(12)]


class Scripted(SideModel):
    """`script(request)` gives its reply."""

    path: str = "scripted"
    script: Any
    requests: list = []  # noqa: RUF012

    async def chat(self, messages, **_):
        self.requests.append(messages[-1]["content"])
        return self.script(self.requests[-1])


def saying(*replies):
    """These in turn, and then the last again."""
    model = Scripted(script=lambda request: replies[min(len(model.requests), len(replies)) - 1])
    return model


class FrozenEngine:
    """Any pass or update is an AttributeError."""

    def pause_generator(self):
        pass

    def sync_generator(self):
        pass


@contextmanager
def searching(searcher, script, tasks=TASKS, budget=8, steps=6, engine=None, **keys):
    keys = {"rewards": [{"name": "exact_match"}], "loss": [], "advantage": [], "searcher": searcher} | keys
    recipe = recipe_of(limits(), TrainingOptions(budget, steps), **keys)
    order, notices = TaskOrder({"default": tasks}, {"default": 1}, 0, shuffle=False), []
    with LocalWorkers(recipe, byte_chat()) as workers:
        run = Run(recipe, order, engine or FrozenEngine(), ScriptedGenerator(script), workers, notify=notices.append)
        run.notices = notices
        yield run


def finish(run):
    """Each step's groups and metrics. The state goes through a checkpoint's JSON in between."""
    steps = []
    for step in range(1, run.recipe.training.total_steps + 1):
        steps.append(train_step(run, step))
        run.states = decode_states(json.loads(json.dumps(encode_states(run.states))))
    return steps


def adopted(run):
    return run.states[OVERRIDES]


def played(steps):
    return [(group.task, episode) for groups, _ in steps for group in groups for episode in group.episodes]
