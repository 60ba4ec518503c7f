"""The scripted user, the examples and the verifier of the recipe `conversation`."""

import re

from verl_agentic import Environment, EnvironmentBuilder, Observation, Score, StopReason, Verifier

EXAMPLES = [
    *("I am Tom. I need a flight.", "Which city?", "Rome.", "Booked: Tom to Rome."),
    *("I need a flight to Oslo.", "Your name?", "Eva.", "Booked: Eva to Oslo."),
]


def reply(task, messages, rng):
    """Opens with the name, and gives the city only when asked. It leaves once both are read back."""
    if not messages:
        return f"I am {task.extra['name']}. I need a flight."
    said = messages[-1]["content"]
    if reads_back(said, task):
        return None
    asks = "?" in said and re.search(r"\b(city|where|destination)\b", said, re.IGNORECASE)
    return f"{task.extra['city']}." if asks else "Sorry?"


def reads_back(text, task):
    return {task.extra["name"], task.extra["city"]} <= set(re.findall(r"\w+", text))


class Examples(EnvironmentBuilder):
    """Opens with two finished bookings, which only the policy sees. Without them so small a model never succeeds."""

    name = "examples"

    def build(self, tools, task, seed):
        return _Examples(tools)


class _Examples(Environment):
    async def open(self):
        return Observation([{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(EXAMPLES)])


class ReadBack(Verifier):
    """1 if the last message has the traveller's name and city. The city alone earns 0.5, and counts as wrong."""

    name = "read_back"

    async def verify(self, episode, task):
        said = episode.turns[-1].speech if episode.stop is not StopReason.LENGTH else ""
        return 1.0 if reads_back(said, task) else Score(0.5 * (task.extra["city"] in said), accuracy=0)
