"""Agentic Proposing: the policy writes problems, and is paid for valid ones that a solver finds hard."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from random import Random
from statistics import fmean

from pydantic import Field, FilePath, NonNegativeFloat, PositiveFloat, PositiveInt

from verl_agentic import (
    Agent,
    Context,
    Episode,
    Group,
    InputError,
    LiveEpisode,
    PromptTooLongError,
    Score,
    Selector,
    Setup,
    SideModel,
    State,
    StopReason,
    Task,
    Tree,
    Verifier,
    add_to_message,
    call_in_thread,
)
from verl_agentic_methods._shared.judging import QUOTING_NOTE, is_blank, quoted, without_control_tokens
from verl_agentic_methods._shared.parameters import ChatModel, Rate
from verl_agentic_methods._shared.tasks import column, list_column, question_of
from verl_agentic_methods.verifiers.exact_match import ExactMatch

PAPER = "arXiv 2602.03279"
STAGE, VALID = "stage", "valid_problem"
DRAFT, CHECK, REFINE, FINALISE = range(4)

JUDGE_REQUEST = """{note}

A problem:
{problem}
Its author's answer:
{answer}

Is the problem complete and clear, with a single right answer that it doesn't give away, and is that the author's? \
Reply with Yes or No."""
SOLVER_REQUEST = "{problem}\n\nEnd with your final answer in <answer></answer>."


class ProblemWriter(Agent):
    """The policy drafts a problem from a task's skills, checks it with the tools, refines it, and submits it.

    A task's prompt says what kind of problem is wanted, and its column `skills` lists short texts to combine. Each turn
    gets the signal `stage`, from what it did: 0 for the first draft, 1 for a call, 2 for a redraft, 3 for an answer.
    The authors' skills are not released, so users supply their own.
    """

    name = "mgpo"
    paper = PAPER
    evidence = "code"

    instruction: str = (
        "You write problems. Combine the skills into one that is hard but has a single short answer. Write it in "
        "<problem></problem>, check it with the tools, and improve it. <drop>2</drop> gives up skill 2. To submit the "
        "latest problem, write its answer in <answer></answer>."
    )
    """Added to the system message."""
    num_skills: PositiveInt = 3
    """How many of the task's skills a group is shown, drawn at random."""

    def gives(self) -> set[str]:
        return {STAGE}

    async def step(self, live: LiveEpisode) -> None:
        turns, context = live.episode.turns, None
        if not turns:
            context = add_to_message(await live.opening(), "system", self.instruction)
            context = add_to_message(context, "user", self._skills(live))
        turn = await live.generate(context)
        has_drafted = any(past.signals.get(STAGE) == DRAFT for past in turns if past is not turn)
        turn.signals[STAGE] = REFINE if has_drafted else DRAFT
        if live.done:
            return
        if await live.call_tools():
            turn.signals[STAGE] = CHECK
        elif (answer := _last("answer", turn.speech)) is not None:
            turn.signals[STAGE] = FINALISE
            live.end(answer=answer)
        else:
            request = "Check the problem, improve it, or submit it."
            live.reply([{"role": "user", "content": f"{self._skills(live)}\n{request}".strip()}])

    def _skills(self, live: LiveEpisode) -> str:
        """Those that the policy has not dropped."""
        given = list_column(live.tree.task, "skills") or []
        skills = given if isinstance(given, list) else [given]
        drawn = Random(live.tree.seed).sample(skills, min(len(skills), self.num_skills))
        dropped = re.findall(r"<drop>\s*(\d+)\s*</drop>", "".join(turn.speech for turn in live.episode.turns))
        return "\n".join(f"Skill {n}: {skill}" for n, skill in enumerate(drawn, 1) if str(n) not in dropped)


def _last(tag: str, text: str) -> str | None:
    _, opening, inside = text.rpartition(f"</{tag}>")[0].rpartition(f"<{tag}>")
    return inside.strip() if opening else None


