"""Converts an agent's requests to episode turns. A request that extends a conversation extends its row."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from verl_agentic import (
    Call,
    InputError,
    LiveEpisode,
    Message,
    Result,
    StopReason,
    ToolManager,
    Turn,
    add_to_message,
)
from verl_agentic_methods.own_agent._exchange import (
    ApiError,
    ChatMessage,
    Choice,
    FunctionCall,
    Request,
    ToolCall,
    UnsupportedError,
)
from verl_agentic_methods.own_agent._formats import format_instruction, json_opening, only_json
from verl_agentic_methods.own_agent._images import split, with_images_apart


@dataclass(eq=False)
class Reply:
    """A turn that answered a request. A later request may extend their conversation."""

    request: Request
    turn: Turn
    said: ChatMessage
    """The turn as a message. Unlike the one that the agent got, it has the prefill and stop string, as the row does."""
    extended: bool = False

    def has_id(self, identifier: str) -> bool:
        """Whether that is the id of its response, or of one of its calls."""
        return identifier.endswith(self.request.id) or any(call.id == identifier for call in self.said.tool_calls)

    def continuation(self, request: Request) -> list[ChatMessage]:
        """The request's messages after this conversation, if it starts with it."""
        own, count = self.request, len(self.request.messages)
        same_prompt = (request.specs, request.schema, request.messages[:count]) == (own.specs, own.schema, own.messages)
        if self.extended or not same_prompt or not request.messages[count:]:
            return []
        echo, *rest = request.messages[count:]
        same_calls = [call.function for call in echo.tool_calls] == [call.function for call in self.said.tool_calls]
        same = echo.role == "assistant" and same_calls and echo.content.strip() == self.said.content.strip()
        return rest if same else []


