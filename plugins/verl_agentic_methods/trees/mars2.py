from __future__ import annotations

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from statistics import fmean
from typing import TYPE_CHECKING, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from verl_agentic import (
    Advantage,
    Agent,
    Context,
    Group,
    LiveEpisode,
    LossBatch,
    Need,
    Setup,
    Shaper,
    StopReason,
    Strategy,
    Tree,
)
from verl_agentic_methods._shared.costs import min_std
from verl_agentic_methods._shared.parameters import Rate
from verl_agentic_methods._shared.statistics import standard_scores
from verl_agentic_methods.basic._turn_clip import TurnClip
from verl_agentic_methods.trees._forks import forks_by_parent, mask_prefix

if TYPE_CHECKING:
    from torch import Tensor

PAPER = "arXiv 2604.14564"


@dataclass(eq=False)
class Solution:
    """A scored episode and its revisions. The root has no episode: its children answer the prompt."""

    live: LiveEpisode | None = None
    reward: float = 0.0
    children: list[Solution] = field(default_factory=list)

    def subtree(self) -> list[Solution]:
        return [self, *(node for child in self.children for node in child.subtree())]

    def descend(self, rng: random.Random) -> list[Solution]:
        """The path, by Thompson sampling, to the solution that gets a new child."""
        new_child = _sample_posterior(self.children, rng)
        draws = {child: _sample_posterior(child.subtree(), rng) for child in self.children}
        if not draws or new_child >= max(draws.values()):
            return [self]
        return [self, *max(draws, key=draws.__getitem__).descend(rng)]


def _sample_posterior(solutions: list[Solution], rng: random.Random) -> float:
    """A chance of success, drawn from the Beta posterior after these solutions' rewards."""
    wins = sum(min(max(solution.reward, 0), 1) for solution in solutions)
    return rng.betavariate(0.5 + wins, 0.5 + len(solutions) - wins)


@cache
def _warn_of_limits() -> None:
    logging.getLogger("verl_agentic").warning(
        "mars2 could not revise a solution that had no answer or no room left, and made a new one. "
        "If the trees have few revisions, raise agentic.max_turns and data.max_response_length."
    )


class Mars2(Strategy):
    """Adds solutions one at a time, each a new one or a revision of an earlier one after feedback.

    The paper's models share the tree, and each is trained on its own solutions: write `agents: [policy, second]`, and
    give `agentic.models` the second. A revision continues its parent, within the same limits on turns and tokens.
    Search at test time is left out. The details of the Thompson sampling are ours; it expects rewards from 0 to 1, and
    clips others. A verifier can replace `feedback` with its own, such as test output, in `episode.labels["feedback"]`.

    A solution that has no room left, or that did not end with an answer, gets a sibling instead of a revision, so raise
    the limits of a tight recipe such as `demo`. A shared prefix is trained once, in the parent. Nodes are generated one
    after another, so a step takes about `rollout.n` times as many rounds of generation. The authors' tree has 8 nodes.
    """

    name = "mars2"
    paper = PAPER
    evidence = "code"

    agents: tuple[str, ...] = ()
    """Roles for `agentic.models`. Thompson sampling picks one for each solution, by their rewards in this tree."""
    feedback: str = Field("That answer scored {reward}. Check it, and answer again.", min_length=1)
    """The message that asks for a revision. If a verifier sets an episode's label `feedback`, that is used instead."""
    max_depth: NonNegativeInt | None = None
    """The most revisions in a row. 0 never revises."""

    def needs(self) -> set[str]:
        return {Need.FORKS}

    def role_names(self) -> set[str]:
        return set(self.agents)

    def check(self, setup: Setup) -> None:
        for agent in (plugin for plugin in setup.plugins if isinstance(plugin, Agent) and self.agents):
            if agent.role_names():
                raise ValueError(f"the {agent} has roles of its own, so `agents` would be ignored")
        if setup.max_turns < 2 and self.max_depth != 0:
            raise ValueError("a revision is a further turn, so agentic.max_turns must be at least 2")

    async def grow(self, tree: Tree, size: int) -> list[LiveEpisode]:
        root, episodes = Solution(), []
        written: dict[str, list[Solution]] = {agent: [] for agent in self.agents}
        for _ in range(size):
            path = root.descend(tree.rng)
            if self.max_depth is not None:
                del path[self.max_depth + 1 :]
            # A solution that cannot be revised gets a sibling instead.
            while not (live := self._child(path[-1], tree)):
                path.pop()
                _warn_of_limits()
            if agent := max(written, key=lambda each: _sample_posterior(written[each], tree.rng), default=""):
                live.episode.labels["role"] = agent
            episodes += await tree.finish([live])
            if not live.failed:
                path[-1].children.append(solution := Solution(live, live.episode.total_reward))
                written.get(agent, []).append(solution)
        return episodes

    def _child(self, solution: Solution, tree: Tree) -> LiveEpisode | None:
        """A new episode for the root, and else a revision. It is None if the solution cannot be revised."""
        if solution.live is None:
            return tree.start()
        parent = solution.live.episode
        if parent.stop is not StopReason.ANSWER or not 0 < len(parent.turns) < tree.max_turns:
            return None
        revision = mask_prefix(solution.live.fork())
        default = self.feedback.replace("{reward}", f"{solution.reward:.2g}")
        revision.reply([{"role": "user", "content": str(revision.episode.labels.pop("feedback", default))}])
        return None if revision.done else revision


