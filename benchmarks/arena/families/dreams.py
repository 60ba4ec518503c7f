"""Rooms with a scripted world model, and a policy that can choose to be shown its predictions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

from benchmarks.arena.families.rooms import LOST, OUT, Rooms
from benchmarks.arena.family import USER, Option, Script, Seen

CUE, FORESIGHT = "Depth=", "a simulation expects"
DEPTHS = ("0", "1", "2")


class Foresight(NamedTuple):
    rooms: Any
    """The facts of `Rooms`."""
    imagining: bool = False
    """Whether the current message is a prediction."""
    foreseen: str = ""


@dataclass(frozen=True, kw_only=True)
class Dreams(Rooms):
    def words(self) -> Sequence[str]:
        return [*super().words(), CUE, FORESIGHT, *DEPTHS]

    def no_facts(self) -> Any:
        return Foresight(super().no_facts())

    def read(self, seen: Seen, word: str) -> Any:
        facts: Foresight = seen.facts
        if word == FORESIGHT or (facts.imagining and seen.speaker == USER):
            return Foresight(facts.rooms, True, "bad" if word == LOST else facts.foreseen or "good")
        return Foresight(super().read(_in_rooms(seen), word), False, "" if word == "</go>" else facts.foreseen)

    def options(self, seen: Seen) -> Sequence[Option]:
        sign, foreseen = seen.facts.rooms.sign, seen.facts.foreseen
        if seen.last == CUE:
            return [Option(depth, 0, (("depth", depth), ("depth", sign, depth))) for depth in DEPTHS]
        options = super().options(_in_rooms(seen))
        if not foreseen or len(options) == 1:
            return options
        return [each._replace(features=((foreseen, sign, each.word), *each.features[1:])) for each in options]

    def value_features(self, seen: Seen) -> Any:
        return super().value_features(_in_rooms(seen))

    def scripts(self) -> Mapping[str, Script]:
        return {"world": self._world}

    def _world(self, request: str, rng: Random) -> str:
        """It predicts a step, says whether that ends the episode, or rates a predicted outcome."""
        if "expected to lead to" in request:
            return "No" if LOST in request.rpartition("expected to lead to")[2] else "Yes"
        if "task over now" in request:
            prediction = request.rpartition("Prediction:")[2]
            return "Failed" if LOST in prediction else "Succeeded" if OUT in prediction else "Continuing"
        past, _, call = request.partition("The task: ")[2].rpartition("The agent now calls")
        signs = re.findall(r"\[sign(\d+)]", past.partition("\n")[0])
        visited = re.findall(r"\[room\d+]\[sign(\d+)]", past)
        if f"[door{self._fallible(self.door(int(visited[-1])), rng)}]" not in call:
            return f"Prediction: {LOST}"
        ahead = [sign for sign in signs if sign not in visited]  # The task doesn't tell their order.
        return f"Prediction: [room{len(visited)}][sign{rng.choice(ahead)}]" if ahead else f"Prediction: {OUT}"


def _in_rooms(seen: Seen) -> Seen:
    return seen._replace(facts=seen.facts.rooms)
