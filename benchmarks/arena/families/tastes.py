"""A scripted user with hidden traits. Two of them settle which plan suits it, and there is time for two questions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

from benchmarks.arena.family import ASSISTANT, END, Family, Option, Script, Seen
from verl_agentic import Message, Task

TRAITS, TELLING, QUESTIONS = 6, (1, 4), 2
PLANS = [f"[plan{plan}]" for plan in range(2 ** len(TELLING))]
ERROR_RATE = 0.1
"""How often the scripted guesser names a type at random."""


class Facts(NamedTuple):
    asked: tuple[str, ...] = ()
    told: tuple[str, ...] = ()


def reply(task: Task, messages: Sequence[Message], rng: Random) -> str:
    """The user's script."""
    (trait,) = re.findall(r"\[ask(\d)\]", messages[-1]["content"])
    return f"[trait{trait}:{task.extra['traits'][int(trait)]}]"


@dataclass(frozen=True, kw_only=True)
class Tastes(Family):
    def words(self) -> Sequence[str]:
        told = (f"[trait{trait}:{value}]" for trait in range(TRAITS) for value in (0, 1))
        return ["<answer>", "</answer>", *PLANS, *(f"[ask{trait}]" for trait in range(TRAITS)), *told]

    def keys(self) -> dict[str, Any]:
        return {"tool_manager": {"name": "tags", "describe": False}, "environment": {"name": "user", "path": __file__}}

    def task(self, rng: Random) -> tuple[str, str, dict[str, Any]]:
        traits = [rng.randrange(2) for _ in range(TRAITS)]
        plan = PLANS[_plan(dict(enumerate(traits)))]
        return "Which plan?", plan, {"traits": traits, "types": PLANS, "user_type": plan}

    def no_facts(self) -> Facts:
        return Facts()

    def read(self, seen: Seen, word: str) -> Facts:
        facts: Facts = seen.facts
        if word.startswith("[ask") and seen.speaker == ASSISTANT:
            return facts._replace(asked=(*facts.asked, word))
        return facts._replace(told=(*facts.told, word)) if word.startswith("[trait") else facts

    def options(self, seen: Seen) -> Sequence[Option]:
        asked, told = seen.facts
        if seen.last == "<answer>":
            return [Option(plan, 0.0, tuple((fact, plan) for fact in dict.fromkeys(told))) for plan in PLANS]
        if seen.last:
            return [Option("</answer>" if seen.last in PLANS else END)]
        if len(asked) >= QUESTIONS:
            return [Option("<answer>")]
        questions = (f"[ask{trait}]" for trait in range(TRAITS))
        return [Option(word, 0.0, (word, (asked, word), *(("again",) * (word in asked)))) for word in questions]

    def scripts(self) -> Mapping[str, Script]:
        return {"guesser": _guess}


def _plan(traits: Mapping[int, int]) -> int:
    """A trait that is not known counts as 0."""
    return sum(traits.get(trait, 0) << place for place, trait in enumerate(TELLING))


def _guess(request: str, rng: Random) -> str:
    told = {int(trait): int(value) for trait, value in re.findall(r"\[trait(\d):(\d)\]", request)}
    return "ABCD"[rng.randrange(len(PLANS)) if rng.random() < ERROR_RATE else _plan(told)]
