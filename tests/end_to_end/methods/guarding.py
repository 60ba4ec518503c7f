"""Rules for the toy game, and a reasoner that needs no skill."""

from verl_agentic import SideModel
from verl_agentic_methods.verifiers.prore import ProRe


def is_known(ledger, arguments):
    return arguments["letter"] < "N" or ledger["coin"] == "heads"


def contract(history, turn):
    return all(call.arguments["letter"] < "N" for call in turn.calls)


def fallback(history):
    return "A"


def tosses(episode, task):
    return "minor" if episode.tool_calls % 2 else None


class Tossing(SideModel):
    async def chat(self, messages, **settings):
        return '{"name": "coin", "arguments": {"letter": "A"}} ' + "." * len(messages[0]["content"][-900:])

    async def choose(self, messages, options):
        return [float(len(messages[0]["content"]) % 2), 0.5]


class ToyProRe(ProRe):
    name = "toy_prore"

    model: SideModel = Tossing(path="tossing")
