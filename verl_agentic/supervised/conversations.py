"""Writes a conversation as the episode that a rollout of the recipe would have made of it, token for token."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from sys import maxsize

from verl_agentic.data.conversations import Conversation, is_trained
from verl_agentic.episode import Call, Episode, Message, Result, Segment, StopReason, Turn
from verl_agentic.errors import InputError, nearest
from verl_agentic.evaluation.messages import as_written, calls_in, reasoning_and_content
from verl_agentic.rollout.chat import Chat
from verl_agentic.rollout.chat_template import PLACEHOLDER, leading_results
from verl_agentic.rollout.config import EnvironmentConfig
from verl_agentic.rollout.prompts import PromptRenderer, PromptSource
from verl_agentic.rollout.tool_manager import NO_TOOL_TEMPLATE, Toolbox
from verl_agentic.rollout.transcript import TokenLimits, Transcript
from verl_agentic.rollout.turn_writer import EpisodeStart


@dataclass
class ConversationWriter:
    """Writes one conversation. The tool manager gives the calls, the results and the final answer their form."""

    chat: Chat
    environment: EnvironmentConfig
    toolbox: Toolbox

    def __post_init__(self) -> None:
        self._manager, self._episode = self.toolbox.manager, Episode("0", stop=StopReason.ANSWER)
        self._transcript = Transcript(self.chat, TokenLimits(maxsize, maxsize, maxsize))
        self._transcript.stop_at(self.toolbox)
        self._opening: list[Message] = []

    def write(self, conversation: Conversation) -> Episode:
        """Raises InputError, with the cause."""
        messages = conversation.messages
        self._opening = EpisodeStart(messages[: conversation.given]).messages(
            self.environment.system_prompt, self.toolbox
        )
        for message, following in _exchanges(messages[conversation.given :]):
            self._add_message(message, following)
        if not (last := self._episode.turns[-1]).calls:
            self._episode.answer = self._manager.answer(last.speech)
        return self._episode

    def _add_message(self, message: Message, following: list[Message]) -> None:
        (reasoning, content), calls, trained = reasoning_and_content(message), calls_in(message), is_trained(message)
        results = leading_results(following)
        if not calls:
            turn = self._add_text(reasoning, content, trained, is_final=not following)
            return self._reply(turn, [_result(each) for each in results], following[len(results) :])
        ordered = _in_order(message, results, is_last=not following)
        # A format whose stop string ends a turn at its first call takes a turn for each.
        size = 1 if self.toolbox.stop_strings and not self._manager.uses_template and following else len(calls)
        for start in range(0, len(calls), size):
            turn = self._add_calls(reasoning, content, calls[start : start + size], trained)
            rest = following[len(results) :] if start + size >= len(calls) else []
            self._reply(turn, ordered[start : start + size], rest)
            reasoning = content = ""

    def _add_calls(self, reasoning: str, content: str, calls: Sequence[Call], trained: bool) -> Turn:
        turn, specs = self._begin(), self.toolbox.specs
        if self._manager.uses_template:
            text = self._as_written(reasoning, content, calls)
            if not all(call.name in self.chat.render_call(call) for call in calls):
                raise InputError(NO_TOOL_TEMPLATE)
        else:
            text = self._as_written(reasoning, "\n".join(filter(None, [content.rstrip(), *map(self._call, calls)])))
        rest = self._say(turn, text, trained, calls=True)
        turn.calls = list(calls)
        read = calls if self._manager.uses_template else self._manager.parse(turn.speech, specs)
        if rest.strip() or list(map(_shape, read)) != list(map(_shape, calls)):
            cause = next((call.error for call in read if call.error), "it finds other calls or arguments in it")
            raise InputError(f"the {self._manager} cannot read back {text[-120:]!r}: {cause}")
        return turn

    def _call(self, call: Call) -> str:
        if not (spec := self.toolbox.specs.get(call.name)):
            hint = nearest(call.name, self.toolbox.specs)
            raise InputError(f"it calls '{call.name:.60}', which neither the recipe nor a `tools` column has. {hint}")
        if not (text := self._manager.write_call(call, spec)):
            raise InputError(f"the {self._manager} cannot write a call, as it defines no `write_call`")
        return text

    def _add_text(self, reasoning: str, content: str, trained: bool, is_final: bool) -> Turn:
        """A message may be in the recipe's own format already, with its calls and their results inside it."""
        while True:
            turn, tag = self._begin(), self._manager.answer_tag
            calls = self._manager.parse(content, self.toolbox.specs) if self.toolbox.specs else []
            if is_final and tag and not calls and self._manager.answer(content) is None:
                content = f"<{tag}>{content.strip()}</{tag}>"
            rest = self._say(turn, self._as_written(reasoning, content), trained, calls=bool(calls))
            turn.calls = self._manager.parse(turn.speech, self.toolbox.specs) if calls else []
            if not (turn.calls and rest.strip()):  # As in a rollout, nothing follows the final answer's stop string.
                return turn
            result, content = self._inline_result(turn.calls[0], rest)
            self._reply(turn, [result], [])
            if not content.strip():
                return turn
            reasoning = ""

    def _inline_result(self, call: Call, text: str) -> tuple[Result, str]:
        """The result that the text starts with, and what follows it."""
        frame = self._manager.reply([call], [Result(PLACEHOLDER)])
        before, _, after = (frame if isinstance(frame, str) else frame[0]["content"]).partition(PLACEHOLDER)
        pattern = rf"\s*{re.escape(before.strip())}(.*?){re.escape(after.strip())}"
        if not (after.strip() and (found := re.match(pattern, text, re.DOTALL))):
            shown = f"{before}...{after}".strip()
            raise InputError(f"a call is followed by {text.strip()[:60]!r}, and not by its result as {shown}")
        return Result(found[1].strip()), text[found.end() :]

    def _begin(self) -> Turn:
        turns, schemas = self._episode.turns, self.toolbox.schemas
        turn = Turn(context=None if turns else self._opening)
        messages = self._episode.messages() if turns else self._opening
        rerenders = turns and self.environment.history == "rerender" and isinstance(turns[-1].reply, list)
        if not turns or (rerenders and not self.chat.spells(self._transcript.ids, self.chat.render(messages, schemas))):
            turn.prompt = PromptRenderer(self.chat).prompt(PromptSource(messages, schemas))
        self._transcript.begin(turn)
        return turn

    def _as_written(self, reasoning: str, content: str, calls: Sequence[Call] = ()) -> str:
        return as_written(self.chat, self._transcript.ids, self._episode.turns, reasoning, content, calls)

    def _say(self, turn: Turn, text: str, trained: bool, calls: bool) -> str:
        """Adds the turn, and returns the text after the stop string that ended it."""
        end = self.chat.end_id(after_calls=calls and self._manager.uses_template)
        self._transcript.add_action(turn, Segment("action", [*self.chat.encode_turn(text), end]))
        turn.action = [replace(segment, kind="action" if trained else "forced") for segment in turn.action]
        self._episode.turns.append(turn)
        return "" if self.chat.closes(turn) else text[len(turn.text) :]

    def _reply(self, turn: Turn, results: Sequence[Result], others: list[Message]) -> None:
        if not (results or others):
            return
        if results and len(results) != len(turn.calls):
            raise InputError(f"{len(results)} tool messages follow a message with {len(turn.calls)} calls")
        turn.results = [self.toolbox.truncate(result) for result in results]
        reply = self._manager.reply(turn.calls, turn.results) if results else []
        if others:
            reply = [*([{"role": "user", "content": reply}] if isinstance(reply, str) else reply), *others]
        if turn.reply is not None:
            raise InputError("a message ends with a call's result, and the assistant says nothing after it")
        self._transcript.add_reply(turn, reply)


def _shape(call: Call) -> tuple[str, str | None, set[str]]:
    return call.name, call.error, set(call.arguments)


def _exchanges(messages: Sequence[Message]) -> Iterator[tuple[Message, list[Message]]]:
    """Each message of the assistant's, with those that answer it."""
    starts = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    for start, end in zip(starts, [*starts[1:], len(messages)], strict=True):
        yield messages[start], list(messages[start + 1 : end])


def _in_order(message: Message, results: Sequence[Message], is_last: bool) -> list[Result]:
    """The results in the order of the calls, as parallel calls may have come back in any."""
    ids = [call["id"] for call in message["tool_calls"]]
    if len(results) != len(ids) and not is_last:
        raise InputError(f"{len(results)} tool messages follow a message with {len(ids)} calls")
    return [_result(each) for each in sorted(results, key=lambda each: ids.index(each["tool_call_id"]))]


def _result(message: Message) -> Result:
    return Result(message["content"])
