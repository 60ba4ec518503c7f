"""The conformance checks. Each runs a plugin in two ways that must agree, or on input that must not break it."""

import asyncio
import json
from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from verl_agentic.conformance.cheating import Example, cheating_faults
from verl_agentic.conformance.rollout_trial import RolloutTrial, TrialChat, byte_chat
from verl_agentic.conformance.search_trial import search_record
from verl_agentic.conformance.step_trial import STEPS, Numbers, StepTrial, Update
from verl_agentic.conformance.vectors import ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE
from verl_agentic.episode import Group, Task
from verl_agentic.errors import InputError, nearest
from verl_agentic.plugin.base import Plugin, State
from verl_agentic.plugin.choices import class_mistake, instance_mistake
from verl_agentic.plugin.registry import KINDS
from verl_agentic.rollout.environment import EnvironmentBuilder
from verl_agentic.rollout.faults import tracebacks
from verl_agentic.rollout.tool import Tool
from verl_agentic.rollout.tree import Strategy
from verl_agentic.rollout.verifier import Verifier, takes_environment
from verl_agentic.runs.episodes import encode_group, plain
from verl_agentic.runs.marker import decode_states, encode_states
from verl_agentic.training.advantage import Advantage
from verl_agentic.training.loss import Aggregation, Loss
from verl_agentic.training.searcher import Searcher
from verl_agentic.training.selector import Selector
from verl_agentic.training.shaper import Shaper


class ConformanceError(AssertionError):
    """A plugin failed a check. The message names the check and the difference."""


def checks_for(plugin: Plugin) -> list[str]:
    """The names of the checks that apply to the plugin."""
    _require_instance(plugin)
    if isinstance(plugin, Searcher):
        return ["resume"]
    if isinstance(plugin, Loss):
        return [*_STEP_CHECKS, *_LOSS_CHECKS]
    if isinstance(plugin, Shaper | Advantage | Selector):
        return list(_STEP_CHECKS)
    # A strategy makes its own forks, and a tool may say that it cannot follow one.
    skips_forks = isinstance(plugin, Strategy) or (isinstance(plugin, Tool) and plugin.forks() == "never")
    checks = [name for name in _ROLLOUT_CHECKS if not (skips_forks and name == "forks")]
    # The cheating check has only answers to show, and no environment.
    return [*checks, "cheating"] if isinstance(plugin, Verifier) and not takes_environment(plugin) else checks


def check_plugin(
    plugin: Plugin,
    *,
    after: Sequence[Plugin] = (),
    skip: Collection[str] = (),
    examples: Sequence[Example] = (),
    tasks: Sequence[Task] = (),
    tokenizer: Any = None,
) -> None:
    """Raises ConformanceError unless the plugin passes every check that applies to it.

    `after` lists the plugins that must run first, as they give what it needs. `skip` names checks to leave out.
    `examples` are a verifier's own tasks, with right and wrong answers. Every check uses them in place of its own.
    Rollouts use `tasks` and a Hugging Face `tokenizer`, for a plugin that reads a task's columns or the chat template.
    """
    checks = checks_for(plugin)
    for other in after:
        _require_instance(other)
    if examples and not isinstance(plugin, Verifier):
        raise InputError(f"`examples` are for verifiers, and the {plugin} is not one")
    skipped = [skip] if isinstance(skip, str) else list(skip)
    for name in skipped:
        if name not in checks:
            raise InputError(f"no check '{name}' applies to the {plugin}. {nearest(name, checks)}")
    for name in (name for name in checks if name not in skipped):
        try:
            if name == "cheating" and isinstance(plugin, Verifier):
                for fault in asyncio.run(cheating_faults(deepcopy(plugin), examples)):
                    raise ConformanceError(fault)
            elif name == "resume":
                _resume(RolloutTrial(plugin, after, tasks, byte_chat() if tokenizer is None else TrialChat(tokenizer)))
            elif name in _ROLLOUT_CHECKS:
                chat = byte_chat() if tokenizer is None else TrialChat(tokenizer)
                _ROLLOUT_CHECKS[name](RolloutTrial(plugin, after, [*tasks, *(each.task for each in examples)], chat))
            else:
                (_STEP_CHECKS | _LOSS_CHECKS)[name](StepTrial(plugin, after))
        except Exception as error:
            cause = str(error) if isinstance(error, ConformanceError) else f"{type(error).__name__}: {error}"
            raise ConformanceError(f"the {plugin} fails the check '{name}': {cause}") from error


def _require_instance(plugin: object) -> None:
    """Anything else would take no part in a trial, and so would pass every check."""
    if isinstance(plugin, type) and issubclass(plugin, Plugin):
        raise InputError(f"pass an instance of the plugin, as in {plugin.__name__}(), and not its class")
    if getattr(plugin, "kind", None) not in KINDS or not isinstance(plugin, Plugin):
        raise InputError(f"{plugin!r} is not a plugin of any kind, such as Tool or Verifier")
    if not hasattr(plugin, "name"):
        raise InputError(f"the class {type(plugin).__name__} has no `name`")
    for part in plugin.walk():
        if mistake := class_mistake(type(part)) or instance_mistake(part):
            raise InputError(f"the {part} {mistake}")


