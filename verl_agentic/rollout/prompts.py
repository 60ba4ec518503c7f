"""Edits a prompt's messages, and renders them to tokens."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from verl_agentic.episode import Episode, Message, Segment, Turn
from verl_agentic.rollout.chat import Chat


def with_system_prompt(messages: Sequence[Message], text: str | None, replace: bool = False) -> list[Message]:
    """The messages with this system message, if they have none or `replace` is set."""
    has_own = bool(messages) and messages[0]["role"] == "system"
    if text is None or (has_own and not replace):
        return list(messages)
    return [{"role": "system", "content": text}, *(messages[1:] if has_own else messages)]


def add_to_message(messages: Sequence[Message], role: str, text: str) -> list[Message]:
    """The messages with a paragraph added to the last one of this role, which is created if there is none."""
    if not text:
        return list(messages)
    for index in reversed(range(len(messages))):
        if messages[index]["role"] == role:
            content = messages[index]["content"]
            extended = {**messages[index], "content": f"{content}\n\n{text}" if content else text}
            return [*messages[:index], extended, *messages[index + 1 :]]
    new = {"role": role, "content": text}
    return [new, *messages] if role == "system" else [*messages, new]


@dataclass(frozen=True)
class PromptSource:
    """What a prompt is rendered from."""

    messages: Sequence[Message]
    tools: Sequence[Mapping[str, Any]]
    """The schemas that the chat template is given."""
    note: str = ""
    """What the guides add to the last user message for the time being."""


@dataclass
class PromptRenderer:
    """Renders a tree's prompts, and remembers their sources, for methods that train under another prompt."""

    chat: Chat
    _prompts: dict[str, Segment] = field(default_factory=dict)
    _sources: dict[Segment, PromptSource] = field(default_factory=dict)

    def prompt(self, source: PromptSource, history: Sequence[Segment] = ()) -> Segment:
        """The source's tokens, then those of `history`. With no history, equal prompts give one segment."""
        key = repr(source)
        if key not in self._prompts:
            text = self.chat.render(add_to_message(source.messages, "user", source.note), source.tools)
            self._prompts[key] = self.chat.segment("prompt", text, source.messages)
            self._sources[self._prompts[key]] = source
        if not history:
            return self._prompts[key]
        parts = [self._prompts[key], *history]
        images = tuple(image for part in parts for image in part.images)
        return Segment("prompt", [token for part in parts for token in part.ids], images=images)

    def split(self, prompt: Segment) -> tuple[PromptSource, Sequence[Segment]] | None:
        """The reverse of `prompt`, if it starts with a source's tokens."""
        if prompt in self._sources:
            return self._sources[prompt], ()
        heads = [head for head in self._sources if prompt.ids[: len(head.ids)] == head.ids]
        heads = [head for head in heads if tuple(prompt.images[: len(head.images)]) == head.images]
        if not heads:
            return None
        head = max(heads, key=lambda head: len(head.ids))
        rest = Segment("prompt", prompt.ids[len(head.ids) :], images=prompt.images[len(head.images) :])
        return self._sources[head], [rest] if rest.ids else []

    def show_note(self, episode: Episode, turn: Turn) -> bool:
        """Gives the episode's next turn a prompt with its note, unless its row already shows that note.

        It returns False if that cannot be done, because the row's prompt was not made from a source.
        """
        row = [turn] if turn.prompt is not None else [*episode.rows()][-1]
        if row[0].prompt is None or not (split := self.split(row[0].prompt)):
            return False
        source, history = split
        if turn.note != source.note:
            since = [segment for past in row if past is not turn for segment in past.segments]
            turn.prompt = self.prompt(replace(source, note=turn.note), [*history, *since])
        return True
