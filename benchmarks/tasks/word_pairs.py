"""The tasks of the recipes two_models, of which no held-out word is in training, and opponent_pool."""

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


def duels() -> list[Row]:
    questions = ("{}, {} or {}?".format(*moves) for moves in permutations(["rock", "paper", "scissors"]))
    return [{"prompt": [*EXAMPLES, {"role": "user", "content": question}]} for question in questions]


def files() -> Files:
    return split("duel", duels(), held_out=2) | split(
        "word_pairs", pairs(HELD_OUT, 48) + pairs(TRAINING, 96), held_out=48
    )
