from collections.abc import Callable, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any, ClassVar

from pydantic import Field, NonNegativeFloat

from verl_agentic import (
    Advantage,
    Context,
    Episode,
    Group,
    Guard,
    History,
    InputError,
    Setup,
    Turn,
    Verdict,
    call_in_thread,
)
from verl_agentic_methods._shared.loading import load_callable
from verl_agentic_methods.guards._rules import DECISIONS, REJECTED, holds

PAPER = "arXiv 2603.25111"
CONTRACT = "contract"


class Contract(Guard):
    """A turn that breaks your contract is sampled again, without feedback, and at last replaced by your fallback.

    `contract(history, turn)` returns whether the turn may stand, and `fallback(history)` a turn's text, which is never
    trained. A fallback that breaks the contract stops the run. `guards/resampled` and `guards/fallback` are the shares
    of turns that needed either. The paper's search for programs, and its proofs, are left out.
    """

    name = "severa"
    paper = PAPER
    evidence = "abstract"

    path: str = Field(examples=["contract.py"])
    """A Python file with the two functions."""
    contract: str = "contract"
    """The name of the first."""
    fallback_function: str = "fallback"
    """The name of the second."""
    penalty: NonNegativeFloat = 0.0
    """Taken from the turn's reward for each rejected sample. The advantage `severa` needs none."""

    def gives(self) -> set[str]:
        return {CONTRACT}

    def check(self, setup: Setup) -> None:
        _ = self._functions

    async def review_turn(self, turn: Turn, history: History) -> Verdict:
        kept = holds(await call_in_thread(self._functions[0], history, turn, interrupt=True), self.contract)
        return Verdict("allow") if kept else Verdict("resample", "it breaks the contract.")

    async def fallback(self, history: History) -> str:
        if not isinstance(text := await call_in_thread(self._functions[1], history, interrupt=True), str):
            raise InputError(f"`{self.fallback_function}` must return a turn's text, not {text!r:.80}")
        return text

    @cached_property
    def _functions(self) -> list[Callable[..., Any]]:
        return [load_callable(self.path, name) for name in (self.contract, self.fallback_function)]


class Conformance(Advantage):
    """Credits each sample for keeping the contract: 1 or 0, less the mean over its group's samples.

    A sample that stood adds this to its advantage. A rejected one has only this, whatever became of its episode.
    """

    name = "severa"
    paper = PAPER
    evidence = "abstract"
    transforms: ClassVar[bool] = True

    conformance_weight: NonNegativeFloat = 1.0
    """Its weight beside the estimator's advantage."""

    def needs(self) -> set[str]:
        return {CONTRACT}

    def assign(self, groups: Sequence[Group], context: Context) -> None:
        for group in groups:
            passes = {episode: _passes(episode) for episode in group.episodes}
            pairs = (pair for episode, own in passes.items() for pair in zip(episode.turns, own, strict=True))
            mean = fmean([passed for turn, passed in pairs if turn.action_tokens] or [0])
            for episode, own in passes.items():
                credit = episode.per_token([self.conformance_weight * (passed - mean) for passed in own])
                episode.advantages = credit if REJECTED in episode.labels else episode.advantages + credit


def _passes(episode: Episode) -> list[bool]:
    decisions = episode.labels.get(DECISIONS, ())
    refused = {each["turn"] for each in decisions if (each["guard"], each["verdict"]) == (Contract.name, "refuse")}
    return [REJECTED not in episode.labels and index not in refused for index in range(len(episode.turns))]
