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
    """The last turn's answer. One in tags also counts in a turn that was cut off or that made calls."""
    if not episode.turns or (manager.answer_tag is None and episode.stop is not StopReason.ANSWER):
        return None
    *earlier, last = episode.turns
    turns = [
        last,
        *(turn for turn in reversed(earlier) if manager.answer_tag and turn.calls and turn.role == last.role),
    ]
    return next((answer for turn in turns if (answer := manager.answer(turn.speech)) is not None), None)


async def score_episode(episode: Episode, tree: Tree, trunk: Trunk) -> None:
    def check(number: float, source: object) -> None:
        if not math.isfinite(number):
            raise TrainingError(f"the {source} gave {number} to episode {episode.id} of task {tree.task.id}")

    for turn in episode.turns:
        for call, result in zip(turn.calls, turn.results, strict=False):
            check(result.reward, f"tool '{call.name}'")
        check(turn.reward, tree.agent)
    for signal in trunk.signals if episode.stop is not None else ():
        await signal.measure(episode, tree)
        check(sum(value for turn in episode.turns for value in turn.signals.values()), signal)
    parts: dict[str, float] = {}
    reward = 0.0
    for index, verifier in enumerate(trunk.environment.verifiers):
        check(score := await _verify(verifier, episode, tree.task), verifier)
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
