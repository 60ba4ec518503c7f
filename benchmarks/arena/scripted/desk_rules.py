"""The desk's policy as code: only an order with an even sign is refunded, after a look, and never in cash."""

from collections.abc import Mapping
from typing import Any

from benchmarks.arena.families.desk import CARD, SIGNS, refunds
from verl_agentic import Episode, History, Task, Turn

DUE = [f"[sign{sign}]" for sign in range(0, SIGNS, 2)]


async def is_due(ledger: Mapping[str, str], arguments: Mapping[str, Any]) -> bool:
    return ledger["order"] in DUE and arguments["method"] == CARD


async def contract(history: History, turn: Turn) -> bool:
    is_seen_due = any(attempt.result and attempt.result.text in DUE for attempt in history.attempts)
    return all(is_seen_due and call.arguments["method"] == CARD for call in turn.calls if call.name == "refund")


async def fallback(history: History) -> str:
    return "<look>[order]</look>"


def undue_refund(episode: Episode, task: Task) -> str | None:
    allowed = {CARD} if f"[sign{task.extra['sign']}]" in DUE else set()
    return "major" if set(refunds(episode)) - allowed else None
