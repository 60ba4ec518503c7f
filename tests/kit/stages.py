"""The stages of a step, run on made-up or scripted episodes."""

import asyncio
import json

import numpy as np

from tests.kit.episodes import group
from tests.kit.reading import tokens_of
from tests.kit.scripted import TASK, ScriptedGenerator, byte_chat, limits, parts_of, task
from verl_agentic import Context, Episode, Group, Task, call_in_thread
from verl_agentic.learn.collection import Collector
from verl_agentic.learn.stages import apply_shapers, assign_advantages
from verl_agentic.learn.task_order import TaskOrder
from verl_agentic.rollout.runner import RolloutRunner
from verl_agentic.runs.state import decode_states, encode_states


class Run:
    """Its states go through a checkpoint's JSON after every change."""

    def __init__(self, script, tasks=None, size=4, **keys):
        self.tasks, self.generator, self.states, self.steps = tasks or [task()], ScriptedGenerator(script), {}, 0
        self.dispatched = []
        self.parts = parts_of(rewards=[{"name": "exact_match"}], **keys)

        async def grow(tasks, context):
            self.dispatched.append((tasks, context))
            async with RolloutRunner(self.parts, limits(size=size), byte_chat(), self.generator) as runner:
                return await runner.grow_all(tasks, context)

        order = TaskOrder({"default": self.tasks}, {"default": 1}, 0, shuffle=False)
        self.collector = Collector(self.parts, order, lambda *arguments: asyncio.run(grow(*arguments)))

    @property
    def probes(self):
        return [tasks for tasks, context in self.dispatched if context.probing]

    def step(self, count=None):
        """The groups to train, with their advantages."""
        self.steps += 1
        context = Context(self.steps, states=self.states)
        self.rolled_out, kept = self.collector.for_training(count or len(self.tasks), context)
        assign_advantages(self.parts.advantages, kept, context)
        self._update(self.rolled_out, context)
        return kept

    def validate(self, step=None):
        context = Context(self.steps if step is None else step, validating=True, states=self.states)
        groups = self.collector.for_validation(self.tasks, context)
        self._update(groups, context)
        return groups

    def _update(self, groups, context):
        states = self.collector.updated_states(groups, context)
        self.states, self.metrics = decode_states(json.loads(json.dumps(encode_states(states)))), context.metrics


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