class Mars2Reward(Shaper):
    """Rewards a solution for beating its parent and its siblings."""

    name = "mars2"
    paper = PAPER
    evidence = "code"

    gamma: NonNegativeFloat = 0.5
    """The weight of the margin over the baseline."""
    lambda_mix: Rate = 0.5
    """The siblings' share of the baseline. The rest is the parent's."""
    parent_reward: Literal["shaped", "raw"] = "shaped"
    """Which reward of the parent: `shaped` is the authors' code, and `raw` their paper."""

    def shape(self, groups: Sequence[Group], context: Context) -> None:
        for group in groups:
            families = forks_by_parent(group.counted)
            raw = {episode.id: episode.total_reward for episode in group.counted}
            as_parent = dict(raw)
            for episode in group.counted:
                parent_id = episode.parent.id if episode.parent else None
                siblings = [raw[other.id] for other in families[parent_id] if other is not episode]
                parent = as_parent.get(parent_id) if parent_id else None
                if (baseline := self._baseline(parent, fmean(siblings) if siblings else None)) is not None:
                    episode.reward += self.gamma * (raw[episode.id] - baseline)
                if self.parent_reward == "shaped":
                    as_parent[episode.id] = episode.total_reward

    def _baseline(self, parent: float | None, siblings: float | None) -> float | None:
        if parent is None or siblings is None:
            return siblings if parent is None else parent
        return parent + self.lambda_mix * (siblings - parent)


class Mars2Advantage(Advantage):
    """A solution's shaped reward, relative to the tree's."""

    name = "mars2"
    paper = PAPER
    evidence = "code"

    def check(self, setup: Setup) -> None:
        setup.require_groups()

    def assign(self, groups: Sequence[Group], context: Context) -> None:
        for group in groups:
            # Shaping can leave equal rewards a rounding error apart, which so small an eps would magnify.
            rewards = [round(episode.total_reward, 12) for episode in group.counted]
            values = standard_scores(rewards, floor=min_std(group.counted), eps=1e-9)
            for episode, value in zip(group.counted, values, strict=True):
                episode.advantages = value


class Mars2Loss(TurnClip):
    """GSPO: the clipped loss with one importance ratio for all the trained tokens of a row.

    The clip range is our choice.
    """

    name = "mars2"
    paper = PAPER

    clip_low: NonNegativeFloat = 0.0003
    """The ratio is clipped at 1 - clip_low."""
    clip_high: NonNegativeFloat = 0.0004
    """The ratio is clipped at 1 + clip_high."""

    def shared_log_ratio(self, batch: LossBatch, log_ratio: Tensor) -> Tensor:
        return (batch.row_sum(log_ratio) / batch.mask.sum(-1).clamp(min=1))[:, None]
