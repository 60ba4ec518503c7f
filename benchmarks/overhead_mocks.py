"""The overhead benchmark's tool, verifier and generator: a search that never ends, and costs next to nothing."""

import asyncio
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from verl_agentic import Episode, Task, Tool, Verifier
from verl_agentic.rollout.chat import Chat
from verl_agentic.rollout.generator import Sample, Sampling

WORDS = "river capital country border harbour winter market bridge island valley castle forest".split()  # noqa: SIM905
ACTION_WORDS, PASSAGE_WORDS = 53, 56
"""With their tags, an action and an observation have about 64 tokens each."""
TREES_AT_ONCE = 8


class Archive(Tool):
    name = "archive"

    async def run(self, query: str) -> str:
        """Returns the best passage."""
        return " ".join(random.Random(query).choices(WORDS, k=PASSAGE_WORDS))


class Luck(Verifier):
    """Few groups tie, so nearly every row is trained."""

    name = "luck"

    async def verify(self, episode: Episode, task: Task) -> float:
        return float(len(episode.turns[-1].text) % 2)


@dataclass(frozen=True)
class Searcher:
    """Says one of its actions, each of which calls the archive.

    It serves a few of a worker's trees at a time. So they end one after another, as on GPUs, and not all at once.
    """

    actions: list[tuple[list[int], list[float]]]
    requests: int
    """How many a tree makes."""
    _slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(TREES_AT_ONCE))
    _admissions: dict[str, asyncio.Future[Any]] = field(default_factory=dict)
    _answered: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, chat: Chat, requests: int, actions: int = 1024) -> "Searcher":
        rng, numbers = random.Random(0), np.random.default_rng(0)
        texts = [" ".join(rng.choices(WORDS, k=ACTION_WORDS)) for _ in range(actions)]
        said = [chat.encode(f"{text}<archive>{' '.join(rng.choices(WORDS, k=3))}</archive>") for text in texts]
        return cls([(ids, (-numbers.random(len(ids), np.float32)).tolist()) for ids in said], requests)

    async def generate(self, prompt: Sequence[int], sampling: Sampling, route: str) -> Sample:
        if route not in self._admissions:
            self._admissions[route] = asyncio.ensure_future(self._slots.acquire())
        await self._admissions[route]
        self._answered[route] += 1
        if self._answered[route] == self.requests:
            self._slots.release()
        ids, logprobs = self.actions[sampling.seed % len(self.actions)]
        return Sample(list(ids), list(logprobs), "stop")

    async def score(self, prompt: Sequence[int], continuation: Sequence[int], route: str) -> list[float]:
        raise NotImplementedError
