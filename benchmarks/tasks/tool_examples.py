"""The tasks of the recipes python, textworld and reasoning_gym, and seeds for other games."""

import math
import random

from benchmarks.tasks.rows import Files, Row, split
from verl_agentic_methods.environments.reasoning_tasks import make_rows


def python_tasks(count: int) -> list[Row]:
    rng = random.Random(0)
    answers: dict[str, str] = {}
    while len(answers) < count:
        a, b, n = rng.randint(100, 999), rng.randint(11, 99), rng.randint(3, 9)
        question, answer = rng.choice(
            [
                (f"What is {b} to the power of {n}?", b**n),
                (f"What is the sum of the integers from {b} to {a}?", sum(range(b, a + 1))),
                (f"What is the least common multiple of {a} and {b}?", math.lcm(a, b)),
            ]
        )
        answers[question] = str(answer)
    return [{"question": question, "answer": answer} for question, answer in answers.items()]


def textworld_tasks(count: int) -> list[Row]:
    return [{"id": f"game-{seed}", "prompt": "Play this game.", "seed": seed} for seed in range(1, count + 1)]


def reasoning_tasks(count: int) -> list[Row]:
    datasets = {"chain_sum": {"max_terms": 3, "max_digits": 2}, "spell_backward": {"max_word_len": 5}}
    columns = [make_rows(name, count // len(datasets), 0, config) for name, config in datasets.items()]
    return [row for rows in zip(*columns, strict=True) for row in rows]


def files() -> Files:
    return (
        split("python", python_tasks(160), held_out=32)
        | split("textworld", textworld_tasks(40), held_out=8)
        | split("seeds", [{"seed": seed} for seed in range(80)], held_out=16)
        | split("reasoning_gym", reasoning_tasks(80), held_out=16)
    )
