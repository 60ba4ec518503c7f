"""Chooses a varied subset of episodes, by the embeddings of their calls and of their other text."""

import json
from collections.abc import Sequence

import numpy as np

from verl_agentic.episode import Array, Episode
from verl_agentic.side_models.model import SideModel

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


async def most_diverse(episodes: Sequence[Episode], count: int, embedder: SideModel) -> list[int]:
    """The places of `count` episodes, in order."""
    if len(episodes) <= count:
        return list(range(len(episodes)))
    calls = [[call for turn in episode.turns for call in turn.calls] for episode in episodes]
    called = [json.dumps([[call.name, call.arguments] for call in own], default=str) for own in calls]
    written = ["\n".join(turn.text for turn in episode.turns) for episode in episodes]
    return sorted(farthest_first(np.hstack([await embedder.embed(called), await embedder.embed(written)]), count))


def farthest_first(vectors: Array, count: int) -> list[int]:
    """Starts from the row nearest the mean, and keeps adding the one farthest, by cosine, from all those chosen."""
    vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    chosen, nearest = [int((vectors @ vectors.mean(0)).argmax())], np.full(len(vectors), -np.inf)
    while len(chosen) < count:
        nearest = np.maximum(nearest, vectors @ vectors[chosen[-1]])
        nearest[chosen[-1]] = np.inf
        chosen.append(int(nearest.argmin()))
    return chosen
