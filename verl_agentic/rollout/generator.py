"""What the rollout loop asks of an inference server: tokens in, tokens out."""

import random
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np

from verl_agentic.episode import Message
from verl_agentic.vision.tokens import Images

POLICY = "policy"
"""The name of the recipe's own model, and the role of a turn that has no other."""


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float = 1.0
    """0 is greedy, with log-probabilities at temperature 1."""
    top_p: float = 1.0
    top_k: int = -1
    seed: int = 0
    """With the prompt and the weights it fixes the sample, whatever else is in the batch."""
    stop: tuple[str, ...] = ()
    """Sampling ends with the token that completes one of these; that token is kept whole."""
    end_ids: tuple[int, ...] = ()
    """Sampling ends with one of these tokens, which is kept."""
    banned_ids: tuple[int, ...] = ()
    entropy_top_k: int = 0
    """Above 0, asks for `Sample.entropies`."""
    images: Images | None = None
    """Those that the prompt's tokens stand for."""
    routed: int = 0
    """How many of the prompt's first tokens `Sample.experts` leaves out."""


@dataclass
class Sample:
    ids: list[int]
    logprobs: list[float]
    finish: Literal["end", "stop", "length", "aborted", "spent"]
    """After `aborted` the caller asks again for the rest, which newer weights will sample.

    `spent` is `length` by a server's count in tokens of its own, which may be fewer of ours, or none.
    """
    entropies: list[float] = field(default_factory=list)
    version: int = 0
    experts: np.ndarray | None = None
    """With router replay, by token, layer and choice: from `Sampling.routed` to the token before the last."""


class Generator(Protocol):
    """`route` is the same for all requests of a tree, or of one of its roots, so that they share a replica's cache."""

    async def generate(self, prompt: Sequence[int], sampling: Sampling, route: str) -> Sample: ...

    async def score(self, prompt: Sequence[int], continuation: Sequence[int], route: str) -> list[float]:
        """The log-probability of each token of `continuation` at temperature 1, teacher-forced."""
        ...


class ChatModel(Protocol):
    """A model that is asked in messages, so its tokenizer may be any: a `SideModel`."""

    async def chat(self, messages: Sequence[Message], *, max_tokens: int, temperature: float, seed: int) -> str: ...


@dataclass(frozen=True)
class Generators:
    """The generators of a run with several models. As a `Generator` itself, it is the policy's."""

    policy: Generator
    by_role: Mapping[str, Generator]
    """Any other role is the policy's."""
    frozen: Mapping[str, ChatModel] = field(default_factory=dict)
    """By role, the models that are asked in messages. Their turns are never trained."""
    untrained: Set[str] = frozenset()
    """The roles whose turns are sampled, and then kept as forced."""

    async def generate(self, prompt: Sequence[int], sampling: Sampling, route: str) -> Sample:
        return await self.policy.generate(prompt, sampling, route)

    async def score(self, prompt: Sequence[int], continuation: Sequence[int], route: str) -> list[float]:
        return await self.policy.score(prompt, continuation, route)


@dataclass(frozen=True)
class EitherGenerator:
    """Gives each tree one of two generators: the first to this share of them."""

    first: Generator
    second: Generator
    share: float

    async def generate(self, prompt: Sequence[int], sampling: Sampling, route: str) -> Sample:
        return await self._of(route).generate(prompt, sampling, route)

    async def score(self, prompt: Sequence[int], continuation: Sequence[int], route: str) -> list[float]:
        return await self._of(route).score(prompt, continuation, route)

    def _of(self, route: str) -> Generator:
        tree = route.partition("/")[0]
        return self.first if random.Random(tree).random() < self.share else self.second


def generator_for(role: str, generator: Generator) -> Generator:
    return generator.by_role.get(role, generator.policy) if isinstance(generator, Generators) else generator


def is_untrained(role: str, generator: Generator) -> bool:
    return isinstance(generator, Generators) and role in generator.untrained


def frozen_model(role: str, generator: Generator) -> ChatModel | None:
    return generator.frozen.get(role) if isinstance(generator, Generators) else None