class HardProblem(Verifier):
    """0 unless most judges accept the submitted problem. Then 1, plus the share of a solver's samples that miss it.

    A problem that no sample solves gets only the 1. The accuracy is whether it was accepted. Training's accepted
    problems are written to the run folder's `made_tasks/mgpo.jsonl`, without repeats, for a second run to train a
    solver on. The two weights are those of a third party's code, from which all of this method was written.
    """

    name = "mgpo"
    paper = PAPER
    evidence = "code"

    judges: list[SideModel] = Field(min_length=1, examples=[["FOLDER_OR_HUB_NAME"]])
    """The models that vote on a problem and its answer."""
    solver: ChatModel
    """The frozen model that tries to solve it."""
    matcher: Verifier = ExactMatch()
    """What compares the solver's answer with the author's, such as `math`. Its accuracy must be 1."""
    samples: PositiveInt = 16
    """The solver's attempts."""
    temperature: PositiveFloat = 1.0
    """The solver's."""
    max_tokens: PositiveInt = 512
    """The most tokens in an attempt."""
    max_chars: PositiveInt = 4000
    """A longer problem or answer is invalid, as is one that a judge's or the solver's context cannot hold."""
    difficulty_weight: NonNegativeFloat = 1.0
    """What a problem gets for being missed by all but a few samples."""
    held_out_files: list[FilePath] = Field(default_factory=list)
    """The solver's held-out tasks. Near copies of them are not written out."""
    timeout: PositiveFloat = 600.0
    """Seconds after which the episode is left out. The first call loads the models."""

    def gives(self) -> set[str]:
        return {VALID}

    def check(self, setup: Setup) -> None:
        self.matcher.check(replace(setup, tasks=()))  # It scores the written problems, not the run's tasks.

    def timeout_is_failure(self) -> bool:
        return True

    async def verify(self, episode: Episode, task: Task, tree: Tree | None = None) -> Score:
        problem, answer = _last("problem", "\n".join(turn.speech for turn in episode.turns)) or "", episode.answer or ""
        episode.labels[VALID] = False
        was_submitted = episode.stop is StopReason.ANSWER and not is_blank(problem) and not is_blank(answer)
        if not was_submitted or max(len(problem), len(answer)) > self.max_chars:
            return Score(0)
        try:
            votes = await asyncio.gather(*(self._accepts(judge, problem, answer) for judge in self.judges))
            if fmean(votes) <= 0.5:
                return Score(0)
            solve = partial(self._solves, Task(task.id, [{"role": "user", "content": problem}], answer))
            rate = fmean(await asyncio.gather(*(solve((tree.seed if tree else 0) + n) for n in range(self.samples))))
        except PromptTooLongError:
            return Score(0)
        episode.labels |= {VALID: True, "problem": problem, "solve_rate": rate}
        return Score(1 + self.difficulty_weight * (rate > 0) * (1 - rate), accuracy=1)

    def after_step(self, state: State, groups: Sequence[Group], context: Context) -> None:
        accepted = [(each, group.task) for group in groups for each in group.counted if each.labels.get(VALID)]
        problems = [
            Task(
                "",
                [{"role": "user", "content": episode.labels["problem"]}],
                episode.answer,
                task.environment,
                {"category": _category(task), "solve_rate": episode.labels["solve_rate"]},
            )
            for episode, task in accepted
        ]
        if problems:
            context.add_tasks(self, problems, train=False, apart_from=list(map(str, self.held_out_files)))
            context.metrics[f"{self.name}/solve_rate"] = fmean(task.extra["solve_rate"] for task in problems)

    async def _accepts(self, judge: SideModel, problem: str, answer: str) -> bool:
        quotes = {"problem": quoted(problem, self.max_chars), "answer": quoted(answer, self.max_chars)}
        request = JUDGE_REQUEST.format(note=QUOTING_NOTE, **quotes)
        yes, no = await judge.choose([{"role": "user", "content": request}], ["Yes", "No"])
        return yes > no

    async def _solves(self, problem: Task, seed: int) -> bool:
        request = SOLVER_REQUEST.format(problem=without_control_tokens(question_of(problem)))
        messages, seed = [{"role": "user", "content": request}], seed % 2**31
        reply = await self.solver.chat(messages, max_tokens=self.max_tokens, temperature=self.temperature, seed=seed)
        attempt = Episode("solver", answer=_last("answer", reply) or reply.strip(), stop=StopReason.ANSWER)
        try:
            score = await call_in_thread(self.matcher.verify, attempt, problem)
        except InputError:  # The policy wrote an answer that the matcher cannot read, which must not stop the run.
            return False
        return getattr(score, "accuracy", score) >= 1


class WeakCategories(Selector):
    """Draws a category in proportion to 1 / (its mastery + `eps`), and then one of its tasks.

    A task's category is its column `category`, or else its question. Mastery is a moving average of the accuracy of
    the category's episodes, from 0.5. It draws from all training tasks, so list it before other selectors; the weights
    of environments don't apply.
    """

    name = "mgpo"
    paper = PAPER
    evidence = "code"

    rate: Rate = 0.1
    """How far a step moves a category's mastery."""
    eps: PositiveFloat = 0.05
    """Keeps a category that is never mastered from taking every draw."""

    def pick(self, tasks: Iterator[Task], context: Context) -> Iterator[Task]:
        by_category = defaultdict(list)
        for task in context.training_tasks or islice(tasks, 100):
            by_category[_category(task)].append(task)
        weights = [1 / (context.state(self).get("mastery", {}).get(name, 0.5) + self.eps) for name in by_category]
        # The stream's tasks only seed the draws, so that a step which picks again gets others.
        for index, task in enumerate(tasks):
            rng = context.rng(self.name, index, task.id)
            yield rng.choice(rng.choices([*by_category.values()], weights)[0])

    def after_step(self, state: State, groups: Sequence[Group], context: Context) -> None:
        successes, mastery = defaultdict(list), state.setdefault("mastery", {})
        for group in groups:
            for episode in group.counted:
                successes[_category(group.task)].append(min(max(episode.accuracy, 0), 1))
        for name, own in successes.items():
            mastery[name] = (1 - self.rate) * mastery.get(name, 0.5) + self.rate * fmean(own)


def _category(task: Task) -> str:
    return str(column(task, "category", None) or question_of(task))
