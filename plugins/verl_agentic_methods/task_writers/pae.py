import asyncio
from collections.abc import Iterator, Sequence

from pydantic import PositiveInt

from verl_agentic import Context, InfrastructureError, InputError, Setup, State, Task, Verifier, run_sync
from verl_agentic_methods._shared.parameters import ChatModel
from verl_agentic_methods._shared.teacher import ask
from verl_agentic_methods.task_writers._writer import FORMAT, TaskWriter
from verl_agentic_methods.verifiers.judge import Judge

REQUEST = """{situation}

Write {count} tasks that a user might give an agent here. Vary their wording and difficulty. Each should take about 3 \
to 7 steps, need nothing personal, and be possible to judge from how it ends. {format}"""
JUDGE_PROMPT = (
    "Task: {question}\nThe agent's last observations: {observations}\nIts answer: {answer}\n\n"
    "Do the observations show that the task was done, and that any answer is right?"
)


class Pae(TaskWriter):
    """Before training, a proposer writes tasks from the tools and a first observation. A judge scores their episodes.

    The recipe needs no training file. The tasks that are kept are in the run folder's `made_tasks/pae.jsonl`. The judge
    sees the task, the answer and the last three observations, where the paper has screenshots. Tasks from files keep
    the recipe's verifiers: validate on those, as the judge's score alone shows nothing.
    """

    name = "pae"
    paper = "arXiv 2412.13194"
    evidence = "code"

    proposer: ChatModel
    """The model that writes the tasks."""
    judge: ChatModel
    """The model that says whether one was done."""
    example: str = ""
    """A task to show the proposer. By default, the first training task."""
    requests: PositiveInt = 4
    """How many times the proposer is asked, at temperature 1."""
    tasks_per_request: PositiveInt = 25
    """How many tasks it is asked for each time. Lines that don't parse are dropped."""
    judge_prompt: str = JUDGE_PROMPT
    """The `prompt` of the reward `judge`."""
    file_tasks: bool = True
    """Whether the training files' tasks are trained too."""

    def check(self, setup: Setup) -> None:
        self._judge()

    def before_training(self, state: State, context: Context) -> None:
        request = REQUEST.format(
            situation=self._situation(context, self.example), count=self.tasks_per_request, format=FORMAT
        )
        try:
            replies = run_sync(self._propose(request, context.rng(self.name).getrandbits(30)))
        except InfrastructureError as error:
            raise InputError(f"the {self} has no tasks, as {error}") from None
        if not self._add("\n".join(replies), context):
            raise InputError(f"the {self} got no usable task from its proposer, which began: {replies[0][:200]!r}")

    def pick(self, tasks: Iterator[Task], context: Context) -> Iterator[Task]:
        return tasks if self.file_tasks else (task for task in tasks if "made_by" in task.extra)

    def verifiers_for(self, task: Task) -> Sequence[Verifier]:
        return [self._judge()] if self._made(task) else []

    async def _propose(self, request: str, seed: int) -> list[str]:
        asking = (ask(self.proposer, request, self.max_tokens, 1.0, seed + index) for index in range(self.requests))
        return await asyncio.gather(*asking)

    def _judge(self) -> Judge:
        return Judge(model=self.judge, prompt=self.judge_prompt)
