"""Rewards and credit, turn by turn. An array over several episodes has their turns one after another."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from pydantic import PositiveFloat

from verl_agentic import Advantage, Array, Context, Episode, Group, Setup
from verl_agentic_methods._shared.episodes import is_invalid


class TurnCredit(Advantage):
    """An estimator that compares the turns of one group, and gives all tokens of a turn the same advantage."""

    eps: PositiveFloat = 1e-6
    """Added to a standard deviation before dividing by it."""

    def check(self, setup: Setup) -> None:
        setup.require_groups()

    def assign(self, groups: Sequence[Group], context: Context) -> None:
        for episodes in (group.counted for group in groups):
            if any(episode.turns for episode in episodes):
                for episode, credit in zip(episodes, by_episode(episodes, self.credit(episodes)), strict=True):
                    episode.advantages = episode.per_token(credit)

    @abstractmethod
    def credit(self, episodes: Sequence[Episode]) -> Array:
        """The advantage of every turn of a group."""


def by_episode(episodes: Sequence[Episode], per_turn: Array) -> list[Array]:
    return np.split(per_turn, np.cumsum([len(episode.turns) for episode in episodes])[:-1])


def on_every_turn(episodes: Sequence[Episode], per_episode: Sequence[float] | Array) -> Array:
    return np.repeat(np.asarray(per_episode, dtype=np.float64), [len(episode.turns) for episode in episodes])


def invalid_turns(episodes: Sequence[Episode]) -> Array:
    return np.array([is_invalid(turn) for episode in episodes for turn in episode.turns], dtype=np.float64)
