from collections.abc import Sequence
from functools import partial
from statistics import fmean

from pydantic import Field, PositiveFloat

from verl_agentic import (
    Advantage,
    Agent,
    Call,
    Context,
    Episode,
    Group,
    LiveEpisode,
    Message,
    Result,
    Setup,
    ToolSpec,
    add_to_message,
)
from verl_agentic_methods._shared.calls import text_of, text_spec
from verl_agentic_methods._shared.checks import refuse_environments
from verl_agentic_methods._shared.costs import CostShaper, min_std
from verl_agentic_methods._shared.episodes import HAS_OUTCOME
from verl_agentic_methods._shared.statistics import standardize_like_verl
from verl_agentic_methods._shared.tasks import last_user_message

PAPER = "arXiv 2510.04678"
VALID_CALLS = "valid_tool_calls"


class PlannerAndWorkers(Agent):
    """A planner, whose one tool is a worker: the same policy in a context of its own, with the recipe's tools.

    The worker's answer, or else its last words, is the planner's observation, and a turn's workers run at once. A
    worker is an episode of the group, with an id such as `3/0` and the labels `role` and `caller`. It has its own
    limits on turns and tokens, is trained, and stays out of group statistics and metrics. If it is left out after a
    failure, so is its planner. Each worker starts with fresh tools, so environments are refused.
    """

    name = "matpo"
    paper = PAPER
    evidence = "code"

    planner_prompt: str | list[Message] = "You are a planner. Hand subtasks to a worker, then answer from its reports."
    """Added to the planner's system message, or messages to follow it, such as worked examples."""
    worker_prompt: str | list[Message] = "You are a worker. Do the subtask with your tools, then report the result."
    """The worker's system message, or all its messages before the subtask."""
    recap: bool = True
    """Whether the worker is shown the task's question after its subtask."""
    tool_name: str = Field("worker", pattern=r"^[\w-]+$")
    """The name of the tool by which the planner calls a worker."""

    def gives(self) -> set[str]:
        return {VALID_CALLS}

    def role_names(self) -> set[str]:
        return {"planner", "worker"}

    def check(self, setup: Setup) -> None:
        refuse_environments(setup, "each worker starts with fresh tools")

    async def step(self, live: LiveEpisode) -> None:
        if _is_worker(live.episode):
            turn, handler = await live.generate(role="worker"), None
        else:
            spec = text_spec(self.tool_name, "Has a worker do a subtask with tools, and returns its report.", "subtask")
            live.offer([spec])
            opening = None if live.episode.turns else _briefed(await live.opening(), self.planner_prompt)
            turn = await live.generate(opening, "planner")
            handler = partial(self._delegate, live, spec)
        if not live.done and not await live.call_tools(handler=handler):
            live.end()
        turn.signals[VALID_CALLS] = sum(result.status != "invalid" for result in turn.results)

    async def _delegate(self, planner: LiveEpisode, spec: ToolSpec, call: Call) -> Result:
        subtask = text_of(call, spec)
        if self.recap:
            subtask += f"\n\nIt is part of this task: {last_user_message(planner.tree.task.prompt)}"
        prompt = _briefed([{"role": "user", "content": subtask}], self.worker_prompt)
        worker = await planner.delegate("worker", prompt, {"planner": planner.episode.id})
        report = worker.turns[-1].speech.strip() if worker.answer is None else worker.answer
        return Result(report, reward=sum(turn.reward for turn in worker.turns))


def _briefed(messages: list[Message], brief: str | list[Message]) -> list[Message]:
    if isinstance(brief, str):
        return add_to_message(messages, "system", brief)
    after_system = 1 if messages[0]["role"] == "system" else 0
    return [*messages[:after_system], *brief, *messages[after_system:]]


def _is_worker(episode: Episode) -> bool:
    return episode.labels.get("role") == "worker"


def _teams(group: Group) -> dict[Episode, list[Episode]]:
    """Each planner's workers."""
    workers = [episode for episode in group.episodes if _is_worker(episode)]
    return {
        planner: [worker for worker in workers if worker.labels.get("planner") == planner.id]
        for planner in group.counted
        if not _is_worker(planner)
    }


class MatpoReward(CostShaper):
    """Mixes the verifiers' reward with the share of valid calls, half the planner's and half its workers'."""

    name = "matpo"
    paper = PAPER
    evidence = "code"

    accuracy_weight: float = 0.9
    """The weight of the verifiers' reward."""
    format_weight: float = 0.1
    """The weight of the share of valid calls."""
    gate_format: bool = False
    """Whether that share counts only in an episode with a correct answer."""

    def needs(self) -> set[str]:
        return {VALID_CALLS}

    def add_costs(self, groups: Sequence[Group], context: Context) -> None:
        for planner, workers in (team for group in groups for team in _teams(group).items()):
            valid = (_valid_share(planner) + fmean([_valid_share(worker) for worker in workers] or [0])) / 2
            counts = planner.accuracy == 1 or not self.gate_format
            planner.reward = self.accuracy_weight * planner.reward + self.format_weight * valid * counts
            for worker in workers:
                worker.reward, worker.labels[HAS_OUTCOME] = planner.reward, True


def _valid_share(episode: Episode) -> float:
    valid = sum(turn.signals.get(VALID_CALLS, 0) for turn in episode.turns)
    return valid / episode.tool_calls if episode.tool_calls else 1.0


class Matpo(Advantage):
    """GRPO among the planners. A worker gets its planner's advantage.

    The authors' code copies the planner's masked advantages position by position, which zeroes some of a worker's
    tokens. Here every token gets it. As in verl, a group of one planner keeps its reward as its advantage.
    """

    name = "matpo"
    paper = PAPER
    evidence = "code"

    eps: PositiveFloat = 1e-6
    """Added to the standard deviation."""
    norm_by_std: bool = True
    """Whether to divide by the sample standard deviation."""

    def check(self, setup: Setup) -> None:
        setup.require_groups()

    def assign(self, groups: Sequence[Group], context: Context) -> None:
        for teams in map(_teams, groups):
            rewards = [planner.total_reward for planner in teams]
            values = standardize_like_verl(rewards, scale=self.norm_by_std, eps=self.eps, floor=min_std(teams))
            for (planner, workers), value in zip(teams.items(), values, strict=True):
                for episode in (planner, *workers):
                    episode.advantages = value
