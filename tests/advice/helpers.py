"""Actors on a real HTTP server, whose replies a test scripts."""

import json

from tests.kit.scripted import CALCULATOR, grow_groups, recipe_of
from verl_agentic import Context
from verl_agentic.training.advantage import assign_advantages
from verl_agentic.training.step import finish_rewards


def calling(name, arguments, id="call-1", **more):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": text}}
    return {"content": None, "tool_calls": [call], **more}


def script(server, reply):
    """`reply(text, request)` gives the text or the whole message that answers a request with that text."""

    def answer(request):
        said = reply("\n".join(str(message["content"]) for message in request["messages"]), request)
        if isinstance(said, tuple):
            return said
        message = said if isinstance(said, dict) else {"content": said}
        usage = {"prompt_tokens": 1000, "completion_tokens": 10}
        return 200, json.dumps({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage})

    server.fault = answer
    return server.model


def grown(policy, size=1, context=None, **keys):
    """One group, with its rewards and advantages."""
    context, rollout = context or Context(), {key: keys.pop(key) for key in ("tasks", "options", "chat") if key in keys}
    keys = CALCULATOR | keys
    (group,), recipe = grow_groups(policy, size=size, context=context, **rollout, **keys), recipe_of(**keys)
    finish_rewards(recipe, [group], context)
    assign_advantages(recipe.advantage, [group], context)
    return group


def actors(group):
    return [episode for episode in group.episodes if episode.labels.get("role") == "actor"]
