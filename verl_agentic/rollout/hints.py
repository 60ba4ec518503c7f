"""Text that an episode is sampled with, and trained without."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import PrivateAttr

from verl_agentic.episode import Episode, Message
from verl_agentic.errors import TrainingError
from verl_agentic.plugin.rollout_kinds import Guide
from verl_agentic.rollout.prompts import add_to_message
from verl_agentic.rollout.wordings import Wordings

if TYPE_CHECKING:
    from verl_agentic.rollout.tree import Tree


class Hint(Guide):
    """The guide behind `Tree.hinted`."""

    name = "hint"

    text: str
    hidden: bool

    _plain: dict[str, str] = PrivateAttr(default_factory=dict)
    """What each hinted message said before.

    Whole messages are replaced, because the hint's text alone may also stand in an example or a result.
    """

    async def guide(self, messages: list[Message], episode: Episode, tree: Tree) -> list[Message]:
        hinted = add_to_message(messages, "user", self.text)
        self._plain[_last_user_text(hinted)] = _last_user_text(messages)
        return hinted

    def hide(self, episode: Episode, wordings: Wordings) -> None:
        """Gives each row that shows the hint a prompt without it to be trained after. It may be called twice."""
        for turn in episode.turns if self.hidden else ():
            if (prompt := turn.trained_prompt or turn.prompt) is None:
                continue
            if split := wordings.split(prompt):
                wording, history = split
                plain = [self._without(message) for message in wording.messages]
                if plain != list(wording.messages):
                    turn.trained_prompt = wordings.prompt(replace(wording, messages=plain), history)
            elif self.text in wordings.chat.decode(prompt.ids):
                raise TrainingError(f"a hint cannot be taken out of a prompt of episode {episode.id}")

    def _without(self, message: Message) -> Message:
        for hinted, plain in self._plain.items():
            if isinstance(message["content"], str) and hinted in message["content"]:
                return {**message, "content": message["content"].replace(hinted, plain)}
        return message


def _last_user_text(messages: Sequence[Message]) -> str:
    return next((message["content"] for message in reversed(messages) if message["role"] == "user"), "")
