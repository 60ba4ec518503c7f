from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import PositiveFloat

from verl_agentic import Context, Group, Shaper, State

UNSCALED = "unscaled_reward"


class PpoMax(Shaper):
    """Divides rewards by the standard deviation of all of the run's so far, which steadies a critic's targets.

    It does almost nothing under GRPO, which standardises each group anyway. verl's KL penalty is added afterwards, and
    is not scaled. Until two rewards have differed, they are divided by their own size.
    """

    name = "ppo_max"
    paper = "arXiv 2307.04964"
    evidence = "code"

    center: bool = False
    """Whether to subtract the running mean first."""
    clip: PositiveFloat | None = None
    """A bound on the size of an episode's scaled reward. The authors' is 10, where they use one."""

    def shape(self, groups: Sequence[Group], context: Context) -> None:
        episodes = [episode for group in groups for episode in group.counted]
        for episode in episodes:
            episode.labels[UNSCALED] = episode.total_reward
        moments = _with_groups(context.state(self), () if context.validating else groups)
        mean, deviation = moments["mean"], moments["variance"] ** 0.5
        scale = deviation if deviation > 1e-6 * abs(mean) else abs(mean) or 1.0
        for episode in episodes:
            episode.reward = (episode.reward - self.center * mean) / scale
            for turn in episode.turns:
                turn.reward /= scale
            if self.clip:
                episode.reward += min(max(episode.total_reward, -self.clip), self.clip) - episode.total_reward

    def after_step(self, state: State, groups: Sequence[Group], context: Context) -> None:
        state |= _with_groups(state, groups)


def _with_groups(state: Mapping[str, Any], groups: Sequence[Group]) -> dict[str, float]:
    """The count, mean and variance of the earlier rewards and these groups' together."""
    count, mean, variance = (state.get(name, 0.0) for name in ("count", "mean", "variance"))
    rewards = np.array([each.labels[UNSCALED] for group in groups for each in group.counted if UNSCALED in each.labels])
    if total := count + rewards.size:
        pooled = (count * mean + rewards.sum()) / total
        squares = count * (variance + (mean - pooled) ** 2) + ((rewards - pooled) ** 2).sum()
        mean, variance = float(pooled), float(squares / total)
    return {"count": total, "mean": mean, "variance": variance}
