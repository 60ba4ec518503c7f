"""The `Guard` kind, which sees a call before it runs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from verl_agentic.episode import Call, Episode, Result, Task, Turn
from verl_agentic.plugin.base import Context, Plugin


@dataclass(frozen=True)
class Verdict:
    """A guard's decision."""

    action: Literal["allow", "refuse", "resample"]
    reason: str = ""
    """What the model is told of a refusal."""
    penalty: float | None = None
    """Its cost, in place of the guard's `penalty`."""
    signals: Mapping[str, float] = field(default_factory=dict)
    """They are added to the turn's."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Stored with the decision, and never shown to the model."""


@dataclass
class Attempt:
    """A call that the guards have seen."""

    turn: int
    """The index of its turn. A helper's call has that of the turn that delegated to it."""
    call: Call
    result: Result | None = None
    """None until it has one, like an earlier call of the turn under review."""
    refused_by: str | None = None
    """The name of the guard that refused it."""

    @property
    def ran(self) -> bool:
        """Whether it has reached its tool, or is about to."""
        return self.refused_by is None and (self.result is None or self.result.status != "invalid")


@dataclass(frozen=True)
class History:
    """All that a guard may decide by. One that keeps no state of its own follows any fork."""

    task: Task
    episode: Episode
    """The episode so far. Where a helper acts, it is the one that delegated."""
    turn: Turn
    """The turn that acts, which may be a helper's."""
    attempts: Sequence[Attempt]
    """Every earlier call: the model's own, its helpers' and those that its code made."""
    tools: Collection[str]
    """The names of the recipe's tools, and of those that this turn was offered."""
    context: Context


class Guard(Plugin):
    """Allows a call, refuses it with a reason, or has its turn sampled again.

    If it refuses one call of a turn, none runs. An exception refuses too, or fails the episode if it is the
    infrastructure's.
    """

    kind: ClassVar[str] = "guard"

    penalty: NonNegativeFloat = 0.1
    """Taken from the turn's reward for each refusal, or the guard would hide the mistake from training."""
    resample: bool = False
    """Whether what it would refuse is first sampled again, without feedback."""
    tries: PositiveInt = 4
    """The most samples of a turn. If it objects to the last too, that is refused."""
    timeout: PositiveFloat = 600.0
    """Seconds for a decision, after which the episode is left out."""

    @classmethod
    def _class_mistake(cls) -> str | None:
        if cls.review is Guard.review and cls.review_turn is Guard.review_turn:
            return "must define `review` or `review_turn`"
        return None

    async def review(self, call: Call, history: History) -> Verdict:
        """Decides on one call. Its arguments are as the model wrote them."""
        return Verdict("allow")

    async def review_turn(self, turn: Turn, history: History) -> Verdict:
        """Decides on a whole turn, with the calls that are about to run, which may be none."""
        return Verdict("allow")

    async def fallback(self, history: History) -> str | None:
        """The text of an untrained turn that takes the place of one whose tries are spent."""
        return None

    async def remark(self, history: History) -> str:
        """Text that the model is shown after a turn's results."""
        return ""
