"""UnityMAS-O's reward for each call of a role, and our advantage. The roles are in `unitymas_o_workflows.py`."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from verl_agentic import Advantage, Context, Episode, Group, Setup, Shaper, Turn, standardize
from verl_agentic_methods.roles.unitymas_o_workflows import FORMAT, PAPER, PASS_RATE, SCORE, STOPS, UnityWorkflow
from verl_agentic_methods.roles.workflow import CRASHED, ROUND, UNREWARDED

Allocator = Literal["code", "search", "final"]


class _RoleCall(NamedTuple):
    turn: Turn
    round: float


def _traces(group: Group) -> list[tuple[float, list[_RoleCall]]]:
    """The outcome and the calls of each run of the workflow.

    In training a run is one episode. In the authors' data, and so in vector files, each call is an episode with the
    label `round`, and the whole group is one run.
    """
    whole = [episode for episode in group.counted if ROUND not in episode.labels]
    pieces = [episode for episode in group.counted if ROUND in episode.labels]
    traces = [(e.reward, [_RoleCall(turn, turn.signals.get(ROUND, 0)) for turn in e.turns]) for e in whole]
    if pieces:
        traces.append((pieces[-1].reward, [_RoleCall(turn, e.labels[ROUND]) for e in pieces for turn in e.turns]))
    return traces


def _gains(calls: Sequence[_RoleCall], role: str, signal: str) -> dict[float, float]:
    """By round, how much the role's score rose since the round before, from 0 at the start."""
    scores = {number: turn.signals[signal] for turn, number in calls if turn.role == role and signal in turn.signals}
    levels = [0.0, *(min(max(scores[number], 0), 1) for number in sorted(scores))]
    return dict(zip(sorted(scores), (after - before for before, after in pairwise(levels)), strict=True))


def _code_rewards(calls: Sequence[_RoleCall]) -> list[float | None]:
    gains = _gains(calls, "coder", PASS_RATE)
    return [gains.get(number + 1, 0.0) if turn.role == "reflection" else gains.get(number) for turn, number in calls]


def _search_rewards(calls: Sequence[_RoleCall]) -> list[float | None]:
    gains = _gains(calls, "answer", SCORE)
    plan = next((turn for turn, _ in calls if turn.role == "plan"), None)
    if plan and gains:  # The first round improves on the plan's answer, and not on 0.
        gains[min(gains)] -= plan.signals.get(SCORE, 0)

    def reward(turn: Turn, number: float) -> float | None:
        if turn.role in ("plan", "answer"):
            return turn.signals.get(SCORE)
        return 0.0 if turn.signals.get(STOPS) else gains.get(number)

    return [reward(*call) for call in calls]


def _lower_crashed(groups: Sequence[Group]) -> None:
    """Where a wrong answer gets -1, the 0 of a verifier's exception would pay for crashing it."""
    turns = [turn for group in groups for episode in group.counted for turn in episode.turns if SCORE in turn.signals]
    worst = min((turn.signals[SCORE] for turn in turns), default=0)
    for turn in (turn for turn in turns if CRASHED in turn.signals):
        turn.signals[SCORE] = worst


class CallRewards(Shaper):
    """Replaces the verifiers' reward by one for each call: its part in the result, less a cost if it is malformed.

    Under `final`, each call gets the outcome. Under `code`, planner and coder get the round's gain in pass rate, and
    the reflection the next round's. Under `search`, the plan and the answers get their own score, and the others the
    round's gain, or 0 for STOP. A call is malformed if it is cut off, is empty or lacks the answer that its role should
    give.
    """

    name = "unitymas_o"
    paper = PAPER
    evidence = "code"

    allocator: Allocator = "final"
    """`code` and `search` pay for a round's gain, and `final` pays every call the outcome."""
    format_weight: float | dict[str, float] = 1.0
    """What a malformed call costs: one number, or one for each role, where a role that is left out pays 1."""

    def needs(self) -> set[str]:
        return {FORMAT}

    def check(self, setup: Setup) -> None:
        for agent in (plugin for plugin in setup.plugins if isinstance(plugin, UnityWorkflow)):
            if self.allocator not in (agent.workflow, "final"):
                raise ValueError(f"the allocator '{self.allocator}' cannot reward the workflow '{agent.workflow}'")
            if isinstance(self.format_weight, dict) and (unknown := sorted(self.format_weight.keys() - agent.roles())):
                raise ValueError(f"`format_weight` names '{unknown[0]}', but the roles are: {', '.join(agent.roles())}")

    def shape(self, groups: Sequence[Group], context: Context) -> None:
        _lower_crashed(groups)
        for group in groups:
            for outcome, calls in _traces(group):
                for (turn, _), reward in zip(calls, self._task_rewards(outcome, calls), strict=True):
                    if reward is None:
                        turn.reward, turn.signals[UNREWARDED] = 0.0, 1.0
                    else:
                        turn.reward = reward + self._format_weight(turn) * turn.signals.get(FORMAT, 0)
            for episode in group.counted:
                episode.reward = 0.0

    def _task_rewards(self, outcome: float, calls: Sequence[_RoleCall]) -> Sequence[float | None]:
        if self.allocator == "final":
            return [outcome] * len(calls)
        return _code_rewards(calls) if self.allocator == "code" else _search_rewards(calls)

    def _format_weight(self, turn: Turn) -> float:
        return self.format_weight.get(turn.role, 1.0) if isinstance(self.format_weight, dict) else self.format_weight


class SameRoleAndRound(Advantage):
    """Each call's own reward, relative to the task's other calls with the same role and round.

    It is ours, and stands in for the authors' critic. A call without such a peer gets 0.
    """

    name = "unitymas_o"

    def check(self, setup: Setup) -> None:
        setup.require_groups()

    def assign(self, groups: Sequence[Group], context: Context) -> None:
        for group in groups:
            peers: dict[tuple[str, float], dict[tuple[Episode, int], float]] = defaultdict(dict)
            for episode in group.counted:
                # What is not a turn's own, such as another shaper's reward or verl's KL penalty, goes to every call.
                shared = episode.total_reward - sum(turn.reward for turn in episode.turns)
                for index, turn in enumerate(episode.turns):
                    if UNREWARDED not in turn.signals:
                        peers[turn.role, turn.signals.get(ROUND, 0)][episode, index] = turn.reward + shared
            values: dict[tuple[Episode, int], float] = {}
            for rewards in peers.values():
                # Gains are differences of scores, so equal ones may differ in their last bits.
                values |= zip(rewards, standardize([round(reward, 12) for reward in rewards.values()]), strict=True)
            for episode in group.counted:
                episode.advantages = episode.per_token([values.get((episode, i), 0) for i in range(len(episode.turns))])
