"""Anthropic's Messages API."""

import json
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, PositiveInt

from verl_agentic import ToolSpec
from verl_agentic_methods.own_agent._chat_api import Format
from verl_agentic_methods.own_agent._exchange import (
    ApiError,
    Body,
    ChatMessage,
    Choice,
    CompletionBody,
    FunctionCall,
    Json,
    Request,
    Stops,
    Text,
    ToolCall,
    ToolChoice,
    UnsupportedError,
    as_list,
    check_results,
    event,
    refuse_used,
    tool_spec,
)

_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
_ERROR_TYPES = {401: "authentication_error", 404: "not_found_error", 413: "request_too_large"}


class _Text(Body):
    text: str


class _ToolUse(Body):
    id: str
    name: str
    input: Json


class _ToolResult(Body):
    tool_use_id: str
    content: Text = ""


def _as_blocks(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class _Message(BaseModel):
    role: Literal["user", "assistant", "system"]
    content: Annotated[list[Json], BeforeValidator(_as_blocks)]

    def split(self, where: str) -> list[ChatMessage]:
        """Each tool result is a message of its own, before what else the user says."""
        texts, calls, results = [], [], []
        for index, block in enumerate(self.content):
            place = f"{where}.content.{index}"
            match block.get("type"), self.role:
                case "text", _:
                    texts.append(_Text.read(block, place).text)
                case "image", "user":
                    texts.append(_ToolResult.read({"tool_use_id": "", "content": [block]}, place).content)
                case "tool_use", "assistant":
                    use = _ToolUse.read(block, place)
                    calls.append(ToolCall(id=use.id, function=FunctionCall(name=use.name, arguments=use.input)))
                case "tool_result", "user":
                    result = _ToolResult.read(block, place)
                    results.append(ChatMessage(role="tool", content=result.content, tool_call_id=result.tool_use_id))
                case "thinking" | "redacted_thinking", _:  # Another model's.
                    pass
                case None | "tool_use" | "tool_result" as kind, _:
                    raise ApiError(f"{place}: a message from the {self.role} cannot have a block of type {kind}")
                case kind, _:
                    raise UnsupportedError(f"{place}: only text and images are served, so a block of type {kind!r:.60}")
        own = ChatMessage(role=self.role, content="\n".join(texts), tool_calls=calls)
        return [*results, own] if texts or not results else results


class _Tool(BaseModel):
    type: str | None = None
    name: str = Field("", min_length=1)
    description: str | None = None
    input_schema: Json | None = None

    def spec(self) -> ToolSpec:
        if self.type not in (None, "custom"):
            raise UnsupportedError(f"only tools with an `input_schema` are served, so one of type {self.type!r:.60}")
        if not self.name or self.input_schema is None:
            raise ApiError("tools: each needs a `name` and an `input_schema`")
        return tool_spec(self.name, self.description, self.input_schema)


class _ToolChoice(BaseModel):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool | None = None

    def read(self) -> ToolChoice:
        if self.type != "tool":
            return ToolChoice("required" if self.type == "any" else self.type, (), not self.disable_parallel_tool_use)
        if not self.name:
            raise ApiError("tool_choice: the type `tool` needs a `name`")
        return ToolChoice("required", [self.name], not self.disable_parallel_tool_use)


class _OutputConfig(BaseModel):
    format: Format | None = None


class _Thread(BaseModel):
    """A conversation that the server keeps, as the SDK's tool runner asks for."""

    type: Literal["create", "continue"]
    previous_message_id: str | None = None


class MessagesBody(CompletionBody):
    messages: list[_Message] = Field(min_length=1)
    system: Text = ""
    tools: Annotated[list[_Tool], BeforeValidator(as_list)] = []
    tool_choice: _ToolChoice | None = None
    output_config: _OutputConfig | None = None
    output_format: Format | None = None
    stop_sequences: Stops = []
    max_tokens: PositiveInt | None = None
    thread: _Thread | None = None
    compaction: Any = None
    mcp_servers: Any = None

    def request(self) -> Request:
        refuse_used({"`compaction`": self.compaction, "`mcp_servers`": self.mcp_servers})
        if self.thread and self.thread.type == "continue":
            self.system, self.tools, earlier = self._recall(self.thread.previous_message_id, "previous_message_id")
            self.messages = earlier + self.messages
        messages = [ChatMessage(role="system", content=self.system)] if self.system else []
        for index, message in enumerate(self.messages):
            for each in message.split(f"messages.{index}"):
                _append(messages, each)
        prefill = messages.pop().content if messages[-1].role == "assistant" and not messages[-1].tool_calls else ""
        wanted = (self.output_config and self.output_config.format) or self.output_format
        return Request(
            self.model,
            check_results(messages),
            [tool.spec() for tool in self.tools],
            (self.tool_choice or _ToolChoice()).read(),
            wanted.answer_schema() if wanted else None,
            prefill,
            self.stop_sequences,
            self.max_tokens,
            self.temperature,
        )

    def response(self, request: Request, choices: Sequence[Choice]) -> Json:
        (choice,) = choices
        text, calls = choice.message.content, choice.message.tool_calls
        content: list[Json] = [{"type": "text", "text": text}] if text or not calls else []
        for call in calls:
            content.append(
                {"type": "tool_use", "id": call.id, "name": call.function.name, "input": call.function.arguments}
            )
        if self.thread:
            said = _Message(role="assistant", content=content)
            self._stored[f"msg_{request.id}"] = self.system, self.tools, [*self.messages, said]
        return {
            "id": f"msg_{request.id}",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": content,
            "stop_reason": "stop_sequence" if choice.stop_string else _STOP_REASONS[choice.finish_reason],
            "stop_sequence": choice.stop_string or None,
            "usage": {"input_tokens": choice.prompt_tokens, "output_tokens": choice.completion_tokens},
        }

    def events(self, response: Json) -> Iterator[str]:
        ending = {key: response[key] for key in ("stop_reason", "stop_sequence")}
        begun: Json = dict.fromkeys(ending) | {"content": [], "usage": response["usage"] | {"output_tokens": 0}}
        yield event({"type": "message_start", "message": response | begun})
        for index, block in enumerate(response["content"]):
            if block["type"] == "text":
                empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
            else:
                empty = block | {"input": {}}
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            yield event({"type": "content_block_start", "index": index, "content_block": empty})
            yield event({"type": "content_block_delta", "index": index, "delta": delta})
            yield event({"type": "content_block_stop", "index": index})
        yield event({"type": "message_delta", "delta": ending, "usage": response["usage"]})
        yield event({"type": "message_stop"})


def error_body(error: ApiError) -> Json:
    kind = _ERROR_TYPES.get(error.status, "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": str(error), "code": error.code}}


def _append(messages: list[ChatMessage], new: ChatMessage) -> None:
    """This API joins neighbours of one role. The model's own are one text, as a prefill and what it added are."""
    if not messages or new.role == "tool" or messages[-1].role != new.role:
        messages.append(new)
    else:
        messages[-1].content += new.content if new.role == "assistant" else f"\n\n{new.content}"
        messages[-1].tool_calls += new.tool_calls
