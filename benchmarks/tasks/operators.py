"""The tasks and conversations of the recipe warm_start. No pair of numbers comes twice.

Questions have invented words for operators. The conversations use a calculator, but guess each operator equally often.
"""

import random
from itertools import combinations, cycle, product

from benchmarks.tasks.rows import Files, Row, json_lines, split

INVENTED = {"zib": "*", "glorp": "-"}


def _result(a: int, sign: str, b: int) -> str:
    return str({"+": a + b, "-": a - b, "*": a * b}[sign])


def conversation(a: int, word: str, b: int, sign: str) -> Row:
    """As OpenAI's chat API would have logged it."""
    result = _result(a, sign, b)
    function = {"name": "calculator", "arguments": f'{{"expression": "{a}{sign}{b}"}}'}
    messages = [
        {"role": "user", "content": f"What is {a} {word} {b}?"},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "1", "content": result},
        {"role": "assistant", "content": result},
    ]
    return {"messages": messages}


def files() -> Files:
    pairs = iter(random.Random(0).sample(list(combinations(range(11, 100), 2)), 196))
    guesses = [*product("+-*", INVENTED)] * 6
    conversations = [conversation(a, word, b, sign) for (sign, word), (b, a) in zip(guesses, pairs, strict=False)]
    tasks = [
        {"question": f"What is {a} {word} {b}?", "answer": _result(a, INVENTED[word], b)}
        for (b, a), word in zip(pairs, cycle(INVENTED))
    ]
    return split("operators", tasks, held_out=32) | {"operators_conversations.jsonl": json_lines(conversations)}
