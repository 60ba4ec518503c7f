"""SEAgent: a judge marks single steps, right ones become exercises, and a generator writes ever harder tasks."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from verl_agentic import (
    Advantage,
    Context,
    Episode,
    Group,
    LiveEpisode,
    Loss,
    LossBatch,
    Need,
    SideModel,
    Signal,
    State,
    Task,
    Tree,
    Verifier,
)
from verl_agentic_methods._shared.judging import QUOTING_NOTE, ask_within_context, quoted, transcript_of
from verl_agentic_methods._shared.parameters import ChatModel
from verl_agentic_methods._shared.tasks import last_user_message, question_of
from verl_agentic_methods._shared.teacher import ask, wait_or_skip
from verl_agentic_methods._shared.text import shortened
from verl_agentic_methods.basic._wrapper import Wrapper
from verl_agentic_methods.basic.grpo import Grpo
from verl_agentic_methods.task_writers._exercises import (
    EXERCISE,
    FAILING,
    RIGHT,
    Exercising,
    RightSteps,
    SameAction,
    exercises,
)
from verl_agentic_methods.task_writers._writer import FORMAT, TaskWriter, json_lines

if TYPE_CHECKING:
    from torch import Tensor

PAPER = "arXiv 2508.04700"
LABELS, RUNS_EXERCISES = "step_labels", "exercises"
_REPORTS = "_reports"
_MOST_REPORTS, _REPORT_CHARS = 32, 1000

JUDGE_REQUEST = """{note}

An agent's task: {task}

{steps}

For each step write one line of JSON: {{"step": 1, "label": "right", "change": "what the step changed"}}. The label is \
"right" if the step made progress and was needed, "failing" if it was an error or a loop, and otherwise "neither"."""
GENERATOR_REQUEST = """{situation}

Your guidebook to this environment so far:
{guidebook}

The agent's latest attempts, with a judge's labels:
{reports}

Write the guidebook anew, with what you have learnt, in <guidebook></guidebook>. Then write {count} new tasks: simple \
ones at first, and later a little harder than those that the agent can do. {format}"""


class StepJudge(Signal):
    """A judge reads a whole episode, marks each step as right, failing or neither, and says what it changed.

    Turns get the signals `right_step` and `failing_step`, and the episode the label `step_labels`. A step without a
    readable line is neither. The paper fine-tunes this judge; ours is prompted.
    """

    name = "seagent"
    paper = PAPER
    evidence = "paper"

    judge: ChatModel
    """The model that marks the steps."""
    max_tokens: PositiveInt = 1024
    """The most tokens of its verdict."""
    max_chars: int = Field(2000, ge=32)
    """A longer step loses its middle. Each loses more if the judge's context is too short."""

    def gives(self) -> set[str]:
        return {RIGHT, FAILING}

    async def measure(self, episode: Episode, tree: Tree) -> None:
        if EXERCISE in tree.task.extra or not episode.turns:
            return
        verdict = await ask_within_context(partial(self._ask, episode), self.max_chars)
        lines = {str(line.get("step")): line for line in json_lines(verdict)}
        episode.labels[LABELS] = []
        for number, turn in enumerate(episode.turns, 1):
            line = lines.get(str(number), {})
            label = str(line.get("label", "neither")).strip().lower()
            turn.signals |= {RIGHT: float(label == "right"), FAILING: float(label == "failing")}
            episode.labels[LABELS].append(f"{number}. {label}: {line.get('change', '')}")

    async def _ask(self, episode: Episode, chars: int) -> str:
        task = shortened(last_user_message(episode.turns[0].context or []), chars)
        texts = (quoted(transcript_of(replace(episode, turns=[turn])), chars) for turn in episode.turns)
        steps = "\n".join(f"Step {number}:\n{text}" for number, text in enumerate(texts, 1))
        request = JUDGE_REQUEST.format(note=QUOTING_NOTE, task=task, steps=steps)
        return await self.judge.chat([{"role": "user", "content": request}], max_tokens=self.max_tokens)


