from collections.abc import Hashable, Sequence

import numpy as np
from pydantic import NonNegativeFloat

from verl_agentic import Array, Episode, discount, standardize
from verl_agentic_methods._shared.episodes import turn_rewards
from verl_agentic_methods._shared.parameters import Rate
from verl_agentic_methods._shared.state_credit import Mode, StateCredit
from verl_agentic_methods._shared.turn_credit import on_every_turn
from verl_agentic_methods.skills._retriever import alike
from verl_agentic_methods.skills.slea_rl import SleaLibrary


class SleaCredit(StateCredit):
    """GiGPO's two levels of credit, with states that may be grouped by how alike their text is."""

    name = "slea_rl"
    paper = SleaLibrary.paper
    evidence = "code"

    step_advantage_w: NonNegativeFloat = 1.0
    """The weight of the step term."""
    mode: Mode = "mean_norm"
    """`mean_norm` subtracts the mean. `mean_std_norm` also divides by the sample standard deviation."""
    enable_similarity: bool = False
    """Whether a turn joins the first group whose first state is like its own, rather than equal."""
    similarity_thresh: Rate = 0.95
    """The least difflib ratio of states that are alike."""

    def credit(self, episodes: Sequence[Episode]) -> Array:
        rewards, scale = _rewards(episodes), self.mode == "mean_std_norm"
        totals = on_every_turn(episodes, [own.sum() for own in rewards])
        # As in the authors' code, a lone reward is compared with mean 0 and deviation 1.
        credit = standardize(totals, scale=scale, eps=self.eps) if len(totals) > 1 else totals / (1 + scale * self.eps)
        returns = np.concatenate([discount(own, self.gamma) for own in rewards])
        for turns in self._by_state(episodes):
            credit[turns] += self.step_advantage_w * standardize(returns[turns], scale=scale, eps=self.eps)
        return credit

    def _by_state(self, episodes: Sequence[Episode]) -> list[list[int]]:
        groups: dict[Hashable, list[int]] = {}
        keys = (self.state_key(episode, index) for episode in episodes for index in range(len(episode.turns)))
        for position, key in enumerate(keys):
            if self.enable_similarity:
                key = next((first for first in groups if self._alike(key, first)), key)
            groups.setdefault(key, []).append(position)
        return list(groups.values())

    def _alike(self, key: Hashable, first: Hashable) -> bool:
        text, other = (each[-1] if isinstance(each, tuple) else each for each in (key, first))
        return isinstance(text, str) and isinstance(other, str) and alike(text, other, self.similarity_thresh)


def _rewards(episodes: Sequence[Episode]) -> list[Array]:
    """By turn. If every outcome only repeats the sum of its turns' rewards, as in the authors' data, it counts once."""
    rewards = [turn_rewards(episode) for episode in episodes]
    if all(np.isclose(episode.reward, sum(turn.reward for turn in episode.turns)) for episode in episodes):
        for own, episode in zip(rewards, episodes, strict=True):
            own[-1:] -= episode.reward
    return rewards
