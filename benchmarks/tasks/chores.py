"""Chores with files, for the `workspace` recipe. The held-out tasks' names never occur in training."""

import json
import random
from typing import Any

WORDS = {
    "train": "notes todo draft report log data plan memo list index table photo song story budget letter",
    "val": "recipe diary chart poem map invoice essay summary",
}
EXAMPLES = [
    {"role": "user", "content": "Show a.txt."},
    {"role": "assistant", "content": "<bash>cat a.txt</bash>"},
    {"role": "user", "content": "List the folder b."},
    {"role": "assistant", "content": "<bash>ls b</bash>"},
]
"""They show how to call the shell, and none of the commands that the chores need."""


def chore(kind: int, words: list[str], rng: random.Random) -> dict[str, Any]:
    old, new, other = (f"{word}.txt" for word in rng.sample(words, 3))
    prompt, after = [
        (f"Create an empty file named {new}.", [old, new, other]),
        (f"Erase {old}.", [other]),
        (f"Make a file named {new}.", [old, new, other]),
        (f"Throw {old} away.", [other]),
    ][kind]
    checks = [f"[ $(ls -A | wc -l) = {len(after) + 1} ]"]  # The test itself is there too.
    checks += [f"[ -f {name} ]" if name == new else f"grep -qx text {name}" for name in after]
    return {
        "prompt": [*EXAMPLES, {"role": "user", "content": prompt}],
        "files": dict.fromkeys((old, other), "text"),
        "tests": {"check.sh": " && ".join(checks)},
        "test_command": ". ./check.sh",
    }


def files() -> dict[str, str]:
    rng, made = random.Random(0), {}
    for split, count in {"train": 64, "val": 32}.items():
        rows = [chore(number % 4, WORDS[split].split(), rng) for number in range(count)]
        made[f"chores_{split}.jsonl"] = "".join(f"{json.dumps(row)}\n" for row in rows)
    return made
