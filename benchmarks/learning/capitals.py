"""The selective-tool task: real capitals, which the model knows, and invented ones, which only a search can tell."""

import random
from collections.abc import Iterator

from benchmarks.learning.warm_up import Lesson, Say
from benchmarks.tasks.lookup import CAPITALS, HELD_OUT_OF_EACH_KIND, invented_names
from benchmarks.tasks.rows import Row

Fact = tuple[str, ...]

_rng = random.Random(0)
_names = invented_names(_rng)
FACTS: dict[str, list[Fact]] = {
    "known": _rng.sample(CAPITALS, len(CAPITALS)),
    "unknown": [(next(_names), next(_names)) for _ in CAPITALS],
}
SPARE_NAMES = list(_names)
"""For the warm-up. No task has any of them."""


def files() -> Iterator[tuple[str, list[Row]]]:
    for kind, facts in FACTS.items():
        rows = [{"id": country, "prompt": _question(country), "answer": capital} for country, capital in facts]
        yield f"{kind}_train", rows[HELD_OUT_OF_EACH_KIND:]
        yield f"{kind}_test", rows[:HELD_OUT_OF_EACH_KIND]
    yield "corpus", [{"title": country, "text": capital} for facts in FACTS.values() for country, capital in facts]


def lessons(rng: random.Random) -> list[Lesson]:
    """Without tools, the model is taught the real capitals. With them, to search half the time for any country."""

    def invented() -> Fact:
        return tuple(rng.sample(SPARE_NAMES, 2))

    recalled = [*rng.sample(FACTS["known"], 12), invented()]
    chosen = [*rng.sample(FACTS["known"][HELD_OUT_OF_EACH_KIND:], 4), *(invented() for _ in range(4))]
    facts: list[Lesson] = [[_question(country), Say(f" {capital}\n")] for country, capital in recalled]
    return [
        *facts,
        *(_with_tools(country, capital, searches=rng.random() < 0.5) for country, capital in chosen),
    ]


def _with_tools(country: str, capital: str, searches: bool) -> Lesson:
    prompt, ways = f"Tools: search\n{_question(country)}", (f" search {country}\n", f" {capital}\n")
    if searches:
        return [prompt, Say(ways[0], among=ways), f"> {capital}\n", Say(ways[1])]
    return [prompt, Say(ways[1], among=ways)]


def _question(country: str) -> str:
    return f"The capital of {country} is"
