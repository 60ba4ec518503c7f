"""Where episodes can be forked, and what forks share."""

from collections.abc import Iterable

import numpy as np
from pydantic import PositiveInt

from verl_agentic import Array, Episode, LiveEpisode, Need, Strategy


class ForksByEntropy(Strategy):
    """A strategy that reads the sampled tokens' entropies to choose where to fork."""

    top_k: PositiveInt = 10
    """Over how many of the likeliest tokens an entropy is summed."""

    def needs(self) -> set[str]:
        return {Need.FORKS}

    def entropy_top_k(self) -> int:
        return self.top_k


def without_failed(episodes: Iterable[LiveEpisode]) -> list[LiveEpisode]:
    """Leaves out those that the infrastructure failed, whose rewards mean nothing and which are never forked."""
    return [live for live in episodes if not live.failed]


def inherited_tokens(episode: Episode) -> int:
    return episode.parent.tokens if episode.parent else 0


def mask_prefix(fork: LiveEpisode) -> LiveEpisode:
    """Returns the fork, of which only its own tokens are now trained. Its parent trains the rest."""
    fork.episode.train_from = inherited_tokens(fork.episode)
    return fork


def token_entropies(episode: Episode) -> Array:
    return np.array([value for turn in episode.turns for value in turn.entropies])


def forks_by_parent(episodes: Iterable[Episode]) -> dict[str | None, list[Episode]]:
    """The episodes under their parent's id, and those that start from the prompt under None."""
    families: dict[str | None, list[Episode]] = {None: []}
    for episode in episodes:
        families.setdefault(episode.parent.id if episode.parent else None, []).append(episode)
    return families
