"""Real steps of a run whose plugins make tasks."""

import copy
import json
from contextlib import contextmanager

from tests.kit.scripted import ScriptedGenerator, byte_chat, coin, limits, recipe_of
from tests.kit.stages import IdleEngine
from verl_agentic import Task
from verl_agentic.runs.marker import decode_states, encode_states
from verl_agentic.training.config import TrainingOptions
from verl_agentic.training.run import LocalWorkers, Run
from verl_agentic.training.task_order import TaskOrder


def asking(text, answer="5", id="", environment="default", **extra):
    return Task(id, [{"role": "user", "content": text}], answer, environment, extra)


class Saving(IdleEngine):
    """As in verl's trainer, the order of tasks is saved before the step's hooks, and their states after."""

    def sync_generator(self):
        self.order = copy.deepcopy(self.run.tasks.state_dict())


@contextmanager
def running(folder, tasks=(), held_out=(), script=coin, count=2, size=2, resumes=None, **keys):
    file = folder / "held_out.jsonl"
    file.write_text("\n".join(json.dumps({"question": text, "answer": "5"}) for text in held_out))
    keys.setdefault("environments", {"default": {"val_files": [str(file)] if held_out else []}})
    keys.setdefault("rewards", [{"name": "exact_match"}])
    recipe = recipe_of(limits(size=size), TrainingOptions(tasks_per_step=count), **keys)
    by_name = {name: [task for task in tasks if task.environment == name] for name in recipe.environments}
    order, engine = TaskOrder(by_name, dict.fromkeys(by_name, 1), 0, shuffle=True), Saving()
    with LocalWorkers(recipe, byte_chat()) as workers:
        run = engine.run = Run(recipe, order, engine, ScriptedGenerator(script), workers, task_folder=folder / "made")
        run.notify = (notices := []).append
        run.notices = notices
        if resumes:
            order.load_state_dict(resumes[0])
            run.states = decode_states(json.loads(resumes[1]))
        yield run


def checkpoint(run):
    return run.engine.order, json.dumps(encode_states(run.states))


def questions(tasks):
    return [task.prompt[-1]["content"] for task in tasks]
