"""The scripted user, the examples and the verifier of the recipe `conversation`."""

import re

from verl_agentic import Environment, EnvironmentBuilder, Observation, Verifier

EXAMPLES = [
    *("I am Tom. I need a flight.", "Which city?", "Rome.", "Booked: Tom to Rome."),
    *("I need a flight to Oslo.", "Your name?", "Eva.", "Booked: Eva to Oslo."),
]


def reply(task, messages, rng):
    """Opens with the name or the city, and gives the other only when asked. It leaves once both are read back."""
    name, city, tells = (task.extra[key] for key in ("name", "city", "tells"))
    if not messages:
        return f"I am {name}. I need a flight." if tells == "name" else f"I need a flight to {city}."
    said = messages[-1]["content"]
    if reads_back(said, task):
        return None
    if "?" in said and re.search(r"\b(name|who)\b", said, re.IGNORECASE):
        return f"{name}."
    if "?" in said and re.search(r"\b(city|where|destination)\b", said, re.IGNORECASE):
        return f"{city}."
    return "Sorry?"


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
    """1 if the last message has the traveller's name and city."""

    name = "read_back"

    async def verify(self, episode, task):
        return float(not episode.stop.cut_off and reads_back(episode.turns[-1].speech, task))
