"""Several models in the real step, as tiny policies and without Ray."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.kit.mocks import Growing, saying
from tests.kit.scripted import TASK, ScriptedGenerator, byte_chat, limits, recipe_of
from tests.kit.templates import real_chat
from tests.kit.tiny_policy import TinyPolicy
from verl_agentic import Advantage, Agent, Context, InfrastructureError, InputError, StopReason, Verifier
from verl_agentic.rollout.generator import Generators
from verl_agentic.training.config import Schedule, TrainingOptions
from verl_agentic.training.engines import Engines
from verl_agentic.training.run import LocalWorkers, Run
from verl_agentic.training.step import train_step
from verl_agentic.training.task_order import TaskOrder


class Dialogue(Agent):
    """The roles take turns, in one row or each in its own."""

    name = "dialogue"

    one_row: bool = True

    async def step(self, live):
        role = ["first", "second"][len(live.episode.turns) % 2]
        context = None if self.one_row else [{"role": "user", "content": role}]
        await live.generate(context, role, cut_off_ends=False)
        live.reply([{"role": "user", "content": "And?"}])


class Odd(Verifier):
    name = "odd"

    async def verify(self, episode, task):
        return float(sum(sum(segment.ids) for turn in episode.turns for segment in turn.action) % 2)


class OneRole(Advantage):
    name = "one_role"

    role: str

    def assign(self, groups, context):
        for episode in (episode for group in groups for episode in group.episodes):
            episode.advantages = episode.per_token(
                [episode.reward * (each.role == self.role) for each in episode.turns]
            )


@contextmanager
def run_of(seeds=(0, 1), options=None, one_row=True, **keys):
    """With one seed, one model plays both roles."""
    keys = {"agent": Dialogue(one_row=one_row), "rewards": [Odd()], "max_turns": 4, "max_turn_tokens": 3} | keys
    recipe = recipe_of(limits(size=8), options or TrainingOptions(2), **keys)
    policy, *others = models = [TinyPolicy(recipe, seed=seed) for seed in seeds]
    engine = generator = policy
    for other in others:
        engine = Engines({"policy": policy, "other": other}, {"second": "other"})
        generator = Generators(policy, {"second": other})
    order = TaskOrder({"default": [TASK, replace(TASK, id="u")]}, {"default": 1}, 0, shuffle=False)
    with LocalWorkers(recipe, byte_chat()) as workers:
        yield Run(recipe, order, engine, generator, workers), models


@pytest.mark.parametrize("one_row", [True, False])
@pytest.mark.parametrize(("role", "moved"), [("first", [True, False]), ("second", [False, True])])
def test_a_roles_reward_moves_only_its_model(role, moved, one_row):
    with run_of(one_row=one_row, advantage=OneRole(role=role)) as (run, models):
        before = [model.logits.detach().clone() for model in models]
        _, metrics = train_step(run, 1)
    assert [not model.logits.equal(old) for model, old in zip(models, before, strict=True)] == moved
    assert [metrics[f"{prefix}actor/grad_norm"] > 0 for prefix in ("", "models/other/")] == moved
    assert metrics["tokens/trained"] + metrics["models/other/tokens/trained"] == metrics["tokens/generated"]
    assert [model.version for model in models] == [1, 1]


@pytest.mark.parametrize("one_row", [True, False])
@pytest.mark.parametrize("kl_loss_coef", [None, 0.1])
def test_two_equal_models_share_out_the_gradient_of_one(one_row, kl_loss_coef):
    options = TrainingOptions(2, aggregation="seq-mean-token-sum", entropy_coef=0.01, kl_loss_coef=kl_loss_coef)
    gradients = []
    for seeds in [(0,), (0, 0)]:
        with run_of(seeds, options, one_row) as (run, models):
            train_step(run, 1)
        gradients.append([model.gradients[0] for model in models])
    (whole,), (first, second) = gradients
    assert first.any() and second.any() and not first.allclose(second)
    torch.testing.assert_close(first + second, whole)


def test_each_token_is_scored_by_the_model_that_sampled_it_and_by_that_ones_reference_and_critic():
    options = TrainingOptions(2, policy=Schedule(2), kl_in_reward=True)
    with run_of(options=options, advantage={"name": "gae"}) as (run, models):
        for number, model in enumerate(models, 1):
            model.critic.data.fill_(number)
        groups, metrics = train_step(run, 1)
    for episode in (episode for group in groups for episode in group.episodes):
        sampled = np.concatenate([turn.logprobs for turn in episode.turns])
        assert episode.array("old_logprobs") == pytest.approx(sampled, abs=1e-5)
        assert episode.array("ref_logprobs") == pytest.approx(sampled, abs=1e-5)
        assert episode.array("values").tolist() == episode.per_token([1, 2, 1, 2]).tolist()
    assert metrics["models/other/critic/grad_norm"] > 0 and metrics["models/other/actor/updates"] == 2


def test_a_model_that_nobody_asked_in_a_step_keeps_its_weights():
    with run_of(options=TrainingOptions(2, kl_loss_coef=0.1), max_turns=1) as (run, (policy, other)):
        train_step(run, 1)
    assert policy.gradients[0].any() and not other.gradients[0].any()


def saying_only(text):
    return ScriptedGenerator(lambda *_: text)


def grown(generator, chat=None, **keys):
    with LocalWorkers(recipe_of(**keys), chat or byte_chat()) as workers:
        (group,) = workers.grow(generator, [TASK], Context())
    return group


def test_a_strategy_casts_an_episode_by_its_label():
    async def grow(tree):
        return [tree.start(), tree.start(labels={"role": "guest"})]

    group = grown(Generators(saying_only("a"), {"guest": saying_only("b")}), strategy=Growing(function=grow))
    assert [(each.turns[0].role, each.turns[0].text) for each in group.episodes] == [("policy", "a"), ("guest", "b")]


class Frozen:
    def __init__(self, *replies):
        self.replies, self.asked = list(replies), []

    async def chat(self, messages, *, max_tokens, temperature, seed):
        self.asked.append(messages)
        if isinstance(reply := self.replies.pop(0), Exception):
            raise reply
        return reply


def test_a_frozen_role_reads_the_conversation_and_is_never_trained():
    frozen = Frozen("b<|im_end|>", "d")
    generator = Generators(saying_only("a"), {}, {"second": frozen})
    (episode,) = grown(generator, agent=Dialogue(), max_turns=4).episodes
    assert [(turn.text[0], turn.action_tokens) for turn in episode.turns] == [("a", 2), ("b", 0), ("a", 2), ("d", 0)]
    assert [message["content"] for message in frozen.asked[0][1:]] == ["Go.", "a", "And?"]
    assert sum(token in byte_chat().end_ids for token in episode.turns[1].action[0].ids) == 1


def test_a_frozen_role_is_told_of_the_templates_tools_and_can_call_them():
    keys = {"tools": [saying("found it")], "tool_manager": {"name": "template"}}
    frozen = Frozen('<tool_call>\n{"name": "say", "arguments": {"text": "x"}}\n</tool_call>', "5")
    (episode,) = grown(Generators(saying_only(""), {}, {"policy": frozen}), real_chat("qwen2_5"), **keys).episodes
    assert '"say"' in frozen.asked[0][0]["content"] and "<tool_call>" in frozen.asked[0][0]["content"]
    assert frozen.asked[1][-1] == {"role": "user", "content": "found it"}
    assert (episode.answer, episode.stop) == ("5", StopReason.ANSWER)


def test_a_frozen_model_that_is_down_fails_the_episode_and_a_forced_start_is_refused():
    async def grow(tree):
        return [tree.start(prefix="So")]

    down = Generators(saying_only(""), {}, {"policy": Frozen(InfrastructureError("down"))})
    assert [episode.labels["failure"] for episode in grown(down).failed] == ["down"]
    with pytest.raises(InputError, match="'policy' is frozen, so the start of its turn cannot be forced"):
        grown(down, strategy=Growing(function=grow))
