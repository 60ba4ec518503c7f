"""Diagnoses. The right match of three names three candidates, and a lookup tells whether one fits."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

from benchmarks.arena.family import ASSISTANT, Family, Option, Seen

DISEASES = [f"[disease{number}]" for number in range(12)]
SIGNS = [f"[sign{number}]" for number in range(3)]
TOPICS = [f"[topic{number}]" for number in range(4)]
FITS, UNLIKE = "[fits]", "[unlike]"


class Facts(NamedTuple):
    topic: str = ""
    candidates: tuple[str, ...] = ()
    """Those of the last match that no lookup has ruled out. The first is the one that is being looked up."""
    is_sure: bool = False
    opened: str = ""
    """The last opening tag."""


@dataclass(frozen=True, kw_only=True)
class Clinic(Family):
    def words(self) -> Sequence[str]:
        tags = (f"<{slash}{tag}>" for tag in ("match", "lookup", "answer") for slash in ("", "/"))
        return [*tags, *DISEASES, *SIGNS, *TOPICS, FITS, UNLIKE]

    def keys(self) -> dict[str, Any]:
        return {"tools": [{"name": "charts"}], "tool_manager": {"name": "tags"}}

    def task(self, rng: Random) -> tuple[str, str, dict[str, Any]]:
        topic, diseases = rng.randrange(len(TOPICS)), rng.sample(DISEASES, 9)
        found = {sign: diseases[3 * index : 3 * index + 3] for index, sign in enumerate(SIGNS)}
        return TOPICS[topic], rng.choice(found[SIGNS[topic % len(SIGNS)]]), {"found": found}

    def retrieve(self, tool: str, text: str, answer: str, found: dict[str, list[str]]) -> str:
        if tool == "lookup":
            return FITS if text == answer else UNLIKE
        return "\n".join(json.dumps({"diseases": [disease]}) for disease in found[text])

    def no_facts(self) -> Facts:
        return Facts()

    def read(self, seen: Seen, word: str) -> Facts:
        facts: Facts = seen.facts
        if word in TOPICS:
            return facts._replace(topic=word)
        if word in ("<match>", "<lookup>", "<answer>"):
            return facts._replace(opened=word)
        if seen.speaker != ASSISTANT or facts.is_sure:
            return facts
        if word in SIGNS:
            return facts._replace(candidates=())
        if word in DISEASES and seen.last not in ("<lookup>", "<answer>"):
            return facts._replace(candidates=(*facts.candidates, word))
        return (
            facts._replace(candidates=facts.candidates[1:]) if word == UNLIKE else facts._replace(is_sure=word == FITS)
        )

    def options(self, seen: Seen) -> Sequence[Option]:
        facts: Facts = seen.facts
        match seen.last:
            case "":
                stage = (len(facts.candidates), facts.is_sure)
                tags = ["<match>", "<answer>", *["<lookup>"] * bool(facts.candidates)]
                return [Option(tag, 3.0 * (facts.is_sure and tag == "<answer>"), (tag, (tag, stage))) for tag in tags]
            case "<match>":
                return [Option(sign, 0.0, (sign, (facts.topic, sign))) for sign in SIGNS]
            case "<lookup>":
                return [Option(facts.candidates[0])]
            case "<answer>":
                likely = facts.candidates[:1] if facts.is_sure else facts.candidates
                return [Option(disease, 6.0 * (disease in likely)) for disease in DISEASES]
        return [Option(facts.opened.replace("<", "</"))]