@dataclass
class Conversations:
    """Answers the requests of one episode."""

    live: LiveEpisode
    replies: list[Reply] = field(default_factory=list)
    """In the order that they were given."""
    _callers: dict[str, Turn] = field(default_factory=dict)
    """By a call's id, the turn that made it."""

    @property
    def _manager(self) -> ToolManager:
        return self.live.tree.tool_manager

    async def complete(self, request: Request) -> list[Choice]:
        self.live.offer(request.specs)
        self._note_results(request.messages)
        return [await self._choice(request) for _ in range(request.n)]

    async def _choice(self, request: Request) -> Choice:
        live = self.live
        self._refuse_if_no_turn_is_left()
        try:
            turn = await self._sample(request, None if self._extend(request) else self._context(request))
            while not await live.admit():  # The agent never sees a turn that a guard refuses.
                turn = await self._sample(request, None)
        except InputError as error:  # The chat template cannot show these messages, or no call can be forced.
            has_images = any(split(message.content)[1] for message in request.messages)
            raise UnsupportedError(f"{error}, so it") if has_images else ApiError(str(error)) from None
        said = self._as_message(turn, request)
        self.replies.append(Reply(request, turn, said))
        content = said.content.split(request.prefill, 1)[-1] if request.prefill else said.content
        stop = max((stop for stop in request.stop if content.endswith(stop)), key=len, default="")
        *_, row = live.episode.rows()
        tokens = len(row[0].prompt.ids if row[0].prompt else ()) + sum(each.tokens for each in row)
        return Choice(
            said.model_copy(update={"content": content.removesuffix(stop)}),
            "length" if live.turn_cut_off else "tool_calls" if said.tool_calls else "stop",
            tokens - turn.action_tokens,
            turn.action_tokens,
            "" if said.tool_calls else stop,
        )

    async def _sample(self, request: Request, context: list[Message] | None) -> Turn:
        self._refuse_if_no_turn_is_left()
        turn = await self.live.generate(
            context,
            says=request.prefill or ("" if request.specs else json_opening(request.schema)),
            calls=request.forced_tools,
            stop=() if request.forced_tools else request.stop,
            max_tokens=request.max_tokens,
            cut_off_ends=False,
        )
        self._refuse_if_ended()
        specs, choice = self.live.specs, request.tool_choice
        parsed = self._manager.parse(turn.speech, specs) if specs and not self.live.turn_cut_off else []
        turn.calls = [
            replace(call, error=f"tool_choice allows only {', '.join(choice.names)}")
            if choice.names and call.name not in choice.names and not call.error
            else call
            for call in (parsed if choice.parallel else parsed[:1])
        ]
        return turn

    def _refuse_if_no_turn_is_left(self) -> None:
        if len(self.live.episode.turns) >= self.live.tree.max_turns:
            self.live.end(StopReason.TURN_LIMIT)
        self._refuse_if_ended()

    def _refuse_if_ended(self) -> None:
        if self.live.episode.stop is StopReason.TURN_LIMIT:
            raise ApiError(f"the episode has reached agentic.max_turns={self.live.tree.max_turns}", "turn_limit")
        if self.live.done:
            raise ApiError("the episode has no room for more tokens", "context_length_exceeded")

    def _extend(self, request: Request) -> bool:
        """Adds the request's new messages to the longest conversation that it extends, if there is one."""
        for earlier in sorted(self.replies, key=lambda each: -len(each.request.messages)):
            if new := earlier.continuation(request):
                if any(message.role == "assistant" for message in new):
                    return False
                earlier.extended = True
                self.live.return_to(earlier.turn)
                only_results = all(message.role == "tool" and not split(message.content)[1] for message in new)
                self.live.reply((self._results if only_results else self._for_template)(new, request.messages))
                return True
        return False

    def _context(self, request: Request) -> list[Message]:
        """The messages that start a new row.

        Unless the chat template describes the tools, the manager's instructions do. What those say without any tool
        is about the answer's form, which is left to the agent.
        """
        on_tools = self._manager.instructions(self.live.specs).replace(self._manager.instructions({}), "").strip()
        messages = add_to_message(self._for_template(request.messages, request.messages), "system", on_tools)
        return add_to_message(messages, "system", format_instruction(request.schema))

    def _for_template(self, messages: Sequence[ChatMessage], history: Sequence[ChatMessage]) -> list[Message]:
        """Calls and results are written as the tool manager has them.

        A manager may put results inside the model's message. The model's next message then continues that one.
        """
        shown: list[Message] = []
        inline_results: str | None = None  # Those that belong at the end of the last message shown.
        for is_result, run in groupby(messages, key=lambda message: message.role == "tool"):
            if not is_result:
                for message in map(self._template_message, run):
                    if inline_results is not None:
                        shown[-1]["content"] += inline_results
                        if message["role"] == "assistant":
                            message["content"] = shown.pop()["content"] + message["content"]
                    shown.append(message)
                    inline_results = None
            elif isinstance(reply := self._results(list(run), history), list):
                shown += reply
            elif shown and shown[-1]["role"] == "assistant":
                inline_results = reply
            else:
                shown.append({"role": "user", "content": reply})
        if inline_results is not None:  # A prompt cannot end inside the model's message.
            shown.append({"role": "user", "content": inline_results})
        return list(map(with_images_apart, shown))

    def _template_message(self, message: ChatMessage) -> Message:
        if not message.tool_calls:
            return {"role": message.role, "content": message.content}
        if self._manager.uses_template:
            return message.model_dump(exclude={"tool_call_id"})
        if turn := self._callers.get(message.tool_calls[0].id):
            return {"role": message.role, "content": turn.text}
        raise ApiError(f"the {self._manager} can only show tool calls that the model made in this episode")

    def _results(self, results: Sequence[ChatMessage], messages: Sequence[ChatMessage]) -> str | list[Message]:
        names = {call.id: call.function.name for message in messages for call in message.tool_calls}
        calls = [Call(names.get(result.tool_call_id or "", "")) for result in results]
        return self._manager.reply(calls, [Result(result.content) for result in results])

    def _as_message(self, turn: Turn, request: Request) -> ChatMessage:
        """A turn with a malformed call is passed on as text, as inference servers do."""
        if not turn.calls or any(call.error for call in turn.calls):
            turn.results = [
                Result(f"Error: {call.error or 'another call is malformed'}", "invalid") for call in turn.calls
            ]
            text = turn.speech if turn.calls else only_json(turn.speech, request.schema)
            return ChatMessage(role="assistant", content=text)
        calls = []
        for call in turn.calls:
            identifier = f"call{len(self._callers):05}"  # Mistral's template takes only nine letters and digits.
            self._callers[identifier] = turn
            calls.append(ToolCall(id=identifier, function=FunctionCall(name=call.name, arguments=dict(call.arguments))))
        start, _ = next(iter(self._manager.call_spans(turn.speech, self.live.specs)), (0, 0))
        return ChatMessage(role="assistant", content=turn.speech[:start].strip(), tool_calls=calls)

    def _note_results(self, messages: Sequence[ChatMessage]) -> None:
        """Records a turn's results, once a request has one for each of its calls."""
        texts = {message.tool_call_id: message.content for message in messages if message.role == "tool"}
        unanswered = {id(turn): turn for turn in self._callers.values() if not turn.results}
        for turn in unanswered.values():
            own = [identifier for identifier, caller in self._callers.items() if caller is turn]
            if texts.keys() >= set(own):
                turn.results = [Result(text, images=images) for text, images in (split(texts[each]) for each in own)]
