"""The `Guide` kind, which adds to prompts, and hints that are sampled with but not trained."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from pydantic import PrivateAttr

from verl_agentic.episode import Episode, Message
from verl_agentic.errors import TrainingError
from verl_agentic.plugin.base import Plugin
from verl_agentic.rollout.prompts import PromptRenderer, add_to_message

if TYPE_CHECKING:
    from verl_agentic.rollout.tree import Tree


class Guide(Plugin):
    """Adds something to an episode's start, or to single turns."""

    kind: ClassVar[str] = "guide"

    async def guide(self, messages: list[Message], episode: Episode, tree: Tree) -> list[Message]:
        """Returns the opening messages, leaving the given ones unchanged. It may label the episode."""
        return messages

    async def note(self, episode: Episode, tree: Tree) -> str:
        """Text for the next turn alone, which follows the last user message of its conversation's start.

        A turn whose note differs from the one before starts a new row, with the same history token for token.
        """
        return ""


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

    def hide(self, episode: Episode, prompts: PromptRenderer) -> None:
        """Gives each row that shows the hint a prompt without it to be trained after. It may be called twice."""
        for turn in episode.turns if self.hidden else ():
            if (prompt := turn.trained_prompt or turn.prompt) is None:
                continue
            if split := prompts.split(prompt):
                source, history = split
                plain = [self._without(message) for message in source.messages]
                if plain != list(source.messages):
                    turn.trained_prompt = prompts.prompt(replace(source, messages=plain), history)
            elif self.text in prompts.chat.decode(prompt.ids):
                raise TrainingError(f"a hint cannot be taken out of a prompt of episode {episode.id}")

    def _without(self, message: Message) -> Message:
        for hinted, plain in self._plain.items():
            if isinstance(message["content"], str) and hinted in message["content"]:
                return {**message, "content": message["content"].replace(hinted, plain)}
        return message


class LateHint(Hint):
    """The guide behind `Tree.advise`. Its text is a note, so it can begin in the middle of an episode."""

    name = "late_hint"

    async def guide(self, messages: list[Message], episode: Episode, tree: Tree) -> list[Message]:
        return messages

    async def note(self, episode: Episode, tree: Tree) -> str:
        return self.text

    def hide(self, episode: Episode, prompts: PromptRenderer) -> None:
        for turn in episode.turns if self.text else ():
            prompt = turn.trained_prompt or turn.prompt
            if prompt and (split := prompts.split(prompt)) and split[0].note.endswith(self.text):
                note = split[0].note.removesuffix(self.text).removesuffix("\n\n")
                turn.trained_prompt = prompts.prompt(replace(split[0], note=note), split[1])


def _last_user_text(messages: Sequence[Message]) -> str:
    return next((message["content"] for message in reversed(messages) if message["role"] == "user"), "")
