from __future__ import annotations

import asyncio
from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from verl_agentic import Context, Group, LiveEpisode, Need, Setup, State
from verl_agentic_methods._shared.episode_loss import EpisodeLoss, Episodes
from verl_agentic_methods._shared.once import once_per_tree
from verl_agentic_methods._shared.parameters import ChatModel
from verl_agentic_methods.advice._adviser import Adviser

if TYPE_CHECKING:
    from torch import Tensor

PAPER = "arXiv 2503.02682"
UNPLANNED, SIDE = "unplanned_accuracy", "pair_side"


class MetaPlan(Adviser):
    """The policy writes one plan, and a frozen executor plays several episodes with it. The plan gets their mean.

    `actor_rollout_ref.rollout.n` is the number of plans. Run i of every plan has the same seeds. Validation plays one
    run, and one more without a plan, whose mean is `eval/meta_plan/unplanned_accuracy` and whose cost is not counted.
    The paper first fine-tunes the planner on a strong model's plans, which a supervised phase can do.
    """

    name = "meta_plan"
    paper = PAPER
    evidence = "code"
    role = "planner"

    executor: ChatModel
    """The model that plays the task."""
    instruction: str = "An agent will do the user's task. Write it a short, general plan. Don't guess at details."
    """Added to the policy's system message, before the list of tools."""
    runs: PositiveInt = 4
    """The executor's episodes for each plan."""
    actor_temperature: NonNegativeFloat = 0.7
    """The executor's, in training. In validation it is greedy."""
    unplanned_run: bool = True
    """Whether validation also plays each task without a plan."""

    async def step(self, live: LiveEpisode) -> None:
        plan, context = await self._advise(live), live.tree.context
        runs = range(1 if context.validating else self.runs)
        actors = [self._actor(live, self.executor, advice=plan and f"Plan:\n{plan}", run=run) for run in runs]
        live.take_outcome(await asyncio.gather(*(actor.finish() for actor in actors)))
        if self.unplanned_run and context.validating and not context.probing:
            live.episode.labels[UNPLANNED] = await once_per_tree(live.tree, self.name, lambda: self._unplanned(live))
        live.end()

    def after_validation(self, state: State, groups: Sequence[Group], context: Context) -> None:
        if scores := [each.labels[UNPLANNED] for group in groups for each in group.counted if UNPLANNED in each.labels]:
            context.metrics[f"{self.name}/{UNPLANNED}"] = fmean(scores)

    async def _unplanned(self, live: LiveEpisode) -> float:
        episode = await self._actor(live, self.executor).finish()
        episode.labels["unplanned"] = episode.labels.pop("caller")  # A caller would be charged for it.
        return episode.accuracy


class MetaPlanDpo(EpisodeLoss):
    """DPO on one pair a task: its episodes of the highest and the lowest reward. A group that ties has none.

    Pairs come from each step's episodes, not from a set that was collected once.
    """

    name = "meta_plan"
    paper = PAPER
    evidence = "code"
    against = Need.REFERENCE

    beta: PositiveFloat = 0.1
    """Scales the gap between the pair's log-ratios to the reference policy."""

    def check(self, setup: Setup) -> None:
        setup.require_groups()

    def annotate(self, groups: Sequence[Group], context: Context) -> None:
        for group in groups:
            for episode in group.episodes:
                episode.arrays[SIDE] = 0.0
            usable = [episode for episode in group.counted if episode.trained and episode.action_tokens]
            usable.sort(key=lambda episode: (episode.total_reward, episode.id))
            if usable and usable[0].total_reward < usable[-1].total_reward:
                usable[0].arrays[SIDE], usable[-1].arrays[SIDE] = -1.0, 1.0

    def objective(self, episodes: Episodes) -> Tensor:
        from torch.nn.functional import logsigmoid

        sides, groups, ratios = episodes[SIDE], episodes["group"], episodes.log_ratios
        gaps = [(sides * ratios)[groups == group].sum() for group in groups[sides > 0].unique()]
        return sum((-logsigmoid(self.beta * gap) for gap in gaps), ratios.sum() * 0) / max(len(gaps), 1)
