"""SEAgent's exercises: one step of an earlier episode as a task, with the agent and the verifiers for its tasks."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from verl_agentic import Agent, Episode, LiveEpisode, Score, Task, Verifier
from verl_agentic_methods._shared.text import as_text
from verl_agentic_methods.verifiers.bleu import bleu

EXERCISE = "exercise"
"""The column with the history and the reference action."""
RIGHT, FAILING = "right_step", "failing_step"


def exercises(episode: Episode, task: Task) -> Iterator[Task]:
    """One for each step that was marked right."""
    context, steps = None, list[dict[str, Any]]()
    for turn in episode.turns:
        if turn.context is not None:
            context, steps = turn.context, []
        can_be_repeated = turn.offered_tools is None and not any(call.error for call in turn.calls)
        if turn.signals.get(RIGHT) == 1 and turn.action_tokens and can_be_repeated and context:
            calls = [{"name": call.name, "arguments": dict(call.arguments)} for call in turn.calls]
            exercise = {"context": context, "steps": list(steps), "calls": calls, "text": "" if calls else turn.speech}
            yield replace(task, answer=None, extra={**task.extra, EXERCISE: exercise})
        steps.append({"text": turn.text, "reply": turn.reply})


class Exercising(Agent):
    """Writes the history back, untrained, and samples one turn, whose calls are not run."""

    name = "exercise"

    async def step(self, live: LiveEpisode) -> None:
        exercise = live.tree.task.extra[EXERCISE]
        context = exercise["context"]
        for step in exercise["steps"]:
            await live.write(step["text"], context)
            context = None
            if not live.done:
                live.reply(step["reply"])
            if live.done:
                return
        turn = await live.generate(context)
        if not live.done:
            turn.calls = live.tree.tool_manager.parse(turn.speech, live.specs)
            live.end()


class SameAction(Verifier):
    """1 for the reference's kind of action, and up to 1 more for how alike the two are."""

    name = "same_action"

    screen_size: float

    async def verify(self, episode: Episode, task: Task) -> Score:
        wanted = task.extra[EXERCISE]
        if not episode.turns or (episode.stop and episode.stop.cut_off):
            return Score(0)
        turn = episode.turns[-1]
        if [call.error or call.name for call in turn.calls] != [call["name"] for call in wanted["calls"]]:
            return Score(0)
        pairs = zip(turn.calls, wanted["calls"], strict=True)
        marks = [self._similarity(call.arguments, other["arguments"]) for call, other in pairs]
        similarity = fmean(marks) if marks else _alike(turn.speech.strip(), wanted["text"].strip())
        return Score(1 + similarity, accuracy=similarity == 1)

    def _similarity(self, given: Mapping[str, Any], wanted: Mapping[str, Any]) -> float:
        names, marks = {*given, *wanted}, []
        points: list[Any] = [[each.get("x"), each.get("y")] for each in (given, wanted)]
        if all(_are_numbers(point, 2) for point in points):
            names -= {"x", "y"}
            marks.append(max(0.0, 1 - math.dist(*points) / self.screen_size))
        marks += [_alike(given[name], wanted[name]) if name in given and name in wanted else 0 for name in names]
        return fmean(marks) if marks else 1.0


class RightSteps(Verifier):
    """The share of an episode's steps that the judge marked right. It is reported, and trains nothing."""

    name = "right_steps"

    async def verify(self, episode: Episode, task: Task) -> float:
        return sum(turn.signals.get(RIGHT, 0) for turn in episode.turns) / max(len(episode.turns), 1)


def _alike(given: Any, wanted: Any) -> float:
    if given == wanted:
        return 1.0
    if _are_numbers(given, 4) and _are_numbers(wanted, 4):
        both = _area([*map(max, given[:2], wanted[:2]), *map(min, given[2:], wanted[2:])])
        return both and both / (_area(given) + _area(wanted) - both)
    return bleu(as_text(given), as_text(wanted))


def _are_numbers(value: Any, count: int) -> bool:
    return isinstance(value, list) and len(value) == count and all(isinstance(each, int | float) for each in value)


def _area(box: Sequence[float]) -> float:
    left, top, right, bottom = box
    return max(right - left, 0) * max(bottom - top, 0)
