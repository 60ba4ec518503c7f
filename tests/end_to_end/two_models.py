"""A game that takes two models: after the same prompt, one must say a digit and the other a capital letter."""

import asyncio
import string
from pathlib import Path

from verl_agentic import Verifier


class DigitAndCapital(Verifier):
    name = "digit_and_capital"

    hang_once: str | None = None
    """A file whose absence makes step 8 hang, once."""

    async def verify(self, episode, task, tree):
        if self.hang_once and tree.context.step == 8 and not Path(self.hang_once).exists():
            Path(self.hang_once).touch()
            await asyncio.Event().wait()
        first, second, *_ = (turn.text for turn in episode.turns)
        return (first in list(string.digits)) / 2 + (second in list(string.ascii_uppercase)) / 2
