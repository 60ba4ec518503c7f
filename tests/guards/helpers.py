"""Tools that note their calls, a format for several calls a turn, and guards made of a function."""

import json
from collections.abc import Callable
from typing import Any

from tests.kit.mocks import tool
from verl_agentic import Call, Guard, ToolManager, Verdict

ALLOW, REFUSE, RESAMPLE = Verdict("allow"), Verdict("refuse", "no."), Verdict("resample", "again.")


class Lines(ToolManager):
    """Each line `!NAME JSON` is a call."""

    name = "lines"

    def parse(self, text, specs):
        lines = (line[1:].split(" ", 1) for line in text.splitlines() if line.startswith("!"))
        return [Call(name, json.loads(arguments)) for name, arguments in lines]

    def reply(self, calls, results):
        return [{"role": "tool", "content": result.text} for result in results]


def line(name, text=None, **arguments):
    return f"!{name} {json.dumps(arguments | ({} if text is None else {'text': text}))}\n"


class Deciding(Guard):
    name = "deciding"

    decide: Callable[..., Any]

    async def review(self, call, history):
        return self.decide(call, history)


def against(text, verdict=REFUSE, **parameters):
    """Objects to calls that have this text among their arguments."""
    return Deciding(decide=lambda call, _: verdict if text in call.arguments.values() else ALLOW, **parameters)


def noting(log, **replies):
    """Recipe keys with a tool of each name, which notes its call and gives that reply."""

    def made(name, reply):
        async def run(text: str = "", path: Any = None, url: str = "", command: Any = None):
            log.append(f"{name} {text}".strip())
            return reply(text) if callable(reply) else reply

        run.__name__ = name
        return tool(run)

    tools = [made(name, reply) for name, reply in replies.items()]
    return {"tools": tools, "tool_manager": Lines(), "rewards": [{"name": "exact_match"}]}


def decided(episode):
    return [(each["turn"], each["verdict"]) for each in episode.labels["guard_decisions"]]
