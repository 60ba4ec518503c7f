"""The scripted user of the recipe `plans`. Two of its three traits settle which plan suits it."""

import re

TOPICS = {"place": r"indoor|outdoor|where", "company": r"alone|team|friend|with", "time": r"morning|evening|when"}


def reply(task, messages, rng):
    """Tells one trait, the first that a question is about."""
    if not messages:
        return "Which sport should I take up?"
    for trait, words in TOPICS.items():
        if re.search(words, messages[-1]["content"], re.IGNORECASE):
            return f"I prefer {task.extra[trait]}."
    return "I am not sure."
