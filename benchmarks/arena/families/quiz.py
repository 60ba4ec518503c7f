"""Questions of a few kinds, each kind with one right answer, for teams whose roles answer, review and decide."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

from benchmarks.arena.family import ASSISTANT, END, USER, Family, Option, Script, Seen
from verl_agentic import Episode, Task

KINDS, CHOICES = 16, 6
ANSWERS = [f"[answer{choice}]" for choice in range(CHOICES)]
ROLES = ("[first]", "[second]", "[critic]", "[scorer]", "[router]")
VERDICTS = RIGHT, WRONG = "[scored1]", "[scored0]"
SCORES = {"<score>3</score>": RIGHT, "<score>1</score>": WRONG}
DECISIONS = ("EVAL 0", "EVAL 1", "EVAL 2", "CREATE", "DEFER")
HUNCH = 2.0
"""The prior logit of the right answer to the easier half of the kinds, and of a fitting verdict or score."""
ERROR_RATE = 0.1
"""How often a scripted side model guesses. The small one also guesses at the harder half of the kinds."""


class Facts(NamedTuple):
    kind: int = 0
    role: str = ""
    proposals: tuple[str, ...] = ()
    """The last three answers in the context."""
    verdict: str = ""
    """On the last of them."""


@dataclass(frozen=True, kw_only=True)
class Quiz(Family):
    drafts: bool = False
    """Whether the policy may have answers graded before it gives one."""
    ambiguous: bool = False
    """Whether a question's answer is one of two, at random."""

    def words(self) -> Sequence[str]:
        tags = ("<answer>", "</answer>", "<draft>", "</draft>", "small", "large")
        return [*tags, *ROLES, *VERDICTS, *SCORES, *DECISIONS, *ANSWERS, *(f"[kind{kind}]" for kind in range(KINDS))]

    def keys(self) -> dict[str, Any]:
        drafting = {"tools": [{"name": "draft"}], "environment": {"name": "drafts"}} if self.drafts else {}
        return {"tool_manager": {"name": "tags", "describe": False}, **drafting}

    def task(self, rng: Random) -> tuple[str, str, dict[str, Any]]:
        kind = rng.randrange(KINDS)
        return f"[kind{kind}]", _right(kind + (self.ambiguous and rng.randrange(2))), {}

    def solved(self, episode: Episode, task: Task) -> bool:
        """A team that answers in parts is right if every part is."""
        return set((episode.answer or "").split("\n")) == {task.answer}

    # The policy.

    def no_facts(self) -> Facts:
        return Facts()

    def read(self, seen: Seen, word: str) -> Facts:
        facts: Facts = seen.facts
        if word.startswith("[kind"):
            return facts._replace(kind=int(word[5:-1]))
        if word in ROLES or (word == "DEFER" and seen.speaker == USER):
            return facts._replace(role=word)
        if word in ANSWERS:
            return facts._replace(proposals=(*facts.proposals[-2:], word), verdict="")
        if word in VERDICTS:
            return facts._replace(verdict=word)
        if word in ("<answer>", "<draft>") and seen.speaker == ASSISTANT:
            return facts._replace(role=facts.role + word)
        return facts._replace(role=facts.role.partition("<")[0]) if word.startswith("</") else facts

    def options(self, seen: Seen) -> Sequence[Option]:
        facts = seen.facts
        role, _, tag = facts.role.partition("<")
        if tag:
            return [Option(f"</{tag}")] if seen.last in ANSWERS else _answers(facts, role)
        if seen.last:
            return [Option(END)]
        latest = facts.proposals[-1:]
        match role:
            case "[critic]":
                fitting = RIGHT if latest == (_right(facts.kind),) else WRONG
                return [
                    Option(word, HUNCH * (word == fitting), (word, (facts.kind, latest, word))) for word in VERDICTS
                ]
            case "[scorer]":
                return [
                    Option(word, HUNCH * (SCORES[word] == facts.verdict), ((facts.verdict, word),)) for word in SCORES
                ]
            case "[router]":
                return [Option("small"), Option("large", 0.0, ("large", (facts.kind, "large")))]
            case "DEFER":
                return [_decision(word, facts) for word in DECISIONS]
        drafting = [Option("<draft>", 0.5, ("draft", ("draft", facts.verdict)))] if self.drafts else []
        return [Option("<answer>"), *drafting]

    # Side models.

    def scripts(self) -> Mapping[str, Script]:
        return {
            "expert": _expert,
            "novice": _novice,
            "judge": _prefer,
            "proposer": _propose,
            "grader": _grade,
            "critic": lambda request, rng: WRONG,
        }


def _right(kind: int) -> str:
    return ANSWERS[kind % CHOICES]


def _answers(facts: Facts, role: str) -> Sequence[Option]:
    options = []
    for word in ANSWERS:
        prior, features = (
            HUNCH * (word == _right(facts.kind) and facts.kind < KINDS / 2),
            (word, (role, facts.kind, word)),
        )
        if facts.proposals[-1:] == (word,):  # It tends to repeat the last answer, unless that was called wrong.
            repeat = -HUNCH if facts.verdict == WRONG else HUNCH
            options.append(Option(word, prior + repeat, (*features, ("repeat", facts.verdict))))
        else:
            options.append(Option(word, prior, features))
    return options


def _decision(word: str, facts: Facts) -> Option:
    action, _, index = word.partition(" ")
    agreeing = facts.proposals.count(facts.proposals[int(index)]) if index else 0
    return Option(word, 0.0, ((action, agreeing), (action, "kind", facts.kind)))


def _kind(request: str) -> int:
    return int(re.findall(r"\[kind(\d+)\]", request)[0])


def _expert(request: str, rng: Random) -> str:
    return f"<answer>{rng.choice(ANSWERS) if rng.random() < ERROR_RATE else _right(_kind(request))}</answer>"


def _novice(request: str, rng: Random) -> str:
    return _expert(request, rng) if _kind(request) < KINDS / 2 else f"<answer>{rng.choice(ANSWERS)}</answer>"


def _prefer(request: str, rng: Random) -> str:
    first, second = (_right(_kind(request)) in attempt for attempt in request.split("Attempt B"))
    return rng.choice("AB") if first == second or rng.random() < ERROR_RATE else "A" if first else "B"


def _propose(request: str, rng: Random) -> str:
    return "\n".join(f'{{"task": "No. {rng.randrange(1000)}: [kind{rng.randrange(KINDS)}]"}}' for _ in range(25))


def _grade(request: str, rng: Random) -> str:
    return "Yes" if (_right(_kind(request)) in request) != (rng.random() < ERROR_RATE) else "No"
