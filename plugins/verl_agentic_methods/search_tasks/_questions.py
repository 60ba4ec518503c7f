"""Questions that follow paths through an invented world."""

from collections.abc import Iterator, Sequence
from random import Random
from typing import Any, NamedTuple

from verl_agentic_methods.search_tasks._world import NUMBERS, Entity

MAX_CALLS = 15
"""So that 16 turns can answer any question. A fact takes a search, and also the page if the abstract lacks it."""
_TRIES = 2000


class Path(NamedTuple):
    entities: list[Entity]
    phrases: list[str]
    answer: str
    calls: int

    @property
    def text(self) -> str:
        text = self.entities[0].name
        for phrase in self.phrases:
            text = phrase.format(text)
        return text


def make_questions(world: Sequence[Entity], count: int, rng: Random) -> Iterator[dict[str, Any]]:
    """Of each five, three are simple (1 to 6 hops), one is parallel and one is a combo (7 to 12)."""
    asked: set[str] = set()
    for index in range(count):
        kind = ("simple", "simple", "simple", "parallel", "combo")[index % 5]
        for attempt in range(_TRIES):
            if attempt % 200 == 0:  # A small world may have no more paths of that length.
                hops = rng.randint(*{"simple": (1, 6), "parallel": (3, 6), "combo": (7, 12)}[kind])
            row = _parallel(world, hops, rng) if kind == "parallel" else _chain(world, hops, rng)
            if row and row["question"] not in asked:
                break
        else:
            raise ValueError(f"the world has too few {kind} questions. Give it more people")
        asked.add(row["question"])
        yield {**row, "kind": kind, "hops": hops}


def _chain(world: Sequence[Entity], hops: int, rng: Random) -> dict[str, Any] | None:
    path = _walk(world, hops, rng.random() < 0.25, rng)
    if path is None or path.calls > MAX_CALLS:
        return None
    return _row(f"What is {path.text}?", path.answer, [path])


def _parallel(world: Sequence[Entity], hops: int, rng: Random) -> dict[str, Any] | None:
    """The answer is a number. With a choice between two names, a guess would score a half."""
    first, second = _walk(world, hops // 2, True, rng), _walk(world, hops - hops // 2, True, rng)
    if not (first and second) or first.phrases[-1] != second.phrases[-1] or first.answer == second.answer:
        return None
    word, choose = rng.choice([("greater", max), ("smaller", min)])
    answer = str(choose(int(first.answer), int(second.answer)))
    return _row(f"What is the {word} of two numbers: {first.text}, and {second.text}?", answer, [first, second])


def _row(question: str, answer: str, paths: list[Path]) -> dict[str, Any] | None:
    if sum(len(path.phrases) for path in paths) > 1 and any(answer in path.entities[0].text for path in paths):
        return None
    steps = [{"start": path.entities[0].name, "steps": path.phrases} for path in paths]
    return {"question": question, "answer": answer, "paths": steps}


def _walk(world: Sequence[Entity], hops: int, ends_in_number: bool, rng: Random) -> Path | None:
    """It never comes back to an entity."""
    entities, phrases, calls = [rng.choice(world)], [], 0
    for _ in range(hops - ends_in_number):
        if not (ways := [way for way in entities[-1].links.items() if way[1].target not in entities]):
            return None
        weights = [hops if link.is_in_abstract else 2 for _, link in ways]  # A long path must be cheap to follow.
        ((phrase, link),) = rng.choices(ways, weights)
        entities.append(link.target)
        phrases.append(phrase)
        calls += 1 if link.is_in_abstract else 2
    if ends_in_number:
        return Path(entities, [*phrases, NUMBERS[entities[-1].kind][0]], str(entities[-1].number), calls + 2)
    return Path(entities, phrases, entities[-1].name, calls)
