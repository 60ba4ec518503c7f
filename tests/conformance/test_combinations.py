"""Every registered strategy, advantage and loss, in every combination, either runs or is refused with a reason.

Each strategy grows its trees once, in the toy game. A loss then takes the trees of many strategies in one mini-batch,
but only of those whose episodes have the same arrays, so that none stands in for what another lacks.
CI takes a sample that has every pair of plugins, and `make test-methods` every triple.
"""

import asyncio
import os
import re
from collections import defaultdict
from dataclasses import replace
from functools import cache

import pytest

from tests.end_to_end.runs import TOY
from tests.end_to_end.switches import HERE, METHOD_FILES, switched_on
from tests.kit.quick_recipes import quick_interpolations  # noqa: F401
from tests.kit.scripted import ScriptedGenerator, byte_chat
from verl_agentic import Context, InputError, Loss, Need
from verl_agentic.conformance.samples import NEEDED_ARRAYS, engine_arrays
from verl_agentic.conformance.step_trial import as_in_engine
from verl_agentic.plugin.choices import build_plugin
from verl_agentic.plugin.registry import Registry
from verl_agentic.recipe.check_plugins import check_plugins
from verl_agentic.recipe.compose import compose
from verl_agentic.recipe.load import load_recipe
from verl_agentic.rollout.config import Phase, RolloutOptions
from verl_agentic.rollout.runner import RolloutRunner
from verl_agentic.training.advantage import assign_advantages
from verl_agentic.training.checks import check_numbers
from verl_agentic.training.config import TrainingOptions
from verl_agentic.training.mini_batch import MiniBatch
from verl_agentic.training.objective import Objective

pytestmark = pytest.mark.slow

REGISTRY = Registry()


def defaults(kind):
    plugins = [entry.plugin for entry in REGISTRY if entry.plugin.kind == kind]
    plugins = [plugin for plugin in plugins if kind != "signal" or not needs_a_model(plugin)]
    return [plugin() for plugin in plugins if not any(field.is_required() for field in plugin.model_fields.values())]


def needs_a_model(plugin):
    return any("Model" in str(field.annotation) for field in plugin.model_fields.values())


ADVANTAGES, LOSSES = defaults("advantage"), defaults("loss")
GRPO = build_plugin(REGISTRY, "advantage", {"name": "grpo"}, "")
NEEDED = {need for plugin in ADVANTAGES + LOSSES for need in plugin.needs()}
SIGNALS = [signal for signal in defaults("signal") if signal.gives() & NEEDED]


def estimators(advantage):
    return [GRPO, advantage] if advantage.transforms else [advantage]


@cache
def toy(model, method=None):
    keys = [f"actor_rollout_ref.model.path={model}", *(switched_on(method, model) if method else ())]
    return load_recipe(TOY, keys), compose(str(TOY), keys, REGISTRY.recipe_folders)


class Trees:
    """A strategy with its defaults, or as its method has it where the toy game needs more than those."""

    def __init__(self, name, model):
        own = (HERE / f"{name}.yaml").exists()
        recipe, self.draft = toy(model, name if own else None)
        strategy = recipe.strategy if own else build_plugin(REGISTRY, "strategy", {"name": name}, "strategy")
        self.name = name
        self.recipe = recipe.model_copy(update={"strategy": strategy, "signals": [*recipe.signals, *SIGNALS]})
        self.needs = {need for plugin in strategy.walk() for need in plugin.needs()}
        self.groups = asyncio.run(self._grow(recipe.train_tasks[:1]))

    async def _grow(self, tasks):
        generator = ScriptedGenerator(lambda text, rng: "go " + rng.choice("ABC179"))
        # With every estimator and loss, for all that any asks of the generator.
        changes = {"advantage": ADVANTAGES, "loss": LOSSES, "rollout": RolloutOptions(160, 2048, Phase(4))}
        async with RolloutRunner(self.recipe.model_copy(update=changes), byte_chat()) as runner:
            return await runner.grow_all(generator, tasks, Context())

    def refusal(self, advantage, loss):
        try:
            check_plugins(
                self.draft, self.recipe.model_copy(update={"advantage": estimators(advantage), "loss": [loss]})
            )
        except InputError as error:
            return str(error)
        return None


def after_passes(groups, needs):
    """Copies, with the arrays that the engine's passes give for these needs."""
    names = [name for need in needs for name in NEEDED_ARRAYS.get(need, ())]
    names += NEEDED_ARRAYS[Need.OLD_LOGPROBS] if Need.CURRENT_LOGPROBS in needs else ()

    def copied(group, episode):
        passes = engine_arrays(group, episode) if set(names) - set(episode.arrays) else episode.arrays
        turns = [replace(turn, signals=dict(turn.signals)) for turn in episode.turns]
        return replace(episode, turns=turns, arrays={name: passes[name] for name in names} | episode.arrays)

    return [replace(group, episodes=[copied(group, episode) for episode in group.episodes]) for group in groups]


