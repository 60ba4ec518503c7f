"""A tree's prompts and the messages behind them, so that a row can be given another wording of its start."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from verl_agentic.episode import Episode, Message, Segment, Turn
from verl_agentic.rollout.chat import Chat
from verl_agentic.rollout.prompts import add_to_message


@dataclass(frozen=True)
class Wording:
    messages: Sequence[Message]
    tools: Sequence[Mapping[str, Any]]
    """The schemas that the chat template is given."""
    note: str = ""
    """What the guides add to the last user message for the time being."""


@dataclass
class Wordings:
    chat: Chat
    _prompts: dict[str, Segment] = field(default_factory=dict)
    _wordings: dict[Segment, Wording] = field(default_factory=dict)

    def prompt(self, wording: Wording, history: Sequence[int] = ()) -> Segment:
        """The wording's tokens, then those of `history`. With no history, equal wordings give one segment."""
        key = repr(wording)
        if key not in self._prompts:
            text = self.chat.render(add_to_message(wording.messages, "user", wording.note), wording.tools)
            self._prompts[key] = Segment("prompt", self.chat.encode_rendered(text))
            self._wordings[self._prompts[key]] = wording
        return Segment("prompt", [*self._prompts[key].ids, *history]) if history else self._prompts[key]

    def split(self, prompt: Segment) -> tuple[Wording, Sequence[int]] | None:
        """The reverse of `prompt`, if it starts with a wording's tokens."""
        if prompt in self._wordings:
            return self._wordings[prompt], ()
        heads = [head for head in self._wordings if prompt.ids[: len(head.ids)] == head.ids]
        if not heads:
            return None
        head = max(heads, key=lambda head: len(head.ids))
        return self._wordings[head], prompt.ids[len(head.ids) :]

    def show_note(self, episode: Episode, turn: Turn) -> bool:
        """Gives the episode's next turn a prompt with its note, unless its row already shows that note.

        It returns False if that cannot be done, because the row's prompt was not made from a wording.
        """
        row = [turn] if turn.prompt is not None else [*episode.rows()][-1]
        if row[0].prompt is None or not (split := self.split(row[0].prompt)):
            return False
        wording, history = split
        if turn.note != wording.note:
            since = [token for past in row if past is not turn for segment in past.segments for token in segment.ids]
            turn.prompt = self.prompt(replace(wording, note=turn.note), [*history, *since])
        return True
