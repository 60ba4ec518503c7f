"""Calls and their results as text for another model."""

import json
from collections.abc import Iterable

from verl_agentic import Call


def call_text(call: Call) -> str:
    return f"{call.name} {json.dumps(call.arguments, ensure_ascii=False, default=str)}"


def labelled(parts: Iterable[tuple[str, str]]) -> str:
    """Each text after its label. Further lines are indented, so that none can pass as another part."""
    return "\n".join(f"{label}: " + "\n  ".join(text.strip().splitlines()) for label, text in parts)