def engine_inputs(loss, groups):
    """The loss's way through the learner, in which it sees only what its needs get it."""
    groups, needs = after_passes(groups, loss.needs()), loss.needs()
    loss.annotate(groups, Context())
    check_numbers(groups if overrides(loss, "annotate") else [], loss)
    batch = MiniBatch.of(groups)
    sampled = batch.per_token["rollout_logprobs"]
    outputs = {"logprobs": [1.1 * row for row in sampled], "entropy": [-row for row in sampled]}
    batch.per_token |= outputs if Need.CURRENT_LOGPROBS in needs else {}
    Objective([loss], TrainingOptions(horizon=160)).prepare(batch)
    batch.per_token = {"old_logprobs": sampled} | batch.per_token | outputs
    if Need.ENTROPY not in needs:
        del batch.per_token["entropy"]
    arrays = as_in_engine(batch)
    arrays["logprobs"].requires_grad_()
    return arrays, batch.names


def overrides(loss, hook):
    return getattr(type(loss), hook) is not getattr(Loss, hook)


def run_loss(loss, by_strategy, made):
    """The objective raises if the loss or its gradient is not finite. Losses that prepare nothing share inputs."""
    own = overrides(loss, "annotate") or overrides(loss, "prepare")
    key = (*by_strategy, frozenset(loss.needs()), own and loss.name)
    if key not in made:
        made[key] = engine_inputs(loss, [group for groups in by_strategy.values() for group in groups])
    Objective([loss], TrainingOptions(horizon=160)).compute(*made[key])


def losses_to_try(strategy, advantage, place):
    """A sixth of them, which moves with the other two's places, and those that belong to either."""
    stride = 1 if os.environ.get("METHODS") == "all" else 6
    own = (strategy.name, advantage.name, "ppo_clip")
    return [loss for index, loss in enumerate(LOSSES) if (place + index) % stride == 0 or loss.name in own]


def test_every_combination_runs_or_is_refused_with_a_reason(tiny_model_path):
    strategies = [Trees(entry.plugin.name, tiny_model_path) for entry in REGISTRY if entry.plugin.kind == "strategy"]
    ran, refusals, errors, tried = set(), defaultdict(set), [], 0
    for row, advantage in enumerate(ADVANTAGES):
        batches, made = defaultdict(dict), {}
        for column, trees in enumerate(strategies):
            accepted = []
            for loss in losses_to_try(trees, advantage, row + column):
                tried += 1
                if refusal := trees.refusal(advantage, loss):
                    refusals[refusal].add((trees.name, advantage.name, loss.name))
                else:
                    accepted.append(loss)
            if not accepted:
                continue
            groups = after_passes(trees.groups, trees.needs | advantage.needs())
            try:
                assign_advantages(estimators(advantage), groups, Context())
            except Exception as error:
                errors.append(f"{trees.name} x {advantage.name}: {error!r}")
                continue
            arrays = frozenset(name for group in groups for episode in group.episodes for name in episode.arrays)
            for loss in accepted:
                batches[loss.name, arrays][trees.name] = groups
        for (name, _), by_strategy in batches.items():
            (loss,) = (loss for loss in LOSSES if loss.name == name)
            try:
                run_loss(loss, by_strategy, made)
            except Exception as error:
                errors.append(f"{', '.join(by_strategy)} x {advantage.name} x {name}: {error!r}")
            ran |= {(strategy, advantage.name, name) for strategy in by_strategy}

    assert not errors, "\n".join(errors)
    assert len(ran) + sum(map(len, refusals.values())) == tried
    assert [reason for reason in refusals if not re.search(r"^agentic\.\w+: the .+ cannot run: \w.{15,}", reason)] == []
    assert {strategy for strategy, _, _ in ran} == {trees.name for trees in strategies}
    # One that is refused everywhere needs its method's other parts, with which tests/training runs it.
    idle = {plugin.name for plugin in ADVANTAGES} - {advantage for _, advantage, _ in ran}
    idle |= {plugin.name for plugin in LOSSES} - {loss for _, _, loss in ran}
    print(f"{len(ran)} combinations ran, {sum(map(len, refusals.values()))} were refused. Never run: {sorted(idle)}")
    idle.remove("verl.distillation")  # It needs a teacher, as in tests/from_verl.
    assert idle <= {file.stem for file in METHOD_FILES.iterdir()} - {"grpo", "gae"}
