from contextlib import contextmanager

import pytest
import torch

from tests.kit.scripted import byte_chat, limits, recipe_of, task
from tests.kit.tiny_policy import TinyPolicy
from verl_agentic import Verifier
from verl_agentic.adapter.engine.noise import NoisyWeights
from verl_agentic.rollout.config import Phase, RolloutOptions
from verl_agentic.training.config import TrainingOptions
from verl_agentic.training.run import LocalWorkers, Run
from verl_agentic.training.step import train_step
from verl_agentic.training.task_order import TaskOrder
from verl_agentic_methods.searchers.esopt import EsOpt


class OneLogit(Verifier):
    """The first token's log-probability, which at temperature 0 is that of the largest logit."""

    name = "one_logit"

    scale: float = 1

    def verify(self, episode, task):
        return self.scale * float(episode.turns[0].logprobs[0])


@contextmanager
def evolving(scale=1, steps=4):
    searcher, options = (
        EsOpt(alpha=0.5, sigma=0.2, final_sigma=0.1),
        RolloutOptions(1, 99, Phase(8), limits().validation),
    )
    keys = {"searcher": searcher, "loss": [], "advantage": [], "rewards": [OneLogit(scale=scale)]}
    recipe = recipe_of(options, TrainingOptions(1, steps), **keys)
    policy, order = TinyPolicy(recipe), TaskOrder({"default": [task()]}, {"default": 1}, 0, shuffle=False)
    with LocalWorkers(recipe, byte_chat()) as workers:
        yield Run(recipe, order, policy, policy, workers)


def test_the_reward_rises_without_a_gradient_and_the_history_replays_to_the_same_weights():
    with evolving(steps=8) as run:
        metrics = [train_step(run, step)[1] for step in range(1, 9)]
    assert metrics[-1]["reward/mean"] > metrics[0]["reward/mean"] + 1 and not run.engine.gradients
    assert (metrics[0]["esopt/sigma"], metrics[-1]["esopt/sigma"], metrics[0]["episodes/count"]) == (0.2, 0.1, 8)
    fresh = TinyPolicy(run.recipe)
    for update in run.states["esopt"]["_history"]:
        assert sum(factor**2 for _, factor in update) == pytest.approx(0.5**2 / 8)
        fresh.shift_weights(update, keep=True)
    assert torch.equal(fresh.logits, run.engine.logits)


def test_equal_rewards_leave_the_weights_exactly_as_they_were():
    with evolving(scale=0) as run:
        before = run.engine.logits.detach().clone()
        groups, _ = train_step(run, 1)
    assert len({group.episodes[0].turns[0].logprobs[0] for group in groups}) == 8
    assert torch.equal(before, run.engine.logits)


def test_noise_spares_frozen_weights_and_does_not_drift_in_bfloat16():
    layer, noisy = torch.nn.Linear(64, 64, dtype=torch.bfloat16), NoisyWeights()
    layer.bias.requires_grad_(False)
    weight, bias = layer.weight.detach().clone(), layer.bias.clone()
    for seed in range(3):
        noisy.shift(layer, [(seed, 0.1)], keep=False)
        assert (layer.weight - weight).float().std().item() == pytest.approx(0.1, rel=0.05)
        assert torch.equal(layer.bias, bias)
    noisy.shift(layer, [], keep=True)
    assert torch.equal(layer.weight, weight)
