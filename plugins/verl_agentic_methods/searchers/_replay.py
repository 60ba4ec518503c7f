"""A search written as plain code, although it runs over many steps and may be resumed in another process.

Every step runs it from the start. A log in the plugin's state answers what it has asked before, and it is cut short
where the step's episodes are spent. So its choices must depend only on the run's seed and on those answers.
"""

import hashlib
import json
import math
import random
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any, NamedTuple

from verl_agentic import Context, Group, InputError, Overrides, Searcher, SideModel, State, Task, Trials, run_sync
from verl_agentic_methods._shared.teacher import ask


class _Spent(BaseException):
    """The step has no episode left. It is no `Exception`, which a library on the way out might swallow."""


class Outcome(NamedTuple):
    """How a task went."""

    score: float | None
    """The mean reward, or None if the infrastructure failed."""
    behaviour: str
    """A digest of what the model said and called."""
    report: str
    """For the next request to a side model. After that it is forgotten."""


class Replay:
    """The search's handle on its run."""

    def __init__(self, state: State, trials: Trials, context: Context) -> None:
        self.settings, self.tasks, self.metrics = trials.settings, trials.tasks, context.metrics
        self.rng = random.Random(context.seed)
        self.best, self.candidates = -math.inf, 0
        self._trials, self._seed = trials, context.seed
        self._log: list[list[Any]] = state.setdefault("_log", [])
        self._position = 0

    def play(
        self, tasks: Sequence[Task], overrides: Overrides, report: Callable[[Group], str] | None = None
    ) -> list[Outcome]:
        done = self._entry(overrides, [task.id for task in tasks])
        while waiting := tasks[len(done) :]:
            self._need_episodes()
            for group in self._trials.play(waiting[: self._trials.left], overrides):
                score = fmean(episode.total_reward for episode in group.counted) if group.counted else None
                said = [[turn.speech for turn in episode.turns] for episode in group.counted]
                done.append([score, _digest(said), report(group) if report and group.counted else ""])
        return [Outcome(*each) for each in done]

    def ask(self, model: SideModel, request: str, max_tokens: int, temperature: float) -> str:
        if not (reply := self._entry("ask")):
            self._need_episodes()
            seed = random.Random(f"{self._seed} {self._position}").getrandbits(30)
            reply.append(run_sync(ask(model, request, max_tokens, temperature, seed)))
            for outcome in (each for _, answers in self._log for each in answers if isinstance(each, list)):
                outcome[-1] = ""
        self.metrics["search/proposals"] = self.metrics.get("search/proposals", 0) + 1
        return reply[0]

    def consider(self, overrides: Overrides, score: float) -> None:
        """Adopts them if they beat all before. The first that a search considers must be the recipe's own."""
        self.candidates += 1
        if score > self.best:
            self.best, self._trials.adopted = score, overrides
            self.metrics["search/best_score"] = score

    def _entry(self, *question: object) -> list[Any]:
        if self._position == len(self._log):
            self._log.append([_digest(question), []])
        asked, answers = self._log[self._position]
        if asked != _digest(question):
            raise InputError(
                "the search cannot go on, as it no longer takes the path in its checkpoint. Its parameters, the "
                "training tasks or the version of gepa have changed. Undo that, or choose another agentic.run_dir."
            )
        self._position += 1
        return answers

    def _need_episodes(self) -> None:
        if not self._trials.left:
            raise _Spent


class ReplayedSearcher(Searcher):
    @abstractmethod
    def _run(self, replay: Replay) -> None:
        """The whole search. If it returns, later steps play nothing."""

    def search(self, state: State, trials: Trials, context: Context) -> None:
        replay, finished = Replay(state, trials, context), False
        with suppress(_Spent):
            self._run(replay)
            finished = True
        context.metrics.update({"search/candidates": replay.candidates, "search/finished": finished})
        if not finished and context.step == context.total_steps and replay.candidates < 2:
            asked = context.metrics.get("search/proposals", 0)
            trials.notify(
                f"The episodes ran out before any of {asked} proposals was scored in full, so this says little about "
                "what a better prompt would do. Give the run more steps, or a stronger reflector."
            )


def mean_score(outcomes: Sequence[Outcome]) -> float:
    """Without the tasks that the infrastructure failed."""
    return fmean([each.score for each in outcomes if each.score is not None] or [-math.inf])


def _digest(value: object) -> str:
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=8).hexdigest()
