from collections.abc import Sequence
from statistics import fmean

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from verl_agentic import Context, Episode, Group, LiveEpisode, Tree
from verl_agentic_methods._shared.costs import CostShaper
from verl_agentic_methods.tool_use._tool_free import TOOL_FREE, DualPath, is_tool_free
from verl_agentic_methods.verifiers.format import keeps_format

PAPER = "arXiv 2606.06476"


class AstraPaths(DualPath):
    """From its second phase on, adds episodes without tools, which show what the tools were worth.

    They come on top of `rollout.n`, and are neither counted nor trained. The paper's tool, a model that draws unseen
    views of a scene, is left out.
    """

    name = "astra"
    paper = PAPER
    evidence = "abstract"

    switch_step: NonNegativeInt | None = None
    """The last step of the first phase. By default, a third of the run."""
    tool_free: PositiveInt = 4
    """Episodes without tools for each task."""

    async def grow(self, tree: Tree, size: int) -> list[LiveEpisode]:
        switch = tree.context.total_steps // 3 if self.switch_step is None else self.switch_step
        probes = self.start_tool_free(tree, self.tool_free * (tree.context.step > switch))
        for live in probes:
            live.episode.counted = live.episode.trained = False
        return await self.grow_beside(probes, tree, size)


class AstraReward(CostShaper):
    """Pays first for using a tool at all, and in the second phase also for doing better with it than without.

    The constants are our choice.
    """

    name = "astra"
    paper = PAPER
    evidence = "abstract"

    format_weight: NonNegativeFloat = 0.1
    """For an episode that finished, with only valid calls."""
    use_bonus: NonNegativeFloat = 0.02
    """For each valid call, up to `cap`."""
    use_bonus_after: NonNegativeFloat | None = None
    """In its place in the second phase. With 0, a needless call earns nothing."""
    cap: PositiveInt = 1
    """How many calls earn the bonus."""
    gain: NonNegativeFloat = 0.3
    """Times how far the accuracy of an episode that called is above that without tools."""
    harm: NonNegativeFloat = 0.3
    """Times how far it is below."""

    def needs(self) -> set[str]:
        return {TOOL_FREE}

    def add_costs(self, groups: Sequence[Group], context: Context) -> None:
        for group in groups:
            unaided = [episode.accuracy for episode in group.episodes if is_tool_free(episode)]
            for episode in group.counted:
                episode.reward += self._extra(episode, fmean(unaided) if unaided else None)

    def _extra(self, episode: Episode, baseline: float | None) -> float:
        calls = sum(result.status != "invalid" for turn in episode.turns for result in turn.results)
        bonus = self.use_bonus if baseline is None or self.use_bonus_after is None else self.use_bonus_after
        lead = episode.accuracy - baseline if calls and baseline is not None else 0.0
        benefit = lead * (self.gain if lead > 0 else self.harm)
        return self.format_weight * keeps_format(episode) + bonus * min(calls, self.cap) + benefit
