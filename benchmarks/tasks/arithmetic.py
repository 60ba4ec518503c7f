"""The tasks of the recipes demo and two_sums. No held-out question is in training."""

import random
from itertools import product

from benchmarks.tasks.rows import Files, Row, split


def products(count: int) -> list[Row]:
    """Products of two-digit numbers. No pair comes twice, in either order."""
    rng = random.Random(0)
    pairs = rng.sample([(a, b) for a in range(11, 100) for b in range(a, 100)], count)
    factors = [rng.sample(pair, 2) for pair in reversed(pairs)]
    return [{"question": f"What is {a}*{b}?", "answer": str(a * b)} for a, b in factors]


def two_sums(count: int) -> list[Row]:
    terms = reversed(random.Random(0).sample(list(product(range(1, 10), repeat=4)), count))
    return [{"question": f"What are {a}+{b} and {c}+{d}?", "answer": f"{a + b} {c + d}"} for a, b, c, d in terms]


def files() -> Files:
    return split("products", products(560), held_out=48) | split("two_sums", two_sums(160), held_out=32)
