import asyncio
from collections.abc import Sequence

from pydantic import Field, PositiveInt

from verl_agentic import Advantage, Context, Group, LiveEpisode, Setup, SideModel, Strategy, Tree
from verl_agentic_methods._shared.costs import relative_rewards
from verl_agentic_methods._shared.hints import HIDDEN_HINTS
from verl_agentic_methods.advice._planner import ROLE, Planner

PAPER = "arXiv 2511.05931"
ATTEMPT = "attempt"


class Sage(Strategy):
    """The policy tries the task, a plan is drawn from that attempt, and the policy tries again with only the plan.

    The planner sees neither the reward nor the answer, so it works where nothing can verify an attempt. In validation
    only the second attempt counts, and its cost includes the other two stages. In training, which the abstract doesn't
    describe, half the group are first attempts. Episodes have the label `attempt`, 1 or 2; a plan has an episode too.
    """

    name = "sage"
    paper = PAPER
    evidence = "abstract"

    planner: SideModel | None = None
    """The model that writes the plan. By default the policy does, and the plan is trained."""
    instruction: str = "From this attempt, write a short plan: the key steps, what they depend on, and the constraints."
    """Follows the attempt in the planner's prompt."""
    max_tokens: PositiveInt = 256
    """The most tokens in a plan."""
    max_chars: int = Field(4000, ge=32)
    """A longer attempt loses its middle, and so does one that the planner's context cannot hold."""
    hidden: bool = False
    """Whether second attempts are trained under the prompt without the plan."""

    def gives(self) -> set[str]:
        return {ATTEMPT, HIDDEN_HINTS} if self.hidden else {ATTEMPT}

    def role_names(self) -> set[str]:
        return set() if self.planner else {ROLE}

    async def grow(self, tree: Tree, size: int) -> list[LiveEpisode]:
        # Stage by stage, so that ids, and with them seeds, don't depend on which episode finishes first.
        count = size if tree.context.validating else max(size // 2, 1)
        firsts = _whole(await tree.finish(tree.start(labels={ATTEMPT: 1}) for _ in range(count)))
        plans = {first: self._planning(first, tree) for first in firsts}
        await asyncio.gather(*(plan.finish() for plan in plans.values()))
        seconds = {first: self._retry(plan, tree) for first, plan in plans.items() if not plan.failed}
        await tree.finish(seconds.values())
        grown = [] if tree.context.validating else firsts
        for first, second in seconds.items():
            if second.failed:
                continue
            plans[first].take_outcome([second.episode])
            stages = [first, plans[first]] if tree.context.validating else [plans[first]]
            for stage in stages:
                stage.episode.counted, stage.episode.labels["caller"] = False, second.episode.id
            grown = [*grown, *stages, second]
        return grown

    def _planning(self, first: LiveEpisode, tree: Tree) -> LiveEpisode:
        limits = {"max_tokens": self.max_tokens, "max_chars": self.max_chars}
        planner = Planner(attempt=first.episode, model=self.planner, instruction=self.instruction, **limits)
        return tree.played_by(planner).start(tools=False, labels={"role": ROLE, "drawn_from": first.episode.id})

    def _retry(self, plan: LiveEpisode, tree: Tree) -> LiveEpisode:
        text = plan.episode.labels.get("plan")
        return tree.hinted(f"Plan:\n{text}" if text else "", hidden=self.hidden).start(labels={ATTEMPT: 2})


def _whole(grown: Sequence[LiveEpisode]) -> list[LiveEpisode]:
    return [live for live in grown if not live.failed]


class SageCredit(Advantage):
    """GRPO among the first attempts, and apart from them among the second. A plan has its second attempt's."""

    name = "sage"
    paper = PAPER
    evidence = "abstract"

    norm_by_std: bool = True
    """Whether to divide by the sample standard deviation."""

    def needs(self) -> set[str]:
        return {ATTEMPT}

    def check(self, setup: Setup) -> None:
        if setup.group_size < 4 or setup.group_size % 2:
            raise ValueError("it compares within each half of a group, so rollout.n must be even and at least 4")

    def assign(self, groups: Sequence[Group], context: Context) -> None:
        for group in groups:
            credit: dict[str | None, float] = {}
            for is_second in (False, True):
                half = [episode for episode in group.counted if (episode.labels.get(ATTEMPT) == 2) == is_second]
                credit |= zip((each.id for each in half), relative_rewards(half, scale=self.norm_by_std), strict=True)
            for episode in group.episodes:
                is_plan = "drawn_from" in episode.labels
                episode.advantages = credit.get(episode.labels.get("caller") if is_plan else episode.id, 0.0)
