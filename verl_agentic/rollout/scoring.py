"""An episode's answer, signals and verifiers' scores."""

from __future__ import annotations

import asyncio
import math
from typing import TYPE_CHECKING

from verl_agentic.episode import Episode, StopReason, Task
from verl_agentic.errors import InfrastructureError, InputError, TrainingError
from verl_agentic.plugin.rollout_kinds import Verifier
from verl_agentic.plugin.tool_manager import ToolManager
from verl_agentic.rollout.trunk import Trunk
from verl_agentic.threads import call_in_thread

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


async def score_episode(episode: Episode, tree: Tree, trunk: Trunk) -> None:
    """Sets the episode's reward and accuracy. Signals are measured first, but only once it has ended."""

    def check(number: float, source: object) -> None:
        if not math.isfinite(number):
            raise TrainingError(f"the {source} gave {number} to episode {episode.id} of task {tree.task.id}")

    for turn in episode.turns:
        for call, result in zip(turn.calls, turn.results, strict=False):
            check(result.reward, f"tool '{call.name}'")
        check(turn.reward, tree.agent)
    for signal in trunk.signals if episode.stop is not None else ():
        if await signal.measure(episode, tree) is not None:  # type: ignore[func-returns-value]
            raise TrainingError(f"the {signal} returned a value from `measure`. It must set the turns' `signals`")
        check(sum(value for turn in episode.turns for value in turn.signals.values()), signal)
    parts: dict[str, float] = {}
    reward = 0.0
    for index, verifier in enumerate(trunk.environment.verifiers):
        score = await _verify(verifier, episode, tree.task)
        check(score, verifier)
        parts[f"{verifier.name}_{index}" if verifier.name in parts else verifier.name] = score
        reward += verifier.weight * score
    episode.reward, episode.reward_parts = reward, parts
    episode.accuracy = next(iter(parts.values()), episode.total_reward)


async def _verify(verifier: Verifier, episode: Episode, task: Task) -> float:
    try:
        async with asyncio.timeout(verifier.timeout) as deadline:
            score = await call_in_thread(verifier.verify, episode, task, interrupt=True)
    except InputError as error:
        raise InputError(f"the {verifier} cannot score task {task.id}: {error}") from None
    except TrainingError:
        raise
    except Exception as error:
        cause = f"timed out after {verifier.timeout:g} s" if deadline.expired() else f"{type(error).__name__}: {error}"
        raise InfrastructureError(f"{verifier}: {cause}") from error
    try:
        return float(score)
    except (TypeError, ValueError, RuntimeError, OverflowError):  # torch raises RuntimeError for several numbers.
        raise InfrastructureError(f"{verifier}: `verify` returned {score!r:.80}, not a number") from None
