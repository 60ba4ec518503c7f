"""An episode's tokens as they grow. Sampled ids are never encoded again."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache

from verl_agentic.episode import Message, Segment, Turn
from verl_agentic.rollout.chat import Chat
from verl_agentic.rollout.images import checked
from verl_agentic.rollout.reasoning import PastCall, opens_reasoning
from verl_agentic.rollout.special_tokens import any_of
from verl_agentic.rollout.tool_manager import Toolbox

_pattern = cache(any_of)


@dataclass(frozen=True)
class TokenLimits:
    """The most tokens in a row's response, in a whole row, and sampled in one turn."""

    response: int
    context: int
    turn: int


@dataclass
class Transcript:
    chat: Chat
    limits: TokenLimits
    stop_strings: tuple[str, ...] = ()
    ends_turn: Callable[[str], bool] | None = None
    """Whether the stop string that some speech ends with counts. By default, each does."""
    past_call: PastCall | None = None
    ids: list[int] = field(default_factory=list)
    """The current row."""
    images: tuple[str, ...] = ()
    """Those that its tokens stand for."""
    complete: bool = False
    """Whether the last action has reached an end token or a stop string."""
    _prompt_length: int = 0
    _in_reasoning: bool = False
    """Whether the template has opened a reasoning block for the current turn."""
    _overshoot: str = ""
    """What the last action's last token holds after its stop string."""

    def resumed(self, turns: Sequence[Turn]) -> Transcript:
        """The transcript of another episode, which has these turns."""
        other = Transcript(self.chat, self.limits, self.stop_strings, self.ends_turn, self.past_call)
        for turn in turns:
            other.begin(turn)
            for segment in turn.action:
                other.ids += segment.ids
            if turn.observation is not None:
                other._add_observation(turn.observation, turn.reply)
            elif turn is turns[-1] and turn.action:
                other._read_again(turn)
        return other

    def stop_at(self, shown: Toolbox, always: tuple[str, ...] = (), forced: str = "") -> None:
        """Sets the stop strings: the tool manager's, which it may overrule, and others that count after `forced`."""
        self.stop_strings, skipped = (*shown.stop_strings, *always), len(forced.lstrip())
        self.ends_turn = lambda speech: (
            not forced or len(speech.lstrip()) > skipped if speech.endswith(always) else shown.ends_turn(speech)
        )
        self.past_call = shown.past_call

    @property
    def room(self) -> int:
        """How many more tokens the row can take."""
        return min(self._prompt_length + self.limits.response, self.limits.context) - len(self.ids)

    def begin(self, turn: Turn) -> None:
        self.complete = False
        if turn.prompt is not None:
            self.ids, self.images = list(turn.prompt.ids), tuple(turn.prompt.images)
            self._prompt_length = len(self.ids)
            self._in_reasoning = self._opens_reasoning(turn.prompt)

    def stops_for(self, turn: Turn) -> tuple[str, ...]:
        """The stop strings for a request that continues the turn.

        A generator looks only at what it samples itself, so it also gets the rest of any that the turn has begun.
        """
        stops = self.stop_strings
        if not turn.text:
            return stops
        rests = (stop[cut:] for stop in stops for cut in range(1, len(stop)) if turn.text.endswith(stop[:cut]))
        return (*stops, *rests)

    def add_action(self, turn: Turn, segment: Segment) -> None:
        """Appends to the turn's action. Sampled tokens after the one that completes a stop string are dropped."""
        turn.action.append(segment)
        if (extra := self._read(turn)) and segment.kind == "action":
            segment = turn.action[-1] = segment.head(max(len(segment.ids) - extra, 1))
            self._read_again(turn)
        self.ids += segment.ids

    def add_reply(self, turn: Turn, reply: str | list[Message]) -> bool:
        """Appends the observation, unless it would leave no room to answer it."""
        closed = self.chat.closes(turn)
        if isinstance(reply, str) and not closed:
            # A last token such as `><` has already written the start of the observation.
            observation = Segment("observation", self.chat.encode(reply.removeprefix(self._overshoot)))
        else:
            # Once the model has closed its message, text can only come as a new one.
            reply = [{"role": "user", "content": reply.strip()}] if isinstance(reply, str) else checked(reply)
            observation = self.chat.segment("observation", self.chat.render_reply(reply, turn), reply)
        turn.reply = reply
        if len(observation.ids) >= self.room:
            return False
        turn.observation = observation
        self._add_observation(observation, reply)
        return True

    def _add_observation(self, observation: Segment, reply: str | list[Message] | None) -> None:
        self.ids += observation.ids
        self.images += tuple(observation.images)
        # Only the template can open a reasoning block, never a tool's text.
        self._in_reasoning = isinstance(reply, list) and self._opens_reasoning(observation)

    def _opens_reasoning(self, segment: Segment) -> bool:
        return opens_reasoning(self.chat.decode(segment.ids[-20:]))

    def _read_again(self, turn: Turn) -> None:
        turn.text = ""  # `_read` looks for no stop string in the text that the turn already has.
        self._read(turn)

    def _read(self, turn: Turn) -> int:
        """Decodes the action into the turn, and returns how many whole tokens follow its stop string."""
        ids = [token for segment in turn.action for token in segment.ids]
        closed = self.chat.closes(turn)
        text = self.chat.decode(ids[:-1] if closed else ids)
        # The text so far may end in half a character, which decodes to U+FFFD until its other bytes come.
        stop = self._stop_position(text, checked=len(turn.text.rstrip("\ufffd")))
        turn.text, self._overshoot = (text, "") if stop is None else (text[:stop], text[stop:])
        turn.speech = self._speech(turn.text)
        self.complete = closed or stop is not None
        if stop is None or not (closed or self._overshoot):
            return 0
        # The fewest tokens that spell the text up to the stop string.
        needed = bisect_left(range(len(ids)), True, key=lambda n: self.chat.decode(ids[:n]).startswith(turn.text))
        return len(ids) - needed

    def _speech(self, text: str) -> str:
        return self.chat.reasoning.speech(text, self._in_reasoning, self.past_call)

    def _stop_position(self, text: str, checked: int) -> int | None:
        """The end of the first stop string that counts. Those in reasoning don't, nor those that end by `checked`."""
        if not self.stop_strings:
            return None
        for position, end in self.chat.reasoning.spoken_spans(text, self._in_reasoning, self.past_call):
            while found := _pattern(self.stop_strings).search(text, position, end):
                if found.end() > checked and (not self.ends_turn or self.ends_turn(self._speech(text[: found.end()]))):
                    return found.end()
                position = found.start() + 1
        return None
