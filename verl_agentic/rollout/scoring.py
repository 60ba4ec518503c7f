"""Scores an episode with its signals and verifiers."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING, Any

from verl_agentic.episode import Episode, Group, StopReason, Task
from verl_agentic.errors import InfrastructureError, InputError, TrainingError
from verl_agentic.plugin.base import Plugin
from verl_agentic.plugin.threads import call_in_thread
from verl_agentic.rollout.decisions import PENALTY
from verl_agentic.rollout.environment import Environment
from verl_agentic.rollout.faults import describe, is_infrastructure, record_error, reward_source, tracebacks
from verl_agentic.rollout.tool_manager import ToolManager
from verl_agentic.rollout.verifier import Score, Signal, Verifier, takes_environment, takes_tree

if TYPE_CHECKING:
    from verl_agentic.rollout.tree import Tree


def final_answer(episode: Episode, manager: ToolManager) -> str | None:
    """Without an answer tag, it is read from the last turn, and only if the model ended the episode itself.

    An answer in tags also counts in a turn that was cut off, or in an earlier turn that made calls as well.
    """
    if not episode.turns:
        return None
    *earlier, last = episode.turns
    if manager.answer_tag is None:
        return manager.answer(last.speech) if episode.stop is StopReason.ANSWER else None
    candidates = [turn for turn in earlier if turn.calls and turn.role == last.role] + [last]
    for turn in reversed(candidates):
        if (answer := manager.answer(turn.speech)) is not None:
            return answer
    return None


class Scorer:
    """An environment's verifiers in one rollout worker, with the limits that its episodes share."""

    def __init__(self, verifiers: Sequence[Verifier]) -> None:
        self._verifiers = _by_part(verifiers)
        limits = {part: verifier.max_concurrency() for part, verifier in self._verifiers.items()}
        self._slots = {part: asyncio.Semaphore(limit) for part, limit in limits.items() if limit}
        self.looking = {part for part, verifier in self._verifiers.items() if takes_environment(verifier)}
        """The verifiers for which an environment must stay open."""
        self._with_tree = {part for part, verifier in self._verifiers.items() if takes_tree(verifier)}

    async def score(self, episode: Episode, environment: Environment, tree: Tree, signals: Sequence[Signal]) -> None:
        """Sets the episode's reward and accuracy. Signals are measured first, but only once it has ended."""
        await _measure(episode, tree, signals if episode.stop is not None else ())
        parts: dict[str, float] = {}
        for part, verifier in self._verifiers.items():
            _forget_error(episode, part)
            if str(tree.agent) in tracebacks(episode):
                parts[part] = _lowest(verifier, ())
                continue
            extra: dict[str, Any] = {"environment": environment} if part in self.looking else {}
            extra |= {"tree": tree} if part in self._with_tree else {}
            async with self._slots.get(part) or nullcontext():
                parts[part] = await _verify(verifier, partial(verifier.verify, **extra), part, episode, tree.task)
        episode.reward = sum((self._verifiers[part].weight * score for part, score in parts.items()), 0.0)
        episode.reward_parts = {part: float(score) for part, score in parts.items()}
        penalties = sum(turn.signals.get(PENALTY, 0.0) for turn in episode.turns)
        first = next(iter(parts.values()), episode.total_reward + penalties)
        episode.accuracy = first.accuracy if isinstance(first, Score) else first


async def _measure(episode: Episode, tree: Tree, signals: Sequence[Signal]) -> None:
    """Runs the signals, and checks their numbers and the turns' rewards."""

    def check(number: float, source: object) -> None:
        if not math.isfinite(number):
            raise TrainingError(f"the {source} gave {number} to episode {episode.id} of task {tree.task.id}")

    for turn in episode.turns:
        for call, result in zip(turn.calls, turn.results, strict=False):
            check(result.reward, f"tool '{call.name}'")
        check(turn.reward, tree.agent)
    for signal in signals:
        if await signal.measure(episode, tree) is not None:  # type: ignore[func-returns-value]
            raise TrainingError(f"the {signal} returned a value from `measure`. It must set the turns' `signals`")
        check(sum(value for turn in episode.turns for value in turn.signals.values()), signal)


