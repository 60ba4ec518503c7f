from collections.abc import Sequence
from itertools import cycle, islice
from statistics import fmean

from verl_agentic import Advantage, Context, Group, LiveEpisode, Setup, State, Strategy, Tree, add_to_message


class Personas(Strategy):
    """Shows each episode of a group its own persona, so that they can specialise.

    Give `agentic.validation.strategy` the same ones.
    """

    name = "best_of_group"
    paper = "after Poppy"
    evidence = "abstract"

    personas: tuple[str, ...] = ()
    """Texts to put after the question, in turn. By default they are "You are solver 1." and so on."""

    async def grow(self, tree: Tree, size: int) -> list[LiveEpisode]:
        personas = self.personas or [f"You are solver {number + 1}." for number in range(size)]
        return await tree.finish(
            tree.start(prompt=add_to_message(tree.task.prompt, "user", persona), labels={"persona": persona})
            for persona in islice(cycle(personas), size)
        )


class BestOfGroup(Advantage):
    """Credits only a group's best episode, by its lead over the second best: for those who keep the best of k.

    With rewards of 0 or 1, only a lone success is credited. Validation logs the mean of each group's best accuracy.
    """

    name = "best_of_group"
    paper = "after Poppy"
    evidence = "abstract"

    def check(self, setup: Setup) -> None:
        setup.require_groups()

    def assign(self, groups: Sequence[Group], context: Context) -> None:
        for group in groups:
            ranked = sorted(group.counted, key=lambda episode: episode.total_reward)
            for episode in ranked:
                episode.advantages = 0.0
            if len(ranked) > 1:
                ranked[-1].advantages = ranked[-1].total_reward - ranked[-2].total_reward

    def after_validation(self, state: State, groups: Sequence[Group], context: Context) -> None:
        if best := [max(episode.accuracy for episode in group.counted) for group in groups if group.counted]:
            context.metrics["best_of_group/accuracy"] = fmean(best)