class Curriculum(TaskWriter):
    """Turns right steps into exercises, and after each phase has a generator update a guidebook and write tasks.

    An exercise is a task of one turn, whose history and reference action are in its column `exercise`. It scores 1 for
    the same kind of action, plus a similarity: by distance for `x` and `y`, overlap for boxes, and character BLEU for
    the rest. A written task has no answer, so its accuracy is the share of right steps. Both kinds count in the
    training metrics; `seagent/exercise_accuracy` has the first alone. If the generator is down, a phase gets no tasks.
    """

    name = "seagent"
    paper = PAPER
    evidence = "paper"

    generator: SideModel | None = None
    """The model that writes the guidebook and the tasks. Without one, only the training files' tasks are explored."""
    phase_steps: PositiveInt = 20
    """The steps of a phase."""
    tasks_per_phase: PositiveInt = 25
    """How many tasks the generator is asked for."""
    exercise_share: float = Field(0.5, gt=0, lt=1)
    """The largest share of a step's tasks that are exercises."""
    max_exercises: PositiveInt = 32
    """The most that one step adds, drawn at random. Each is kept in every later checkpoint."""
    screen_size: PositiveFloat = 1000.0
    """The distance between two clicks at which their similarity is 0."""

    def needs(self) -> set[str]:
        return {RIGHT, RUNS_EXERCISES}

    def before_training(self, state: State, context: Context) -> None:
        self._next_phase(state, context)

    def pick(self, tasks: Iterator[Task], context: Context) -> Iterator[Task]:
        """Over the steps, each place of a batch may be an exercise as often as the share says."""
        allowance = context.rng(self.name).random()
        for task in tasks:
            if EXERCISE in task.extra and allowance + self.exercise_share < 1:
                continue
            allowance += self.exercise_share - (EXERCISE in task.extra)
            yield task

    def verifiers_for(self, task: Task) -> Sequence[Verifier]:
        if not self._made(task):
            return []
        return [SameAction(screen_size=self.screen_size) if EXERCISE in task.extra else RightSteps()]

    def after_step(self, state: State, groups: Sequence[Group], context: Context) -> None:
        played = [(episode, group.task) for group in groups for episode in group.counted]
        if scores := [episode.accuracy for episode, task in played if EXERCISE in task.extra]:
            context.metrics[f"{self.name}/exercise_accuracy"] = sum(scores) / len(scores)
        judged = [(episode, task) for episode, task in played if LABELS in episode.labels]
        new = [exercise for episode, task in judged for exercise in exercises(episode, task)]
        if new:
            context.add_tasks(self, context.rng(self.name).sample(new, min(len(new), self.max_exercises)))
        reports = {task.id: "\n".join([f"Task: {question_of(task)}", *each.labels[LABELS]]) for each, task in judged}
        latest = [*state.get(_REPORTS, []), *(shortened(text, _REPORT_CHARS) for text in reports.values())]
        state[_REPORTS] = latest[-_MOST_REPORTS:]
        if context.step % self.phase_steps == 0:
            self._next_phase(state, context)

    def _next_phase(self, state: State, context: Context) -> None:
        if self.generator is None:
            return
        request = GENERATOR_REQUEST.format(
            situation=self._situation(context),
            guidebook=state.get("guidebook", "(none yet)"),
            reports="\n\n".join(state.get(_REPORTS, [])) or "(none yet)",
            count=self.tasks_per_phase,
            format=FORMAT,
        )
        asking = ask(self.generator, request, self.max_tokens, 1.0, context.rng(self.name).getrandbits(30))
        if (reply := wait_or_skip(self, asking, context)) is None:
            return
        if found := re.search(r"(?s)<guidebook>(.*?)</guidebook>", reply):
            state["guidebook"], reply = found[1].strip(), reply.replace(found[0], "\n")
        state[_REPORTS] = []
        self._add(reply, context)


class Exercises(Wrapper):
    """Plays an exercise as one turn after its history, with no tool run. Any other task is the inner strategy's."""

    name = "seagent"
    paper = PAPER
    evidence = "paper"

    def gives(self) -> set[str]:
        return {RUNS_EXERCISES}

    async def grow(self, tree: Tree, size: int) -> Sequence[LiveEpisode]:
        if EXERCISE not in tree.task.extra:
            return await self.inner.grow(tree, size)
        return [tree.played_by(Exercising()).start() for _ in range(size)]


class ExerciseCredit(Advantage):
    """GRPO on exercises. An explored episode's outcome trains nothing, so a failure's right steps are spared."""

    name = "seagent"
    paper = PAPER
    evidence = "paper"

    inner: Advantage = Grpo()
    """The estimator for exercises."""

    def needs(self) -> set[str]:
        return {RUNS_EXERCISES}

    def assign(self, groups: Sequence[Group], context: Context) -> None:
        for episode in (episode for group in groups for episode in group.episodes):
            episode.advantages = 0.0
        self.inner.assign([group for group in groups if EXERCISE in group.task.extra], context)


class FailingSteps(Loss):
    """Pushes failing steps down: `gamma` times their mean of -log sigmoid(-beta * (log p - log p_ref)).

    The paper's equation, as printed, doesn't depend on the policy's probability of the step, so this form is ours. Its
    gradient dies away once the step is unlikely. List it after a loss for the exercises.
    """

    name = "seagent"
    paper = PAPER
    evidence = "paper"

    gamma: NonNegativeFloat = 0.2
    """The paper's weight of this term."""
    beta: PositiveFloat = 0.1
    """Scales a step's log-ratio to the reference policy."""

    def needs(self) -> set[str]:
        return {Need.REFERENCE, FAILING}

    def annotate(self, groups: Sequence[Group], context: Context) -> None:
        for episode in (episode for group in groups for episode in group.episodes):
            episode.arrays[FAILING] = episode.per_token([turn.signals.get(FAILING, 0) > 0 for turn in episode.turns])

    def prepare(self, batch: LossBatch) -> dict[str, Tensor]:
        failing = _by_turn(batch, batch[FAILING]) > 0
        return {"steps": failing.sum().clamp(min=1), "reads": failing.any(-1)}

    def compute(self, batch: LossBatch) -> Tensor:
        from torch.nn.functional import softplus

        losses = softplus(self.beta * _by_turn(batch, batch.logprobs - batch["ref_logprobs"]))
        return self.gamma * losses[_by_turn(batch, batch[FAILING]) > 0].sum() / batch["steps"]


def _by_turn(batch: LossBatch, values: Tensor) -> Tensor:
    """For each row, the sum over each turn's trained tokens."""
    turn = batch["turn"].long().clamp(min=0)
    return values.new_zeros(len(values), int(turn.max()) + 1).scatter_add(1, turn, values.masked_fill(~batch.mask, 0))
