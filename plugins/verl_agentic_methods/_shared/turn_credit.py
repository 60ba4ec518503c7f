"""Credit turn by turn. An array over the turns of several episodes has them one episode after another."""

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
        for group in groups:
            episodes = group.counted
            if any(episode.turns for episode in episodes):
                for episode, credit in zip(episodes, by_episode(episodes, self.credit(episodes)), strict=True):
                    episode.advantages = episode.per_token(credit)

    @abstractmethod
    def credit(self, episodes: Sequence[Episode]) -> Array:
        """The advantage of every turn of a group."""


def by_episode(episodes: Sequence[Episode], per_turn: Array) -> list[Array]:
    """Cuts an array over all their turns into one array for each episode."""
    return np.split(per_turn, np.cumsum([len(episode.turns) for episode in episodes])[:-1])


def on_every_turn(episodes: Sequence[Episode], per_episode: Sequence[float] | Array) -> Array:
    """Repeats each episode's value for each of its turns."""
    return np.repeat(np.asarray(per_episode, dtype=np.float64), [len(episode.turns) for episode in episodes])


def invalid_turns(episodes: Sequence[Episode]) -> Array:
    """1 for each turn that is invalid, and 0 for the others."""
    return np.array([is_invalid(turn) for episode in episodes for turn in episode.turns], dtype=np.float64)
