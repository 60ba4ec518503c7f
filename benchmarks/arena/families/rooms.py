"""Rooms in a row. Each shows a sign, and the sign tells the right door by a rule that the policy must find."""

import json
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, Literal, NamedTuple

from benchmarks.arena.family import ASSISTANT, USER, Family, Option, Script, Seen
from verl_agentic import Episode, Message, Task, add_to_message

SIGNS = 8
KNOWN, HALL = SIGNS, SIGNS + 1
"""Two more signs: one whose door the policy knows from the start, and one where any door will do."""
OUT, LOST = "[out]", "[lost]"
HABIT, ADVICE = 5.0, 4.0
"""The prior logits of a door that the policy is sure of, and of one that its prompt advises."""
ERROR_RATE = 0.2
"""How often a scripted side model names a wrong door."""


class Facts(NamedTuple):
    sign: int = 0
    room: int = 0
    turn: int = 0
    plan: tuple[int, ...] = ()
    """The doors that a hint lists, from the next one on."""
    tips: frozenset[tuple[int, int]] = frozenset()
    """Advice from the prompt, as signs with their doors."""


@dataclass(frozen=True, kw_only=True)
class Rooms(Family):
    layouts: tuple[str, ...]
    """A task is one of these at random. A room is `?` for a sign to learn, `k` for the known one, or `-` for a hall."""
    mistake: Literal["back", "end", "silent"]
    """What a wrong door does: it leads a room back, ends the episode, or shows only after the last room."""
    doors: int = 3
    shuffled: int = 0
    """How many of the first rooms come in a random order."""

    def words(self) -> Sequence[str]:
        signs, doors = range(HALL + 1), range(self.doors)
        return [
            *("<go>", "</go>", OUT, LOST),
            *(f"[room{room}]" for room in range(max(map(len, self.layouts)))),
            *(f"[sign{sign}]" for sign in signs),
            *(f"[door{door}]" for door in doors),
            *(f"[tip{sign}:{door}]" for sign in signs for door in doors),
        ]

    def keys(self) -> dict[str, Any]:
        manager = {"name": "tags", "describe": False, "answer_tag": None}
        return {"tools": [{"name": "go"}], "tool_manager": manager, "environment": {"name": "rooms"}}

    def task(self, rng: Random) -> tuple[str, None, dict[str, Any]]:
        layout, unused = list(rng.choice(self.layouts)), rng.sample(range(SIGNS), SIGNS)
        layout[: self.shuffled] = rng.sample(layout[: self.shuffled], self.shuffled)
        signs = [unused.pop() if room == "?" else KNOWN if room == "k" else HALL for room in layout]
        actions = [{"name": "go", "arguments": {"door": f"[door{self.door(sign)}]"}} for sign in signs]
        waypoints = [*(f"[room{room}]" for room in range(1, len(signs))), OUT]
        columns: dict[str, Any] = {"signs": signs, "reference_actions": actions, "waypoints": waypoints}
        columns["document"] = "".join(f"[tip{sign}:{self.door(sign)}]" for sign in range(SIGNS))
        views = [*(f"[room{room}][sign{sign}]" for room, sign in enumerate(signs)), OUT]
        columns["demonstration"] = [
            message
            for sign, view in zip(signs, views[1:], strict=True)
            for message in (
                {"role": "assistant", "content": f"<go>[door{self.door(sign)}]</go>"},
                {"role": "tool", "content": view},
            )
        ]
        return "".join(f"[sign{sign}]" for sign in sorted(signs)), None, columns

    def conversation(self, task: Task) -> list[Message]:
        opening = add_to_message(task.prompt, "user", f"[room0][sign{task.extra['signs'][0]}]")
        return [*opening, *task.extra["demonstration"]]

    def door(self, sign: int) -> int:
        return sign % self.doors

    def solved(self, episode: Episode, task: Task) -> bool:
        return any(result.text == OUT for result in episode.turns[-1].results)

    # The policy.

    def no_facts(self) -> Facts:
        return Facts()

    def read(self, seen: Seen, word: str) -> Facts:
        facts: Facts = seen.facts
        match re.findall(r"[a-z]+|\d+", word):
            case ["sign", sign]:
                return facts._replace(sign=int(sign))
            case ["room", room]:
                return facts._replace(room=int(room))
            case ["door", door] if seen.speaker == USER:
                return facts._replace(plan=(*facts.plan, int(door)))
            case ["tip", sign, door]:
                return facts._replace(tips=facts.tips | {(int(sign), int(door))})
        if word == "</go>" and seen.speaker == ASSISTANT:
            return facts._replace(plan=facts.plan[1:], turn=facts.turn + 1)
        return facts

    def options(self, seen: Seen) -> Sequence[Option]:
        if seen.last != "<go>":
            return [Option("</go>" if seen.last else "<go>")]
        sign, plan, tips = seen.facts.sign, seen.facts.plan, seen.facts.tips
        options = []
        for door in range(self.doors):
            habit, advised = sign >= KNOWN and door == self.door(sign), plan[:1] == (door,) or (sign, door) in tips
            # Signs come in pairs that look alike and have different doors, so a hasty lesson spoils another.
            features = (("door", door), ("like", sign // 2, door), (sign, door))
            options.append(Option(f"[door{door}]", HABIT * habit + ADVICE * advised, features))
        return options

    def value_features(self, seen: Seen) -> tuple[Hashable, ...]:
        facts = seen.facts
        return (("room", facts.room), ("turn", facts.turn), ("at", facts.sign, seen.last))

    # Side models.

    def scripts(self) -> Mapping[str, Script]:
        return {
            "planner": self._plan,
            "coach": self._tip,
            "editor": self._instruction,
            "abstractor": self._abstract,
            "marker": self._mark,
            "designer": self._harness,
            "rater": self._rating,
            "reflector": self._reflection,
        }

    def favourite(self, seen: Seen, teacher: str) -> str | None:
        sign = seen.facts.sign
        return f"[door{self._fallible(self.door(sign), Random(f'{teacher} {sign}'))}]" if seen.last == "<go>" else None

    def topics(self, text: str) -> Sequence[float]:
        signs = _numbers("sign|tip", text)
        return [*(float(sign in signs) for sign in range(SIGNS)), 1e-3]

    def _plan(self, request: str, rng: Random) -> str:
        """The doors of the reference solution, which ends the request."""
        doors = _numbers("door", request.rpartition("reference solution")[2])
        return "".join(f"[door{self._fallible(door, rng)}]" for door in doors)

    def _tip(self, request: str, rng: Random) -> str:
        """A tip for a sign at which an episode chose a door, and for which the request has none."""
        chosen_at = map(int, re.findall(r"\[sign(\d+)\][^\[]*<go>", request))
        if not (signs := [sign for sign in chosen_at if sign not in _numbers("tip", request)]):
            return ""
        sign = rng.choice(signs)
        return f"[tip{sign}:{self._fallible(self.door(sign), rng)}]"

    def _instruction(self, request: str, rng: Random) -> str:
        """The tips in the request, and one more."""
        return "".join(dict.fromkeys(re.findall(r"\[tip.*?\]", request))) + self._tip(request, rng)

    def _harness(self, request: str, rng: Random) -> str:
        return json.dumps({"system_prompt": self._instruction(request, rng)})

    def _abstract(self, request: str, rng: Random) -> str:
        """Tips for the doors that led on in an attempt. It knows no other door."""
        steps = re.findall(r"\[room(\d+)\]\[sign(\d+)\][^\[]*\[door(\d+)\][^\[]*(?=\[room(\d+)|\[out)", request)
        doors = {sign: int(door) for room, sign, door, after in steps if not after or int(after) > int(room)}
        return "".join(f"[tip{sign}:{self._fallible(door, rng)}]" for sign, door in doors.items())

    def _mark(self, request: str, rng: Random) -> str:
        """Whether each step took the right door, with mistakes either way."""
        steps = re.findall(r"\[sign(\d+)\][^\[]*<go>\[door(\d+)", request)
        marks = ((self.door(int(sign)) == int(door)) != (rng.random() < ERROR_RATE) for sign, door in steps)
        labels = ("right" if is_right else "failing" for is_right in marks)
        return "\n".join(f'{{"step": {step}, "label": "{label}"}}' for step, label in enumerate(labels, 1))

    def _rating(self, request: str, rng: Random) -> str:
        """Whether the last door in the request fits the last sign."""
        fits = _numbers("door", request)[-1] == self.door(_numbers("sign", request)[-1])
        return "Yes" if fits != (rng.random() < ERROR_RATE) else "No"

    def _reflection(self, request: str, rng: Random) -> str:
        """The first step with a wrong door, and a tip for its sign."""
        steps = re.findall(r"\[sign(\d+)\][^\[]*<go>\[door(\d+)", request.partition("other attempts")[0])
        for number, (sign, door) in enumerate(((int(sign), int(door)) for sign, door in steps), 1):
            if door != self.door(sign):
                return f"Step: {number}\nPriority: 0.5\nAdvice: [tip{sign}:{self._fallible(self.door(sign), rng)}]"
        return ""

    def _fallible(self, door: int, rng: Random) -> int:
        return (door + rng.randrange(1, self.doors)) % self.doors if rng.random() < ERROR_RATE else door


def _numbers(kind: str, text: str) -> list[int]:
    return [int(number) for number in re.findall(rf"\[(?:{kind})(\d+)", text)]
