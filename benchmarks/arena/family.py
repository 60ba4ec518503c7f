"""What a family of tasks defines: its tasks, its words, and how the policy reads and writes them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, NamedTuple

from verl_agentic import Episode, Message, Task

SYSTEM, USER, ASSISTANT, END = "<|system|>", "<|user|>", "<|assistant|>", "<|im_end|>"

Script = Callable[[str, Random], str]
"""A side model's reply to a request."""


class Seen(NamedTuple):
    """All that the policy has taken from its context."""

    speaker: str
    last: str
    """The last word of the current message, or "" at the start of a turn."""
    facts: Any
    """The family's own named tuple."""


class Option(NamedTuple):
    """A word that the policy may write next. Its logit is `prior` plus the learnt weight of each feature."""

    word: str
    prior: float = 0.0
    features: tuple[Hashable, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Family(ABC):
    about: str
    """The difficulty that it poses, as the manual words it."""
    budget: int
    """The tokens that a run may sample."""
    steps: int
    """About how many steps GRPO takes for them. Schedules count on this."""
    max_turns: int
    tasks_per_step: int = 4
    training_tasks: int = 256
    test_tasks: int = 64
    lag: int = 0
    """How many steps old the generator's weights are."""
    glitches: float = 0.0
    """The share of choices at which the generator's logits are off, by noise with a deviation of 2."""
    overrides: Sequence[str] = field(default=(), hash=False)
    """Recipe keys that hold for both sides, whatever their method files say."""

    @abstractmethod
    def words(self) -> Sequence[str]:
        """The texts that are one token each. The policy skips all other text."""

    @abstractmethod
    def keys(self) -> dict[str, Any]:
        """Its part of the recipe's `agentic` section."""

    @abstractmethod
    def task(self, rng: Random) -> tuple[str, str | None, dict[str, Any]]:
        """A question, its answer and further columns."""

    @abstractmethod
    def no_facts(self) -> Hashable: ...

    @abstractmethod
    def read(self, seen: Seen, word: str) -> Hashable:
        """The facts after one more word."""

    @abstractmethod
    def options(self, seen: Seen) -> Sequence[Option]: ...

    def value_features(self, seen: Seen) -> tuple[Hashable, ...]:
        """What a linear critic sees."""
        return ("any", seen)

    def solved(self, episode: Episode, task: Task) -> bool:
        """The truth, whatever the recipe rewards."""
        return episode.answer == task.answer

    def conversation(self, task: Task) -> list[Message]:
        """An expert's whole episode on the task, for a supervised phase, if the family has one."""
        return []

    def scripts(self) -> Mapping[str, Script]:
        """The side models that a claim may name, as `scripted/NAME`."""
        return {}

    def favourite(self, seen: Seen, teacher: str) -> str | None:
        """The word that a scripted teacher would write next, if it has a view. `teacher` fixes its mistakes."""
        return None

    def topics(self, text: str) -> Sequence[float]:
        """A scripted embedder's vector for the text."""
        return [1.0]
