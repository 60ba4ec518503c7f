"""Every bundled method trains through the real step, on a tiny policy and without Ray."""

import json
import math
from functools import cache

import pytest
import torch

from tests.end_to_end.runs import TOY
from tests.end_to_end.switches import METHOD_FILES, WITHOUT_GRADIENT, switched_off, switched_on
from tests.kit.quick_recipes import quick_interpolations  # noqa: F401
from tests.kit.scripted import byte_chat
from tests.kit.tiny_policy import TinyPolicy
from verl_agentic.recipe.load import load_recipe
from verl_agentic.runs.marker import decode_states, encode_states
from verl_agentic.training.run import LocalWorkers, Run
from verl_agentic.training.step import train_step, validate
from verl_agentic.training.task_order import TaskOrder
from verl_agentic.training.trained_model import Origin, TrainedModels

pytestmark = pytest.mark.slow

METHODS = sorted({file.stem for file in METHOD_FILES.glob("*.yaml")} - WITHOUT_GRADIENT)
# The second update of a step is off-policy, which is where most losses differ.
COMMON = ("actor_rollout_ref.actor.ppo_mini_batch_size=2", "data.val_files=[]")


@cache
def gradients(model, overrides):
    """The policy's, in the four updates of two steps."""
    return torch.stack(two_steps(model, overrides)[0].gradients)


def two_steps(model, overrides):
    """The policy, and the episodes played. Plugin state goes through a checkpoint's JSON in between."""
    recipe = load_recipe(TOY, [f"actor_rollout_ref.model.path={model}", *COMMON, *overrides])
    TrainedModels(recipe.all_plugins()).start(Origin(model), checkpoint=None)
    order = TaskOrder({"default": recipe.train_tasks}, {"default": 1}, recipe.seed, shuffle=True)
    policy, episodes = TinyPolicy(recipe, lr=1.0), []
    with LocalWorkers(recipe, byte_chat()) as workers:
        run = Run(recipe, order, policy, policy, workers)
        for step in (1, 2):
            groups, metrics = train_step(run, step)
            episodes += [episode for group in groups for episode in group.episodes]
            assert all(map(math.isfinite, metrics.values()))
            assert metrics["episodes/failed"] == metrics["episodes/errors"] == 0
            if recipe.val_tasks:
                validate(run, recipe.val_tasks, step)
            run.states = decode_states(json.loads(json.dumps(encode_states(run.states))))
    return policy, episodes


@pytest.mark.parametrize("name", sorted(WITHOUT_GRADIENT - {"amc"}))
def test_it_tries_changes_and_takes_no_gradient(name, tiny_model_path):
    policy, episodes = two_steps(tiny_model_path, switched_on(name, tiny_model_path))
    assert not policy.gradients and any({"overrides", "noise"} & episode.labels.keys() for episode in episodes)


def test_amc_takes_no_gradient(tiny_model_path):
    policy, episodes = two_steps(tiny_model_path, ("method=amc", "data.val_files=toy.jsonl"))
    assert episodes and not policy.gradients


@pytest.mark.parametrize("name", METHODS)
def test_it_trains_with_a_gradient_that_differs_when_it_is_switched_off(name, tiny_model_path):
    own = gradients(tiny_model_path, switched_on(name, tiny_model_path))
    assert all(step.any() for step in own.chunk(2))
    if name != "grpo":  # It is what the others are when switched off.
        plain = gradients(tiny_model_path, switched_off(name, tiny_model_path))
        assert own.shape != plain.shape or (own - plain).norm() > 1e-4 * plain.norm()
