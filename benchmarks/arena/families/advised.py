"""Rooms that a scripted actor walks through, while the policy gives it tips."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from benchmarks.arena.families.rooms import ERROR_RATE, Rooms
from benchmarks.arena.family import ASSISTANT, END, Option, Script, Seen
from verl_agentic import Episode, Task

ADVISER, PLANNER = "[adviser]", "[planner]"
OBEDIENCE = 0.9


class Facts(NamedTuple):
    role: str = ADVISER
    untipped: tuple[int, ...] = ()
    """The signs that it has yet to write a tip for: the last that it saw, or as a planner all of them."""


@dataclass(frozen=True, kw_only=True)
class Advised(Rooms):
    def words(self) -> Sequence[str]:
        return [*super().words(), ADVISER, PLANNER]

    def solved(self, episode: Episode, task: Task) -> bool:
        return super().solved(episode, task) if episode.labels.get("role") == "actor" else episode.accuracy == 1

    # The policy.

    def no_facts(self) -> Facts:  # type: ignore[override]
        return Facts()

    def read(self, seen: Seen, word: str) -> Facts:  # type: ignore[override]
        facts: Facts = seen.facts
        match re.findall(r"[a-z]+|\d+", word):
            case ["planner"]:
                return facts._replace(role=word)
            case ["sign", sign]:
                earlier = facts.untipped if facts.role == PLANNER else ()
                return facts._replace(untipped=tuple(sorted({*earlier, int(sign)})))
            case ["tip", *_] if seen.speaker == ASSISTANT:
                return facts._replace(untipped=facts.untipped[1:])
        return facts

    def options(self, seen: Seen) -> Sequence[Option]:
        tips = [
            Option(f"[tip{sign}:{door}]", 0.0, (("door", door), ("like", sign // 2, door), (sign, door)))
            for sign in seen.facts.untipped[:1]
            for door in range(self.doors)
        ]
        return tips or [Option(END)]

    # Side models.

    def scripts(self) -> Mapping[str, Script]:
        return {"actor": self._act, "critic": self._decisive}

    def _act(self, request: str, rng: Random) -> str:
        """It mostly follows the latest tip for its sign. Without one, it knows only the even signs."""
        sign = int(re.findall(r"\[sign(\d+)", request)[-1])
        if (tips := re.findall(rf"\[tip{sign}:(\d+)", request)) and rng.random() < OBEDIENCE:
            return f"<go>[door{tips[-1]}]</go>"
        return f"<go>[door{rng.randrange(self.doors) if sign % 2 else self.door(sign)}]</go>"

    def _decisive(self, request: str, rng: Random) -> str:
        """The steps whose tip was right, with mistakes either way."""
        tips = re.findall(r"(\d+)\. Strategy: \[tip(\d+):(\d+)", request)
        return str(
            [int(n) for n, sign, door in tips if (self.door(int(sign)) == int(door)) != (rng.random() < ERROR_RATE)]
        )
