"""Rewards and credit, turn by turn. An array over several episodes has their turns one after another."""

from abc import abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat

from verl_agentic import Advantage, Array, Context, Episode, Group, Setup, Tree, Turn

Rate = Annotated[float, Field(ge=0, le=1)]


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


def turn_rewards(episode: Episode) -> Array:
    """Each turn's own reward and its tokens', with the outcome on the last."""
    rewards = np.array([turn.reward for turn in episode.turns], dtype=np.float64)
    if "token_rewards" in episode.arrays:
        owners = episode.per_token(range(len(rewards))).astype(int)
        rewards += np.bincount(owners, episode.array("token_rewards"), minlength=len(rewards))
    rewards[-1:] += episode.reward
    return rewards


def is_invalid(turn: Turn) -> bool:
    """Whether it wrote a call that could not run, or a signal named `invalid` says so."""
    return turn.signals.get("invalid") == 1 or any(result.status == "invalid" for result in turn.results)


def invalid_turns(episodes: Sequence[Episode]) -> Array:
    return np.array([is_invalid(turn) for episode in episodes for turn in episode.turns], dtype=np.float64)


def replace_rewards(episode: Episode, reward: float) -> None:
    """Makes `reward` the outcome, in place of the verifiers' and the turns' rewards."""
    episode.reward = reward
    for turn in episode.turns:
        turn.reward = 0.0


def tokens_overlapping(ids: Sequence[int], start: int, end: int, tree: Tree) -> slice:
    """The tokens that overlap these characters of their text."""
    cuts, text = range(len(ids) + 1), tree.decode(ids)[:end]
    first = bisect_right(cuts, start, key=lambda cut: len(tree.decode(ids[:cut]))) - 1
    # Counting characters would stop at the first byte of a last one that takes several tokens.
    return slice(first, bisect_left(cuts, True, key=lambda cut: tree.decode(ids[:cut]).startswith(text)))


def exact_mean(values: Array) -> float:
    """The mean, with no rounding error on ties."""
    return float(values.min() + (values - values.min()).mean())
