"""The tasks of the recipe better_prompt. No held-out country is in training."""

import random

from benchmarks.tasks.lookup import CAPITALS
from benchmarks.tasks.rows import Files, split


def files() -> Files:
    pairs = random.Random(0).sample(CAPITALS, len(CAPITALS))
    rows = [{"question": f"What is the capital of {country}?", "answer": capital} for country, capital in pairs]
    return split("capitals", rows, held_out=30)
