from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator

from verl_agentic import Context, Episode, InputError, Selector, SideModel, Task, Verifier
from verl_agentic_methods._shared.parameters import SMALL_CHAT_MODEL
from verl_agentic_methods._shared.tasks import column
from verl_agentic_methods.verifiers.action_match import ActionMatch, reference_actions
from verl_agentic_methods.verifiers.format import Format
from verl_agentic_methods.verifiers.judge import Judge

PAPER = "arXiv 2508.11360"


class Curriculum(Selector):
    """Cuts training into equal stages, one for each level of difficulty that has tasks, from the easiest on."""

    name = "craft_gui"
    paper = PAPER
    evidence = "abstract"

    boundaries: tuple[float, ...] = (3, 8)
    """The greatest difficulty of each level but the last."""
    replay: float = Field(0.0, ge=0, le=1)
    """The share of tasks that come from earlier levels."""
    difficulty_column: str | None = None
    """The task column with the difficulty, a number. With none, it is how many reference actions the task has."""
    actions_column: str = "actions"
    """The task column with the reference actions."""

    @field_validator("boundaries")
    @classmethod
    def _rise(cls, boundaries: tuple[float, ...]) -> tuple[float, ...]:
        if any(lower >= upper for lower, upper in pairwise(boundaries)):
            raise ValueError("each must be greater than the one before")
        return boundaries

    def pick(self, tasks: Iterator[Task], context: Context) -> Iterator[Task]:
        level_of = {task.id: self._level(task) for task in context.training_tasks} if self.boundaries else {}
        levels = sorted(set(level_of.values()))
        context.metrics["craft_gui/levels"] = max(len(levels), 1)
        if len(levels) < 2:
            return tasks
        stage = min(len(levels) - 1, len(levels) * (context.step - 1) // context.total_steps)
        context.metrics["craft_gui/stage"] = stage
        return self._draw(tasks, levels[stage], self.replay if stage else 0.0, context)

    def _draw(self, tasks: Iterator[Task], level: int, replay: float, context: Context) -> Iterator[Task]:
        """Takes tasks as the stream brings them. Once a whole epoch has gone by, it repeats those it has seen."""
        rng, read = context.rng(self.name), 0
        seen: dict[bool, list[Task]] = {True: [], False: []}
        while True:
            earlier = rng.random() < replay
            while not (seen[earlier] and read >= len(context.training_tasks)):
                if (task := next(tasks, None)) is None:
                    return
                read += 1
                if (own := self._level(task)) <= level:
                    seen[own < level].append(task)
                    if (own < level) == earlier:
                        yield task
                        break
            else:
                yield rng.choice(seen[earlier])

    def _level(self, task: Task) -> int:
        if self.difficulty_column is None:
            return bisect_left(self.boundaries, len(reference_actions(task, self.actions_column)))
        value = column(task, self.difficulty_column)
        try:
            return bisect_left(self.boundaries, float(value))
        except (TypeError, ValueError):
            raise InputError(f"task {task.id}: `{self.difficulty_column}` is {value!r:.40}, not a number") from None


class CraftGui(Verifier):
    """A weighted sum of `action_match`, `format` and `judge`. A term that the task has no reference for is 0."""

    name = "craft_gui"
    paper = PAPER
    evidence = "abstract"

    rule_weight: NonNegativeFloat = 1.0
    """For calls that match the reference actions."""
    format_weight: NonNegativeFloat = 0.1
    """For valid calls and an answer."""
    judge_weight: NonNegativeFloat = 1.0
    """For the judge's probability that the answer is the task's. At 0 the judge is never loaded."""
    judge: SideModel = SMALL_CHAT_MODEL
    """Compares the answer with the task's."""
    actions_column: str = "actions"
    """The task column with the reference actions."""
    timeout: PositiveFloat = 600.0
    """Seconds after which it counts as failed, and the episode is left out. The first call loads the judge."""

    async def verify(self, episode: Episode, task: Task) -> float:
        reward = self.rule_weight * await ActionMatch(actions_column=self.actions_column).verify(episode, task)
        reward += self.format_weight * await Format().verify(episode, task)
        if self.judge_weight and task.answer is not None:
            reward += self.judge_weight * await Judge(model=self.judge, soft=True).verify(episode, task)
        return reward
