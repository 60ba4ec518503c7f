"""Rules, a contract and an agent, as users write them."""

import json
import urllib.request


def is_eligible(ledger, arguments):
    """Only an eligible order is refunded."""
    return ledger[f"order.{arguments['text']}"]["eligible"]


def has_customer(ledger, arguments):
    return "name" in ledger["customer"]


def explains(ledger, arguments):
    return "it is too old"


def contract(history, turn):
    return turn.speech == "5" or [call.arguments for call in turn.calls] == [{"text": "good"}]


def anything(history, turn):
    return True


def fallback(history):
    return '!send {"text": "good"}'


def bad_fallback(history):
    return "nonsense"


def by_label(episode, task):
    return episode.labels.get("broke")


def is_rude(episode, task):
    return episode.labels["rude"] and "minor"


def shopper(messages, base_url, api_key, extra):
    """Runs every call that it is given, and then goes back to a conversation that it had left."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    tools = [{"type": "function", "function": {"name": "send", "parameters": {"type": "object", "properties": {}}}}]

    def ask(messages):
        body = json.dumps({"model": "any", "messages": messages, "tools": tools}).encode()
        headers = {"Authorization": f"Bearer {api_key}", "Content-Type": "application/json"}
        with opener.open(urllib.request.Request(f"{base_url}/chat/completions", body, headers)) as response:
            return json.load(response)["choices"][0]["message"]

    reply = ask(messages)
    ask([{"role": "user", "content": "Aside."}])
    seen = [call["function"]["arguments"] for call in reply["tool_calls"]]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "sent"} for call in reply["tool_calls"]]
    ask([*messages, reply, *results])
    return " ".join(seen)
