import asyncio
from collections.abc import Sequence
from statistics import fmean

from pydantic import Field, FilePath

from verl_agentic import Context, Group, LiveEpisode, Setup, State, Task, Tree
from verl_agentic_methods._shared.tasks import column
from verl_agentic_methods.basic._wrapper import Wrapper

SAW_DOCUMENT = "saw_document"


class PolicyRollout(Wrapper):
    """Moves a document of rules into the weights: part of each group samples with it, and all is trained without it.

    Unlike under a hidden hint, the old log-probabilities are also taken without it, so a token that only the rules make
    likely starts at a ratio of 1. That is biased, on purpose. Those episodes get no rollout correction, and validation
    sees no document. The paper's two supervised stages can be `agentic.phases`.
    """

    name = "policy_rollout"
    paper = "arXiv 2510.09474"
    evidence = "paper"

    document: FilePath | None = None
    """A UTF-8 file with the rules for all tasks. Without one, each task has its own in `column`."""
    column: str = "document"
    """The tasks' column with their rules."""
    guided_share: float = Field(0.5, gt=0, le=1)
    """The share of a group that samples with the document."""

    def check(self, setup: Setup) -> None:
        if not (guided := self._guided(setup.group_size)):
            raise ValueError(f"a share of {self.guided_share} is none of a group's {setup.group_size} episodes")
        for size in {guided, setup.group_size - guided} - {0}:
            self.check_inner(setup, size)
        if setup.tasks and not any(map(self._rules, setup.tasks)):
            raise ValueError(f"it has no rules to show. Name a `document`, or give tasks the column '{self.column}'")

    async def grow(self, tree: Tree, size: int) -> list[LiveEpisode]:
        if not (rules := self._rules(tree.task)):
            return await self.grow_inner(tree, size)
        guided = self._guided(size)
        parts = [(tree, size - guided), (tree.hinted(rules, labels={SAW_DOCUMENT: True}), guided)]
        grown = await asyncio.gather(*(self.grow_inner(own, count) for own, count in parts if count))
        for live in grown[-1]:
            _forget_hint(live)
        return [live for part in grown for live in part]

    def after_step(self, state: State, groups: Sequence[Group], context: Context) -> None:
        episodes = [episode for group in groups for episode in group.counted]
        for half, saw in {"with": True, "without": False}.items():
            if own := [each.accuracy for each in episodes if (SAW_DOCUMENT in each.labels) == saw]:
                context.metrics[f"policy_rollout/accuracy_{half}"] = fmean(own)

    def _guided(self, size: int) -> int:
        return round(self.guided_share * size)

    def _rules(self, task: Task) -> str:
        return (self.document.read_text("utf-8-sig") if self.document else str(column(task, self.column, ""))).strip()


def _forget_hint(live: LiveEpisode) -> None:
    """A replayed episode is trained as if the policy had sampled it after its prompt."""
    live.episode.replayed = True
    for turn in live.episode.turns:
        turn.prompt, turn.trained_prompt = turn.trained_prompt or turn.prompt, None
    for helper in live.helpers:
        _forget_hint(helper)
