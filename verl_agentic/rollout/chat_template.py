"""A model's chat template, and its habits, which are learned by rendering stand-in conversations."""

import json
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count, takewhile
from os.path import commonprefix
from typing import Any

from verl_agentic.episode import Call, Message
from verl_agentic.errors import InputError
from verl_agentic.rollout.reasoning import Reasoning, opens_reasoning
from verl_agentic.rollout.special_tokens import any_of, defuse
from verl_agentic.vision.images import content_parts

# Random, so that no message can hold them.
PLACEHOLDER, _SAID, _THOUGHT = (f"x{secrets.token_hex(8)}" for _ in range(3))
EXAMPLE = Call("tool_name", {"argument": "value"})
_QUESTION: Message = {"role": "user", "content": "?"}
_ANSWER: Message = {"role": "assistant", "content": _SAID}
_RESULT: Message = {"role": "tool", "name": "probe", "content": PLACEHOLDER}
_TOOL = {"type": "function", "function": {"name": PLACEHOLDER, "description": "?", "parameters": {"properties": {}}}}
# The ids that Kimi and some of Mistral's models give their calls, and expect with the results.
_WRITTEN_ID = re.compile(r'<\|tool_call_begin\|>\s*([^\s<]+)|\[CALL_ID](\w{9})\[|"id": "(\w{9})"}(?=, \{"name"|]$)')


