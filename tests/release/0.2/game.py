"""A user's plugins, for a game that a random model of bytes can play.

A capital letter tosses a coin, and a small letter is the answer, which is right if it comes before n.
"""

import string
from dataclasses import replace

import numpy as np

from verl_agentic import Call, Guide, Need, Strategy, Tool, ToolManager, Verifier


class Letters(ToolManager):
    name = "letters"

    def stop_strings(self, specs):
        return list(string.ascii_letters)

    def parse(self, text, specs):
        return [Call("coin", {"letter": text[-1]})] if text and text[-1] in string.ascii_uppercase else []

    def reply(self, calls, results):
        return f"[{results[0].text}]"

    def answer(self, text):
        return text[-1:]


class Coin(Tool):
    name = "coin"

    async def run(self, letter: str) -> str:
        return "heads" if ord(letter) % 2 else "tails"


class Early(Verifier):
    name = "early"

    async def verify(self, episode, task):
        return float("a" <= (episode.answer or "") < task.answer)


class Branches(Strategy):
    """One episode is made to toss the coin, and is forked after that turn. Another is forked after a token."""

    name = "branches"

    def needs(self):
        return {Need.FORKS}

    async def grow(self, tree, size):
        tossing, free = await tree.finish([tree.start(prefix="A"), tree.start(prefix="> ")])
        return [tossing, free, tossing.fork(turns=1), free.fork(tokens=3)]


class Diary(Guide):
    """Its state has every kind of value that a state may have."""

    name = "diary"

    async def guide(self, messages, episode, tree):
        episode.labels["steps_seen"] = list(tree.context.state(self).get("steps", []))
        return messages

    def after_step(self, state, groups, context):
        episode = groups[0].episodes[0]
        episode = replace(episode, tables={"pairs": np.ones((episode.action_tokens, 2), dtype=np.int16)})
        state.setdefault("steps", []).append(context.step)
        state.setdefault("_kept", {})[context.step, "first"] = (groups[0].task, episode)
        state["others"] = [None, True, 0.5, "é", {"$type": "mine"}]
