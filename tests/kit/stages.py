"""The stages of a step, run on made-up or scripted episodes."""

import asyncio
import json
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from tests.kit.episodes import group
from tests.kit.reading import tokens_of
from tests.kit.scripted import TASK, ScriptedGenerator, byte_chat, limits, recipe_of, task
from verl_agentic import Context, Episode, Group, Selector, Task, call_in_thread
from verl_agentic.runs.marker import decode_states, encode_states
from verl_agentic.training import run as training
from verl_agentic.training.advantage import assign_advantages
from verl_agentic.training.run import LocalWorkers
from verl_agentic.training.shaper import apply_shapers
from verl_agentic.training.step import train_step, validate
from verl_agentic.training.task_order import TaskOrder


class IdleEngine:
    """An `Engine` that trains nothing. Its log-probabilities are the generator's."""

    def logprobs(self, rows):
        return [row.generator_logprobs for row in rows]

    def logprobs_and_entropy(self, rows):
        return self.logprobs(rows), self.values(rows)

    def values(self, rows):
        return [np.zeros(len(row.actions)) for row in rows]

    def nothing(self, *arguments, **keywords):
        return {}

    reference_logprobs = logprobs
    pause_generator = sync_generator = correct_for_generator = update_critic = update_policy = shift_weights = nothing


class _Kept(Selector):
    name = "kept"

    seen: Any

    def repeat(self, groups, context):
        self.seen += groups
        return groups


def run_of(recipe, grow, tasks, engine=None):
    """A run whose trees come from `grow(tasks, context)`."""
    order = TaskOrder({"default": tasks}, {"default": 1}, 0, shuffle=False)
    workers = SimpleNamespace(grow=lambda generator, tasks, context: grow(tasks, context))
    return training.Run(recipe, order, engine or IdleEngine(), None, workers)


def step_of(run, step=1, count=1):
    """A real step's groups: all that were rolled out, and those that were kept. Then its metrics."""
    kept, recipe = _Kept(seen=[]), run.recipe
    changes = {"selectors": [kept, *recipe.selectors], "training": replace(recipe.training, tasks_per_step=count)}
    run.recipe = recipe.model_copy(update=changes)
    rolled_out, metrics = train_step(run, step)
    run.recipe = recipe
    return rolled_out, kept.seen, metrics


class Run:
    """Real steps on a scripted generator. Its states go through a checkpoint's JSON after every change."""

    def __init__(self, script, tasks=None, size=4, **keys):
        self.tasks, self.generator, self.states, self.steps = tasks or [task()], ScriptedGenerator(script), {}, 0
        self.dispatched = []
        self.recipe = recipe_of(limits(size=size), rewards=[{"name": "exact_match"}], **keys)

        def grow(tasks, context):
            self.dispatched.append((tasks, context))
            with LocalWorkers(self.recipe, byte_chat()) as workers:
                return workers.grow(self.generator, tasks, context)

        self.run = run_of(self.recipe, grow, self.tasks)

    @property
    def probes(self):
        return [tasks for tasks, context in self.dispatched if context.probing]

    def step(self, count=None):
        """The groups to train, with their advantages."""
        self.steps += 1
        self.run.states = self.states
        self.rolled_out, kept, _ = step_of(self.run, self.steps, count or len(self.tasks))
        self._save()
        return kept

    def validate(self, step=None):
        self.run.states = self.states
        groups, _ = validate(self.run, self.tasks, self.steps if step is None else step)
        self._save()
        return groups

    def _save(self):
        self.metrics = next(context for _, context in reversed(self.dispatched) if not context.probing).metrics
        self.states = decode_states(json.loads(json.dumps(encode_states(self.run.states))))


def is_grpo(script, **keys):
    """Whether two steps sample, train and credit what GRPO does."""
    outcomes = []
    for run in (Run(script, **keys), Run(script)):
        groups = [*run.step(), *run.step()]
        advantages = [each.advantages.tolist() for group in groups for each in group.episodes]
        outcomes.append((tokens_of(groups), advantages, len(run.generator.requests)))
    return outcomes[0] == outcomes[1]


def by_token(advantage, episodes, context=None):
    """The advantages of one group's action tokens, one episode after another."""
    assign_advantages([advantage], [group(*episodes)], context or Context())
    return np.concatenate([own.advantages for own in episodes])


def by_turn(advantage, episodes):
    """The advantage of each turn's first token."""
    lengths = np.array([item.action_tokens for own in episodes for item in own.turns])
    return by_token(advantage, episodes)[lengths.cumsum() - lengths]


def shaped(shaper, *groups, context=None):
    """The first group's rewards, after the shaper has seen them all. A group may be given as its episodes."""
    groups = [each if isinstance(each, Group) else Group(TASK, each) for each in groups]
    apply_shapers([shaper], groups, context or Context())
    return [episode.total_reward for episode in groups[0].counted]


def verified(verifier, episode, task):
    return asyncio.run(call_in_thread(verifier.verify, episode, task))


def scores(verifier, task, *answers):
    return [verified(verifier, Episode("0", answer=answer), task) for answer in answers]


def score(verifier, answer, truth):
    return verified(verifier, Episode("0", answer=answer), Task("t", [], truth))
