import math
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import PositiveInt

from verl_agentic import Overrides, Settings, Task
from verl_agentic_methods.roles.workflow import Workflow
from verl_agentic_methods.searchers._reflection import ROLE, ReflectiveSearcher, check_prompts, text_at
from verl_agentic_methods.searchers._replay import Outcome, Replay, mean_score


class PromptSearch(ReflectiveSearcher):
    """Searches for better prompts with GEPA, and leaves the weights alone. It needs the extra `gepa`.

    Some training tasks are set aside as a selection set. A parent is drawn from the candidates that are best on one of
    those, and plays a minibatch of the other tasks. The reflector reads the episodes with their scores and expected
    answers, and rewrites one prompt. A child that beats its parent on the minibatch is scored on the selection set, and
    is adopted if it beats all before it there, the recipe's own prompts included.

    It plays as validation does, and stops with the run's last step. The benchmark's budget is 600 episodes.
    """

    name = "prompt_search"
    paper = "arXiv 2606.23664"
    evidence = "code"

    keys: list[str] = []  # noqa: RUF012
    """The prompts, by their keys under `agentic`. By default `system_prompt`, or each role's of a workflow."""
    minibatch: PositiveInt = 3
    """How many tasks the reflector reads."""
    selection_size: PositiveInt = 50
    """The size of the selection set, which takes at most half of the training tasks."""

    def check_settings(self, settings: Settings, tasks: Sequence[Task]) -> None:
        super().check_settings(settings, tasks)
        check_prompts(settings, tasks, self._keys(settings))
        if len(tasks) < 2:
            raise ValueError("it needs two training tasks: one to learn from, and one to select on")

    def _keys(self, settings: Settings) -> list[str]:
        roles = settings.agent.roles() if isinstance(settings.agent, Workflow) else ()
        return self.keys or [ROLE + role for role in roles] or ["system_prompt"]

    def _run(self, replay: Replay) -> None:
        self._improve(replay, self._split(replay), {}, self._keys(replay.settings), math.inf)

    def _split(self, replay: Replay) -> tuple[list[Task], list[Task]]:
        """The tasks to learn from, and the selection set."""
        tasks = replay.rng.sample(replay.tasks, len(replay.tasks))
        size = min(self.selection_size, len(tasks) // 2)
        return tasks[size:], tasks[:size]

    def _improve(
        self, replay: Replay, split: tuple[list[Task], list[Task]], start: Overrides, keys: Sequence[str], rounds: float
    ) -> tuple[Overrides, float]:
        """The best of `start` and of what so many rounds make of these prompts, with its score."""
        import gepa

        seed = {key: start.get(key, text_at(replay.settings, key)) for key in keys}
        adapter: Any = _Adapter(self, replay, split[1], start, seed)
        try:
            gepa.optimize(
                seed,
                *split,
                adapter,
                reflection_minibatch_size=min(self.minibatch, len(split[0])),
                skip_perfect_score=False,
                stop_callbacks=lambda gepa_state: gepa_state.i + 1 >= rounds,
                seed=replay.rng.getrandbits(30),
                logger=adapter,
                track_best_outputs=False,
                use_wandb=False,
                use_mlflow=False,
            )
        except _ReflectionFailed as failure:
            raise failure.args[0] from None
        return max(adapter.scored, key=lambda pair: pair[1])


class _ReflectionFailed(BaseException):
    """Carries an error past gepa, which would take it for a proposal to skip."""


class _Adapter:
    """gepa's adapter and logger."""

    def __init__(
        self, searcher: PromptSearch, replay: Replay, selection: list[Task], start: Overrides, seed: Mapping[str, str]
    ) -> None:
        self._searcher, self._replay, self._start, self._seed = searcher, replay, start, seed
        self._selection = {task.id for task in selection}
        self._perfect = 1.0
        """Rewards have no stated range, so this is the highest so far, and at least 1."""
        self.scored: list[tuple[Overrides, float]] = []

    def evaluate(self, batch: list[Task], candidate: dict[str, str], capture_traces: bool = False) -> Any:
        from gepa import EvaluationBatch

        overrides = {**self._start, **{key: text for key, text in candidate.items() if text != self._seed[key]}}
        selecting = batch[0].id in self._selection
        outcomes = self._replay.play(batch, overrides, None if selecting else self._searcher._report)
        mean = mean_score(outcomes)
        if selecting:
            self.scored.append((overrides, mean))
            self._replay.consider(overrides, mean)
        # gepa wants a number for every task, and with the others' mean a failed one counts for nothing.
        scores = [mean if each.score is None else each.score for each in outcomes]
        self._perfect = max(self._perfect, *scores)
        return EvaluationBatch(outcomes, scores, outcomes)

    def make_reflective_dataset(self, candidate: dict[str, str], batch: Any, keys: list[str]) -> dict[str, Any]:
        return {key: [outcome._asdict() for outcome in batch.trajectories] for key in keys}

    def propose_new_texts(
        self, candidate: dict[str, str], dataset: Mapping[str, Any], keys: list[str]
    ) -> dict[str, str]:
        (key,) = keys
        outcomes = [Outcome(**each) for each in dataset[key]]
        if all(each.score in (None, self._perfect) for each in outcomes):
            return {}
        try:
            text = self._searcher._rewrite(self._replay, candidate[key], [each.report for each in outcomes])
        except Exception as error:
            raise _ReflectionFailed(error) from None
        return {key: text} if text and text != candidate[key] else {}

    def log(self, message: str) -> None:
        """Every step would print all the rounds so far."""
