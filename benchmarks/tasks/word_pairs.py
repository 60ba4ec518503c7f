"""The tasks of the recipe two_models. No held-out word is in training."""

import random
from itertools import permutations

from benchmarks.tasks.rows import Files, Row, split

# Each is one token to SmolLM2.
TRAINING = """fish book tree star door king water bird rock ship house road fire hand moon salt wood rain ball horse
glass stone paper bread light river table apple snow wind gold iron sand leaf bone ring"""
HELD_OUT = "wall park bell boat farm cloud train plant music green black white night blood heart"
EXAMPLES = [
    {"role": "user", "content": "cat or sun?"},
    {"role": "assistant", "content": "sun"},
    {"role": "user", "content": "tea or box?"},
    {"role": "assistant", "content": "tea"},
]


def pairs(words: str, count: int) -> list[Row]:
    drawn = random.Random(0).sample(list(permutations(words.split(), 2)), count)
    return [
        {"prompt": [*EXAMPLES, {"role": "user", "content": f"{a} or {b}?"}], "answer": f"{a} {b}"} for a, b in drawn
    ]


def files() -> Files:
    return split("word_pairs", pairs(HELD_OUT, 48) + pairs(TRAINING, 96), held_out=48)
