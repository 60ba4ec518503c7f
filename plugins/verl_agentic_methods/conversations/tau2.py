from functools import cache, partial
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import DirectoryPath, PositiveFloat

from verl_agentic import (
    Call,
    Environment,
    Episode,
    InputError,
    Setup,
    SideModel,
    StopReason,
    Task,
    Verifier,
    call_in_thread,
)
from verl_agentic_methods._shared.judging import QUOTING_NOTE, ask_within_context, quoted
from verl_agentic_methods._shared.own_tools import find_wrapped, refuse_other_tools, required_builder
from verl_agentic_methods._shared.tasks import column
from verl_agentic_methods.conversations._checkout import CheckoutDomain
from verl_agentic_methods.conversations._domain import Case, Domain
from verl_agentic_methods.conversations._folder import FolderDomain
from verl_agentic_methods.conversations._speaker import Speaker
from verl_agentic_methods.conversations._support import SupportDialogue

PAPER = "arXiv 2506.07982"
_MAX_CHARS = 60_000


class Tau2(Speaker):
    """τ²-bench: the model follows a written policy, changes a database through tools, and talks to a customer.

    A row names one of the domain's tasks in the column `task`. The domain gives the system message and the tools, and
    the task's scenario is the user's hidden brief. In `telecom` the user has tools too, whose calls the policy never
    sees; a script uses one by returning a `Call`. Score it with the reward `tau2`.

    `domain_path` is a checkout of github.com/sierra-research/tau2-bench, which needs the extra `tau2`. Only its
    domains are imported, and none goes online. Or it is a folder of your own with policy.md, db.json, tasks.json in
    that format, and tools.py, whose typed functions take `db` first. Those named `assert_...` serve `env_assertions`.

    Unlike the benchmark, a user model writes its calls as text, the policy's instructions are in other words, and
    `calculate` refuses powers. `banking_knowledge`, and tasks that start with a history, are refused.
    """

    name = "tau2"
    paper = PAPER
    evidence: ClassVar[Literal["code", "paper", "abstract"] | None] = "code"
    brings_tools: ClassVar[bool] = True

    domain_path: DirectoryPath
    """A checkout of τ²-bench, or the folder of your own domain."""
    domain: str | None = None
    """In a checkout: `airline`, `retail`, `telecom` or `mock`."""
    solo_mode: bool = False
    """There is no user. The model gets the task's ticket and the user's tools, and ends with a plain message."""

    def check(self, setup: Setup) -> None:
        super().check(setup)
        refuse_other_tools(setup)
        self.load()
        for task in setup.tasks:
            if not self.case(task).ticket and self.solo_mode:
                raise ValueError(f"task {task.id} has no ticket, which `solo_mode` needs")

    def has_own_script(self) -> bool:
        return self.solo_mode

    def load(self) -> Domain:
        return _load(self.domain_path, self.domain, self.solo_mode)

    def case(self, task: Task) -> Case:
        if self.domain and (named := column(task, "domain", self.domain)) != self.domain:
            raise ValueError(f"task {task.id} is of the domain {named}. Give each domain one of agentic.environments")
        return self.load().case(str(column(task, "task")))

    def build(self, tools: Environment, task: Task, seed: int) -> Environment:
        return SupportDialogue(tools, self, task, seed, self.load(), self.case(task), self.solo_mode)


@cache
def _load(path: Path, name: str | None, solo: bool) -> Domain:
    if (path / "src" / "tau2").is_dir():
        return CheckoutDomain(path, name, solo)
    if name or not (path / "tools.py").is_file():
        what = "has no src/tau2, so `domain` names nothing" if name else "has neither src/tau2 nor tools.py"
        raise ValueError(f"`domain_path` must be a checkout of τ²-bench or a domain's folder, and {path} {what}")
    return FolderDomain(path)


class Tau2Reward(Verifier):
    """1 if the conversation came to its end and passes every check in the task's `reward_basis`, else 0.

    The checks are the database against that of the reference actions, the environment's assertions, the actions
    themselves, the facts told to the user, and the assertions that a judge reads. Stricter than the benchmark's, an
    action must have all of its arguments, and a fact must be in a message that reached the user.
    """

    name = "tau2"
    paper = PAPER
    evidence = "code"

    judge: SideModel | None = None
    """Grades `nl_assertions`, which some of retail's tasks count. If it fails, the episode is left out."""
    timeout: PositiveFloat = 600.0
    """Seconds after which it counts as failed, and the episode is left out."""

    def timeout_is_failure(self) -> bool:
        return True

    def check(self, setup: Setup) -> None:
        builder = required_builder(setup, Tau2)
        try:
            judged = [task.id for task in setup.tasks if _judged(builder.case(task))]
        except (ValueError, InputError):  # The environment reports it.
            return
        if judged and not self.judge:
            raise ValueError(f"{len(judged)} tasks, such as {judged[0]}, have assertions that need a `judge`")

    async def verify(self, episode: Episode, task: Task, environment: Environment) -> float:  # type: ignore[override]
        dialogue = find_wrapped(environment, SupportDialogue)
        case = dialogue.case_to_score(episode)
        if episode.stop is not StopReason.ANSWER or not case or not await call_in_thread(_passes, dialogue, case):
            return 0.0
        for assertion in _judged(case):
            if not await ask_within_context(partial(self._judge, dialogue, assertion), _MAX_CHARS):
                return 0.0
        return 1.0

    async def _judge(self, dialogue: SupportDialogue, assertion: str, max_chars: int) -> bool:
        assert self.judge
        lines = [
            f"Tool {event.call.name}: {event.text}" if event.call else f"{event.author.capitalize()}: {event.text}"
            for event in dialogue.events
        ]
        transcript = quoted("\n".join("\n  ".join(line.splitlines()) for line in lines), max_chars)
        request = f"{QUOTING_NOTE}\n\n{transcript}\n\nIs this true of the conversation? {assertion}\nReply Yes or No."
        yes, no = await self.judge.choose([{"role": "user", "content": request}], ["Yes", "No"])
        return yes > no


def _judged(case: Case) -> list[str]:
    criteria = case.evaluation_criteria
    return criteria.nl_assertions if "NL_ASSERTION" in criteria.reward_basis else []


def _passes(dialogue: SupportDialogue, case: Case) -> bool:
    """The checks that need no judge."""
    criteria, acts = case.evaluation_criteria, dialogue.acts()
    actions, outcome = criteria.actions or [], partial(dialogue.domain.outcome, case)
    reference = [(action.requestor, Call(action.name, action.arguments)) for action in actions]
    said = [event.text.lower() for event in dialogue.events if event.author == "assistant" and not event.call]
    said += [text.replace(",", "") for text in said]  # So that $1,200 tells 1200.
    checks = {
        "DB": lambda: outcome(acts).fingerprint == outcome(reference).fingerprint,
        "ENV_ASSERTION": lambda: outcome(acts).assertions_hold,
        "ACTION": lambda: all(any(action.matches(call) for _, call in acts) for action in actions),
        "COMMUNICATE": lambda: all(any(fact.lower() in text for text in said) for fact in criteria.communicate_info),
    }
    return all(check() for name, check in checks.items() if name in criteria.checks)
