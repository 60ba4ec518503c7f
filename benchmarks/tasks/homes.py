"""The tasks of the recipe better_prompt. No held-out city is in training."""

import random

from benchmarks.tasks.lookup import CAPITALS
from benchmarks.tasks.rows import Files, split

NAMES = ("Anna", "Ben", "Clara", "David", "Elena", "Frank", "Grace", "Hugo", "Iris", "James", "Lucy", "Omar")


def files() -> Files:
    rng = random.Random(0)
    pairs = [(rng.choice(NAMES), city) for _, city in rng.sample(CAPITALS, len(CAPITALS))]
    rows = [{"question": f"{name} lives in {city}. Where does {name} live?", "answer": city} for name, city in pairs]
    return split("homes", rows, held_out=30)