class ChatTemplate:
    """Writes the model's turns and the replies to them. `ends` are the end tokens that the model's files name."""

    def __init__(self, tokenizer: Any, ends: Sequence[str], options: Mapping[str, Any]) -> None:
        self._tokenizer, self._options = tokenizer, dict(options)
        self._takes_text = True
        if PLACEHOLDER not in self._try([_QUESTION | {"content": PLACEHOLDER}]):  # SmolVLM's takes only lists of parts.
            self._takes_text = False
            self._takes_text = PLACEHOLDER not in self._try([_QUESTION | {"content": PLACEHOLDER}])
        added, source = tokenizer.added_tokens_decoder.values(), str(tokenizer.chat_template)
        self.reasoning = Reasoning.of(source + "".join(token.content for token in added))
        self._ids_name_tools = "<|tool_call_begin|>" in source
        specials = {token.content for token in added if token.special}
        self._marker = any_of([*specials, *ends])
        self.closing = self._first_marker(self._after_answer([], generation_prompt=False))
        """The special token that closes the model's last message, such as <|im_end|>. GLM has none."""
        between = self._after_answer([_QUESTION])
        self.answer_end = self.closing or self._first_marker(between)
        self.has_system_role = PLACEHOLDER in self._try([{"role": "system", "content": PLACEHOLDER}, _QUESTION])
        self.lists_tools = self._try([_QUESTION], [_TOOL]) != self._try([_QUESTION])
        self._probe_reasoning()
        after_result = self._probe_calls()
        self.call_end = self._first_marker(after_result)
        self.opens_reasoning = opens_reasoning(between) or opens_reasoning(after_result)

        thinking = {self.reasoning.opening, self.reasoning.closing, "<|channel>"}
        turn = self.render_turn("?", "?", [EXAMPLE] if self.writes_calls else [])
        own = {*self._marker.findall(turn), *thinking, "<|constrain|>", "<|python_tag|>"} - set(ends)
        self.ends = [end for end in (self.closing, self._first_marker(between), self.call_end) if end not in own]
        """The tokens with which the template has the model end a turn."""
        # DeepSeek's role markers are added tokens, but not special ones.
        markup = {token.content for token in added if token.special or token.content.startswith("<")}
        roles = {token for token in markup if token in between} - thinking
        self.special = any_of(specials | roles)
        self.boundary = any_of([*roles, *ends, *self.ends])
        """The tokens that end a message or start the next one."""
        self.foreign = any_of({*specials, *roles, *self.ends} - own)
        """Those that have no place within a turn of the model's."""
        if self.reasoning.channels:
            framing = r"|<\|start\|>(?!assistant)|<\|end\|>(?!<\|start\|>assistant)"
            self.foreign = re.compile(self.foreign.pattern + framing)

    def render_reply(self, messages: Sequence[Message], end: str, said: str) -> str:
        """What follows the model's text `said`, through these messages, up to where it writes again.

        `end` is the token with which the model ended its text, if any. It takes the place of the template's.
        """
        messages = defuse(list(messages), self.special)
        if self._needs_calls and leading_results(messages):
            text = self._after_calls(messages, said)
        else:
            text = self._after_answer(messages)
        if not end or not (marker := self._first_marker(text)):
            return text
        rest = text.lstrip().removeprefix(marker)
        # GLM's marker, and Gemma's after a call, say what comes next, so another end token cannot stand for them.
        only_closes = self.closing and (marker == self.closing or self._first_marker(rest))
        return rest if only_closes or marker == end else text

    def render_turn(self, content: str, reasoning: str = "", calls: Sequence[Call] = ()) -> str:
        """What the model would write after a prompt for this message, without its end token."""
        if calls and self.reasoning.channels:  # Its template takes only one of the two beside a call.
            content, reasoning = "", "\n".join(filter(None, [reasoning, content]))
        message = {"role": "assistant", "content": content, **(reasoning_fields(reasoning) if reasoning else {})}
        said, opened = self._written({**message, "tool_calls": self.tool_calls(calls)} if calls else message)
        if said.startswith(opened):
            return said.removeprefix(opened)
        _, after, gap = self.padding
        thought = f"{reasoning}{after}{self.reasoning.closing}{gap}" if opens_reasoning(opened) else ""
        return thought + self._after_reasoning(said).lstrip()

    def render_call(self, call: Call) -> str:
        return self.write_calls(self.tool_calls([call]))

    def write_calls(self, tool_calls: list[Message]) -> str:
        return self._after_reasoning(self._written({"role": "assistant", "content": "", "tool_calls": tool_calls})[0])

    def tool_calls(self, calls: Sequence[Call], numbers: Iterator[int] | None = None) -> list[Message]:
        """OpenAI's form of the calls, as this template takes it. `numbers` counts a conversation's calls."""
        written = []
        for call, number in zip(calls, numbers or count(), strict=False):
            arguments = dict(call.arguments)
            given = json.dumps(arguments, ensure_ascii=False) if self._arguments_as_text else arguments
            # Mistral's template takes only ids of nine letters and digits.
            identifier = f"functions.{call.name}:{number}" if self._ids_name_tools else f"call{number + 1:05}"
            written.append({"type": "function", "id": identifier, "function": {"name": call.name, "arguments": given}})
        return written

    def needs_stand_in(self, said: str) -> bool:
        """Whether the template would garble these calls, or their results, if it were given them as text."""
        return self._needs_calls or (self.writes_calls and self.knows_reasoning and self.reasoning.closing in said)

    def stand_in(
        self, results: Sequence[Message], said: str = "", numbers: Iterator[int] | None = None
    ) -> tuple[Message, list[Message]]:
        """A message with a call for each result, under any ids that the model wrote, and the results with those ids."""
        calls = self.tool_calls([Call(each.get("name") or "unknown", {"text": _SAID}) for each in results], numbers)
        if len(ids := _WRITTEN_ID.findall(said)) == len(calls):
            calls = [call | {"id": defuse("".join(id), self._marker)} for call, id in zip(calls, ids, strict=True)]
        return {"role": "assistant", "content": "", "tool_calls": calls}, list(map(answering, calls, results))

    def apply(self, messages: Sequence[Message], tools: Any = None, generation_prompt: bool = True) -> str:
        messages = [
            own if self._takes_text and not own.get("images") else own | {"content": content_parts(own)}
            for own in messages
        ]
        try:
            return self._tokenizer.apply_chat_template(
                messages, tools=tools, add_generation_prompt=generation_prompt, tokenize=False, **self._options
            )
        except Exception as error:  # A template is a program.
            roles = ", ".join(message["role"] for message in messages)
            raise InputError(f"the model's chat template fails on messages from {roles}: {error}") from error

    def _probe_calls(self) -> str:
        """Learns how the template takes calls, and returns its text after one, through the result."""
        self.writes_calls = self._needs_calls = False
        for self._arguments_as_text in (False, True):  # DeepSeek V3's template takes only text.
            stand_in, results = self.stand_in([_RESULT])
            with suppress(InputError):
                if _SAID in (said := self.write_calls(stand_in["tool_calls"])):
                    self.writes_calls, self._call_tail = True, said.partition(_SAID)[2]
                    as_text = self._try([_QUESTION, {"role": "assistant", "content": said}, _RESULT])
                    self._needs_calls = as_text != self._try([_QUESTION, stand_in, *results])
                    return self._after_calls([_RESULT])
        self._arguments_as_text = self._needs_calls = False
        return ""

    def _probe_reasoning(self) -> None:
        apart = self._try([_QUESTION, _ANSWER | reasoning_fields(_THOUGHT)], generation_prompt=False)
        found = re.search(rf"(\s*){_THOUGHT}(\s*)\S*?(\s*){_SAID}", apart)
        self.padding = found.groups() if found else ("\n", "\n", "\n\n")
        """The white space before the reasoning, after it, and after its closing marker."""
        inline = _ANSWER | {"content": f"{self.reasoning.opening}{_THOUGHT}{self.reasoning.closing}{_SAID}"}
        self.knows_reasoning = bool(found) or _THOUGHT not in (self._try([_QUESTION, inline, _QUESTION]) or _THOUGHT)

    def _written(self, message: Message) -> tuple[str, str]:
        """The text of a message of the model's without its end token, and the reasoning markers that end a prompt."""
        whole = self.apply([_QUESTION, message], generation_prompt=False)
        head = prompt = self.apply([_QUESTION])  # Afresh, as it may hold the date.
        for marker in (self.reasoning.closing, self.reasoning.opening):
            head = head.rstrip().removesuffix(marker) if head.rstrip().endswith(marker) else head
        said = whole[len(commonprefix([whole, head])) :]  # noqa: RUF071
        if self.closing and (markers := self._marker.findall(said)) and said.rstrip().endswith(markers[-1]):
            said = said.rstrip().removesuffix(markers[-1]).removesuffix(self.closing)
        elif self.closing and self.closing in said:  # Plain text follows it, before the next message.
            said = said.rpartition(self.closing)[0]
        return said, prompt[len(head) :]

    def _after_reasoning(self, said: str) -> str:
        _, rest = self.reasoning.split(said, may_start_inside=said.lstrip().startswith(self.reasoning.closing))
        return said if rest == said else rest.removeprefix(self.padding[2])

    def _after_answer(self, messages: Sequence[Message], generation_prompt: bool = True) -> str:
        """The template's text from the end of what the model wrote, through these messages."""
        # A stand-in history costs the same at every turn, and no template can rewrite the real one through it.
        _, found, after = self.apply([_QUESTION, _ANSWER, *messages], None, generation_prompt).partition(_SAID)
        if not found:
            raise InputError("the model's chat template drops the model's earlier messages")
        return after

    def _after_calls(self, messages: Sequence[Message], said: str = "") -> str:
        """The same after calls, for messages that start with their results."""
        stand_in, results = self.stand_in(leading_results(messages), said)
        text = self.apply([_QUESTION, stand_in, *results, *messages[len(results) :]])
        return text.rpartition(_SAID)[2][len(self._call_tail) :]

    def _first_marker(self, text: str) -> str:
        return found[0] if (found := self._marker.match(text.lstrip())) else ""

    def _try(self, messages: Sequence[Message], tools: Any = None, generation_prompt: bool = True) -> str:
        try:
            return self.apply(messages, tools, generation_prompt)
        except InputError:
            return ""


def reasoning_fields(text: str) -> Message:
    return {"reasoning_content": text, "thinking": text}


def leading_results(messages: Sequence[Message]) -> list[Message]:
    return list(takewhile(lambda message: message["role"] == "tool", messages))


def answering(call: Message, result: Message) -> Message:
    return {"name": call["function"]["name"], **result, "tool_call_id": call["id"]}
