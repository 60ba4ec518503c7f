from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import NonNegativeFloat, PositiveInt

from verl_agentic import Context, Group, Setup, Task, Turn, images_in, standardize
from verl_agentic_methods._shared.tasks import column
from verl_agentic_methods.basic.grpo import Grpo
from verl_agentic_methods.roles.workflow import Team, Workflow

PAPER = "arXiv 2606.09290"
WORKER_REWARD = "worker_reward"

_QUARTERS = ("top left", "top right", "bottom left", "bottom right")
_ORDERS = ("left to right", "top to bottom", "right to left", "bottom to top")


class ParallelWorkers(Workflow):
    """A lead plans, workers answer without seeing each other, and a summariser reads all of their turns and answers.

    The paper first fine-tunes on a teacher's episodes in these roles.
    """

    name = "para_thinker"
    paper = PAPER
    evidence = "abstract"

    workers: PositiveInt = 4
    """How many there are."""
    split: Literal["whole", "parts"] = "whole"
    """Each reads the `whole` task, an image in its own order. `parts` are its quarters, or slices of `column`."""
    column: str = "context"
    """The text that is sliced, in a task without an image."""
    reward: Literal["vote", "score"] = "vote"
    """A worker's: 1 if its answer is the most common one, or the verifier's score. With `parts` there is no vote."""

    def roles(self) -> Mapping[str, str]:
        return {
            "lead": "You lead workers who will each study the task. Say briefly what they should look for.",
            "worker": "You are one of several workers. Do your part, then give your answer.",
            "summariser": "Weigh the workers' reasoning, then give the final answer.",
        }

    def turns_needed(self) -> int:
        return self.workers + 2

    def gives(self) -> set[str]:
        return {WORKER_REWARD}

    def check(self, setup: Setup) -> None:
        super().check(setup)
        for task in setup.tasks:
            self._part(task, 0)

    async def play(self, team: Team) -> str | None:
        task, plan = team.live.tree.task, f"Lead: {(await team.ask('lead')).speech.strip()}"
        turns = [await team.ask("worker", plan, self._part(task, index)) for index in range(self.workers)]
        if self.reward == "score":
            for turn in turns:
                await team.score_answer(turn, WORKER_REWARD)
        elif self.split == "whole":
            _vote(turns, [(team.answer_in(turn) or "").casefold() for turn in turns])
        reports = (f"Worker {number}: {turn.text.strip()}" for number, turn in enumerate(turns, 1))
        return team.answer_in(await team.ask("summariser", plan, *reports))

    def _part(self, task: Task, index: int) -> str:
        if images_in(task.prompt):
            if self.split == "parts":
                return f"Study only the {_QUARTERS[index % 4]} quarter of the image."
            return f"Scan the image from {_ORDERS[index % 4]}."
        if self.split == "whole":
            return ""
        words = str(column(task, self.column)).split(" ")
        return " ".join(words[len(words) * index // self.workers : len(words) * (index + 1) // self.workers])


def _vote(turns: Sequence[Turn], answers: Sequence[str]) -> None:
    """On a tie, nobody wins."""
    counts = Counter(filter(None, answers))
    leaders = [answer for answer, count in counts.items() if count == max(counts.values())]
    for turn, answer in zip(turns, answers, strict=True):
        turn.signals[WORKER_REWARD] = float(leaders == [answer])


class WorkerCredit(Grpo):
    """GRPO's advantage for every role. A worker also gets its own reward, standardised over the group's workers."""

    name = "para_thinker"
    paper = PAPER
    evidence = "abstract"  # type: ignore[assignment]

    worker_weight: NonNegativeFloat = 0.5
    """The weight of a worker's own term."""

    def needs(self) -> set[str]:
        return {WORKER_REWARD}

    def assign(self, groups: Sequence[Group], context: Context) -> None:
        super().assign(groups, context)
        for episodes in (group.counted for group in groups):
            rewards = [turn.signals.get(WORKER_REWARD) for episode in episodes for turn in episode.turns]
            scores = iter(standardize([reward for reward in rewards if reward is not None]))
            for episode in episodes:
                own = [next(scores) if WORKER_REWARD in turn.signals else 0.0 for turn in episode.turns]
                episode.advantages = episode.advantages + self.worker_weight * episode.per_token(own)