def _order(trial: StepTrial) -> None:
    reversed_groups = [replace(group, episodes=group.episodes[::-1]) for group in trial.samples.varied()]
    _require_same(trial.run(trial.samples.varied()), trial.run(reversed_groups), "with the episodes reversed")


def _state(trial: StepTrial) -> None:
    def groups(step: int) -> list[Group]:
        # Each task fails once and succeeds in the other steps, so that what is remembered of it matters.
        samples = trial.samples.varied()
        for episode in samples[step % len(samples)].episodes:
            episode.reward = episode.accuracy = 0.0
        return samples

    running = deepcopy(trial)
    states: dict[str, State] = {}
    for step in range(1, STEPS + 1):
        loaded = decode_states(json.loads(json.dumps(encode_states(states))))
        resumed = deepcopy(trial).step(groups(step), loaded, step)
        _require_same(running.step(groups(step), states, step), resumed, f"when step {step} resumes from a checkpoint")


def _micro_batches(trial: StepTrial) -> None:
    for aggregation in get_args(Aggregation):
        whole = trial.run(trial.samples.varied(), Update(aggregation))
        for count in (2, 16):
            cut = trial.run(trial.samples.varied(), Update(aggregation, micro_batches=count))
            _require_same(whole, cut, f"in {count} micro-batches, with {aggregation}")


def _padding(trial: StepTrial) -> None:
    padded = trial.run(trial.samples.varied(), Update(padding=3))
    _require_same(trial.run(trial.samples.varied()), padded, "with more padding")


def _idle_rows(trial: StepTrial) -> None:
    skipping = trial.run(trial.samples.varied(), Update(skip_idle_rows=True))
    change = "without the rows that `scales_with_advantage` or `reads` lets the engine skip"
    _require_same(trial.run(trial.samples.varied()), skipping, change)


def _no_failures(runs: list[list[Group]]) -> None:
    for group in (group for groups in runs for group in groups):
        if group.failed:
            raise ConformanceError(f"an episode was lost: {group.failed[0].labels['failure']}")
        if not group.episodes:
            raise ConformanceError("a group has no episode")
        # Training goes on after these, but a plugin should expect whatever a model writes.
        for episode in filter(tracebacks, group.episodes):
            raise ConformanceError("\n".join([episode.labels["error"], *tracebacks(episode).values()]))


def _same_seed(trial: RolloutTrial) -> None:
    for first, second in zip(*trial.grow(runs=2), strict=True):
        if json.dumps(encode_group(first), default=plain) != json.dumps(encode_group(second), default=plain):
            raise ConformanceError("the same task and seed gave another tree the second time")


def _resume(trial: RolloutTrial) -> None:
    if search_record(trial, resuming=False) != search_record(trial, resuming=True):
        raise ConformanceError("it searches differently when each step resumes from a checkpoint. Keep all in `state`")


def _forks(trial: RolloutTrial) -> None:
    _no_failures(trial.grow(forking=True))
    if not isinstance(trial.plugin, EnvironmentBuilder):
        return
    # At temperature 0 a fork says what its parent said, so its environment must answer alike.
    for group in trial.grow(forking=True, greedy=True)[0]:
        seen = {each.id: [(turn.reply, turn.reward, turn.state) for turn in each.turns] for each in group.episodes}
        for fork in group.episodes:
            if fork.parent and seen[fork.id] != seen.get(fork.parent.id, seen[fork.id]):
                raise ConformanceError("a fork that repeats its parent's turns is answered differently. See `fork`")


def _require_same(expected: Numbers, got: Numbers, change: str) -> None:
    for name in sorted(expected.keys() | got.keys()):
        in_both = name in expected and name in got
        if not (in_both and np.allclose(got[name], expected[name], RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE)):
            raise ConformanceError(f"{name} is {_shown(expected, name)}, but {_shown(got, name)} {change}")


def _shown(numbers: Numbers, name: str) -> str:
    return np.array2string(numbers[name], max_line_width=1000, precision=6) if name in numbers else "absent"


# The stages themselves refuse a number that isn't finite, so the first three only have to run.
_STEP_CHECKS: dict[str, Callable[[StepTrial], object]] = {
    "ties": lambda trial: trial.run(trial.samples.ties()),
    "group_of_one": lambda trial: trial.run(trial.samples.group_of_one()),
    "empty_turn": lambda trial: trial.run(trial.samples.empty_turn()),
    "order": _order,
    "state": _state,
}
_LOSS_CHECKS: dict[str, Callable[[StepTrial], object]] = {
    "micro_batches": _micro_batches,
    "padding": _padding,
    "idle_rows": _idle_rows,
}
_ROLLOUT_CHECKS: dict[str, Callable[[RolloutTrial], object]] = {
    "nonsense": lambda trial: _no_failures(trial.grow()),
    "cut_off": lambda trial: _no_failures(trial.grow(tokens=3) + trial.grow(max_turns=1)),
    "forks": _forks,
    "same_seed": _same_seed,
}
