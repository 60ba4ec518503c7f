"""Learning when to plan: the model decides whether a turn has a plan, and its latest one stays in view."""

import random
import re
from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, PositiveInt

from verl_agentic import Agent, Context, Group, LiveEpisode, Shaper, Turn, add_to_message
from verl_agentic_methods._shared.tasks import column

PAPER = "arXiv 2509.03581"
PLAN_TOKENS, PLANNED = "plan_tokens", "planned"
"""A turn's signals: the tokens in its plan, and 1 if that plan was kept."""
_PLAN = re.compile(r"<plan>(.*?)</plan>", re.DOTALL)


class Every(BaseModel):
    """A plan in the first turn and in every `every`-th after it. From a range, each episode draws its own."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    every: PositiveInt | tuple[PositiveInt, PositiveInt]


class DynamicPlanner(Agent):
    """Shows the model the task, its latest `<plan>` and its last actions with their results. Each turn is a row.

    A task's column `plan` is the first plan. The fixed modes are the paper's baselines: they force the tag where a plan
    is due, and drop any other plan unread. `{every: K}` has the instruction of `dynamic`, so it makes the data that
    the paper primes on: `eval --endpoint` a teacher with `agentic.agent.mode={every: [2, 12]}` and `--out`, and name
    that file in a supervised phase's `demonstrations`.
    """

    name = "dynamic_plan"
    paper = PAPER
    evidence = "abstract"

    mode: Literal["dynamic", "never"] | Every = "dynamic"
    """Who decides when to plan: the model, nobody, or a schedule such as `{every: 4}`."""
    history: PositiveInt = 16
    """How many of the last actions are shown, without their plans."""
    instruction: str = (
        "If your plan no longer helps, begin your turn with a new one in <plan></plan>. It stays in view until you "
        "write another. Then act."
    )
    """Added to the system message, but not under `never`."""

    def gives(self) -> set[str]:
        return {PLAN_TOKENS}

    async def step(self, live: LiveEpisode) -> None:
        instruction = "" if self.mode == "never" else self.instruction
        context = add_to_message(await live.opening(), "system", instruction)
        is_due = self._is_due(live)
        turn = await live.generate(add_to_message(context, "user", self._view(live)), says="<plan>" if is_due else "")
        plans = _PLAN.findall(turn.speech)
        turn.signals[PLAN_TOKENS] = sum(len(live.tree.encode(plan)) for plan in plans)
        turn.signals[PLANNED] = float(bool(plans) and (is_due or self.mode == "dynamic"))
        manager, action = live.tree.tool_manager, _action(turn)
        if not live.done and not await live.call_tools(manager.parse(action, live.specs)):
            live.end(answer=manager.answer(action))

    def _is_due(self, live: LiveEpisode) -> bool:
        if not isinstance(self.mode, Every):
            return False
        bounds = self.mode.every if isinstance(self.mode.every, tuple) else [self.mode.every]
        drawn = random.Random(f"{live.tree.seed} {live.episode.id}").randint(min(bounds), max(bounds))
        return len(live.episode.turns) % live.episode.labels.setdefault("plans_every", drawn) == 0

    def _view(self, live: LiveEpisode) -> str:
        turns = live.episode.turns
        plans = [column(live.tree.task, "plan", "")]
        plans += [plan for turn in turns if turn.signals.get(PLANNED) for plan in _PLAN.findall(turn.speech)]
        lines = [f"Your plan: {str(plans[-1]).strip()}"] if plans[-1] else []
        for turn in turns[-self.history :]:
            reply = turn.reply if isinstance(turn.reply, str) else "\n".join(e["content"] for e in turn.reply or [])
            lines += [f"Action: {_action(turn)}", f"Result: {reply}"]
        return "\n".join(lines)


def _action(turn: Turn) -> str:
    return _PLAN.sub("", turn.speech).strip()


class PlanCost(Shaper):
    """Takes a cost off the reward for each token in a plan, and logs the share of turns that plan."""

    name = "dynamic_plan"
    paper = PAPER
    evidence = "abstract"

    plan_cost: NonNegativeFloat = 0.001
    """The cost of a token."""

    def needs(self) -> set[str]:
        return {PLAN_TOKENS}

    def shape(self, groups: Sequence[Group], context: Context) -> None:
        episodes = [episode for group in groups for episode in group.counted]
        for episode in episodes:
            episode.reward -= self.plan_cost * sum(turn.signals.get(PLAN_TOKENS, 0) for turn in episode.turns)
        if planned := [turn.signals.get(PLANNED, 0) for episode in episodes for turn in episode.turns]:
            context.metrics["dynamic_plan/planning_share"] = fmean(planned)
