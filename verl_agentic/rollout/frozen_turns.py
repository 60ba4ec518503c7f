"""Asks a frozen model of `agentic.models` for a role's turn. It reads messages, and not the policy's tokens."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from verl_agentic.episode import Call, Message, Turn
from verl_agentic.errors import InputError
from verl_agentic.rollout.chat import Chat
from verl_agentic.rollout.prompts import add_to_message


def frozen_prompt(turns: Sequence[Turn], schemas: Sequence[Mapping[str, Any]], chat: Chat) -> list[Message]:
    """The conversation before the last turn, in messages that any chat API takes: results come from the user.

    `schemas` are those that the policy's chat template would describe. Calls must come back in its syntax.
    """
    *_, last = turns
    if last.action:
        raise InputError(f"agentic.models: the role '{last.role}' is frozen, so the start of its turn cannot be forced")
    messages: list[Message] = []
    for turn in turns:
        if turn.context is not None:
            messages = add_to_message(turn.context, "user", last.note)
        if turn is not last:
            results = [turn.reply] if isinstance(turn.reply, str) else [each["content"] for each in turn.reply or []]
            messages += [{"role": "assistant", "content": turn.text}, {"role": "user", "content": "\n".join(results)}]
    if not schemas:
        return messages
    example = chat.render_call(Call("TOOL_NAME", {"ARGUMENT": "VALUE"})).strip()
    tools = "\n".join(json.dumps(schema, ensure_ascii=False) for schema in schemas)
    return add_to_message(messages, "system", f"You can call these tools:\n{tools}\nWrite a call as:\n{example}")
