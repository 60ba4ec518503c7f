"""The tasks of the recipes orchestrate, phone and screenshots, each of which lists an expert's decisions."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.tasks.rows import Files, Row, split

BUTTONS = ("Mail", "Maps", "Notes", "Search", "Send", "Back")
WORDS = ("milk", "hello", "Oslo", "train")
PHONE_STEPS = (1, 2, 3, 4, 5, 9)


def orchestration_task(rng: random.Random, index: int) -> Row:
    total, *factors = (rng.randint(11, 99) for _ in range(2 + index % 2))
    question, trajectory = f"What is {'*'.join(map(str, [total, *factors]))}?", []
    for factor in factors:
        decision = {"action": "delegate_task", "params": {"task": f"{total}*{factor}", "tools": ["calculator"]}}
        total *= factor
        trajectory.append({"decision": decision, "result": str(total)})
    trajectory.append({"decision": {"action": "complete", "params": {"answer": str(total)}}})
    return {"question": question, "answer": str(total), "trajectory": trajectory}


def phone_task(rng: random.Random, index: int, drawn: bool = False) -> Row:
    places = {name: (rng.randrange(10, 100, 10), 20 + 30 * row) for row, name in enumerate(rng.sample(BUTTONS, 3))}
    orders, actions = [], list[dict[str, Any]]()
    for step in range(PHONE_STEPS[index % len(PHONE_STEPS)]):
        if step % 3 == 1:
            orders.append(f"type {(word := rng.choice(WORDS))}")
            actions.append({"name": "type_text", "arguments": {"text": word}})
        else:
            x, y = places[tapped := rng.choice(list(places))]
            orders.append(f"tap {tapped}")
            actions.append({"name": "tap", "box": [x - 5, y - 5, x + 5, y + 5]})
    screen = "; ".join(f"{name} at {x},{y}" for name, (x, y) in places.items())
    question = f"T{', '.join(orders)[1:]}. Then name the last button that you tapped."
    shown: Row = {"question": question, "buttons": places} if drawn else {"question": f"Buttons: {screen}. {question}"}
    return shown | {"answer": tapped, "reference_actions": actions}


def files() -> Files:
    written: Files = {}
    makers: dict[str, Callable[[random.Random, int], Row]] = {
        "orchestrate": orchestration_task,
        "phone": phone_task,
        "screenshots": partial(phone_task, drawn=True),
    }
    for recipe, make in makers.items():
        rng = random.Random(0)
        written |= split(recipe, [make(rng, index) for index in range(30)], held_out=6)
    return written