def share_outcome(episode: Episode, scored: Sequence[Episode]) -> None:
    """Gives the episode the mean outcome of others, and their verifiers' exceptions."""
    episode.answer, episode.accuracy = scored[-1].answer, fmean(each.accuracy for each in scored)
    episode.reward = fmean(each.total_reward for each in scored)
    for part in scored[-1].reward_parts:
        episode.reward_parts[part] = fmean(each.reward_parts.get(part, 0.0) for each in scored)
        for crashed in (each for each in scored if reward_source(part) in tracebacks(each)):
            episode.labels.setdefault("error", crashed.labels["error"])
            own = {reward_source(part): tracebacks(crashed)[reward_source(part)]}
            episode.labels["tracebacks"] = own | tracebacks(episode)


def lower_crashed_scores(groups: Sequence[Group], verifiers: Sequence[Verifier], agent: Plugin) -> None:
    """Gives each score that an exception stands for the worst value of its verifier in these groups.

    An episode alone doesn't show a verifier's range. Where a wrong answer gets -1, a 0 would pay for crashing.
    """
    episodes = [episode for group in groups for episode in group.episodes]
    crashed = {episode for episode in episodes if str(agent) in tracebacks(episode)}
    for index, (name, verifier) in enumerate(_by_part(verifiers).items()):
        scored = [episode for episode in episodes if name in episode.reward_parts]
        lowest = _lowest(verifier, [episode.reward_parts[name] for episode in scored])
        least_accurate = _lowest(verifier, [episode.accuracy for episode in scored])
        for episode in scored:
            if episode in crashed or reward_source(name) in tracebacks(episode):
                episode.reward += verifier.weight * (lowest - episode.reward_parts[name])
                episode.reward_parts[name] = lowest
                episode.accuracy = episode.accuracy if index else least_accurate
    for group in groups if crashed else ():
        # By crashing early, an agent would keep its turns' rewards, or escape their costs.
        worst = min((episode.total_reward for episode in group.counted if episode not in crashed), default=math.inf)
        for episode in crashed.intersection(group.counted):
            episode.reward -= max(0.0, episode.total_reward - worst)


def _by_part(verifiers: Sequence[Verifier]) -> dict[str, Verifier]:
    """By their keys in `Episode.reward_parts`."""
    named: dict[str, Verifier] = {}
    for index, verifier in enumerate(verifiers):
        named[f"{verifier.name}_{index}" if verifier.name in named else verifier.name] = verifier
    return named


def _lowest(verifier: Verifier, seen: Sequence[float]) -> float:
    """The worst of the scores seen and of the usual range, 0 to 1. Under a negative weight that is the highest."""
    return max([1.0, *seen]) if verifier.weight < 0 else min([0.0, *seen])


def _forget_error(episode: Episode, part: str) -> None:
    """A verifier may have raised on the episode while it was unfinished."""
    source = reward_source(part)
    if source in tracebacks(episode):
        episode.labels["tracebacks"] = {key: text for key, text in tracebacks(episode).items() if key != source}
        if not tracebacks(episode):
            del episode.labels["tracebacks"], episode.labels["error"]


async def _verify(verifier: Verifier, verify: Callable[..., Any], part: str, episode: Episode, task: Task) -> float:
    try:
        async with asyncio.timeout(verifier.timeout) as deadline:
            return _as_score(await call_in_thread(verify, episode, task, interrupt=True))
    except InputError as error:
        raise InputError(f"the {verifier} cannot score task {task.id}: {error}") from None
    except TrainingError:
        raise
    except (Exception, SystemExit) as error:
        cause = TimeoutError(f"timed out after {verifier.timeout:g} s") if deadline.expired() else error
        if verifier.timeout_is_failure() if deadline.expired() else is_infrastructure(error):
            raise InfrastructureError(f"{verifier}: {describe(cause)}") from error
        record_error(episode, reward_source(part), cause)
        return _lowest(verifier, ())


def _as_score(value: Any) -> float:
    with suppress(TypeError, ValueError, RuntimeError, OverflowError):  # torch raises RuntimeError for several numbers.
        if isinstance(value, Score) and math.isfinite(value + value.accuracy):
            return value
        if not isinstance(value, Score) and math.isfinite(score := float(value)):
            return score
    raise ValueError(f"`verify` returned {value!r:.80}, not a finite number")
