"""What an agent asks for and what it gets, whichever API it speaks."""

import json
import uuid
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from verl_agentic import ImageError, ToolSpec
from verl_agentic_methods.own_agent import _images

Json = dict[str, Any]
POLICY = "policy"
"""The model name that is always the policy's."""


class ApiError(Exception):
    """An error response, which the agent gets in place of a completion."""

    def __init__(self, message: str, code: str = "invalid_request", status: int = 400) -> None:
        super().__init__(message)
        self.code, self.status = code, status


class UnsupportedError(ApiError):
    """The agent uses a part of its API that is not served. If it crashes on that, the model is not to blame."""

    def __init__(self, feature: str) -> None:
        super().__init__(f"{feature} cannot be used in training", "unsupported")


class RecipeError(ApiError):
    """The recipe doesn't say what the request means. It stops the run, even if the agent goes on."""


def _as_text(content: Any) -> Any:
    if not isinstance(content, list):
        return "" if content is None else content
    if any(pictures := [isinstance(part, dict) and part.get("type") in _images.PART_TYPES for part in content]):
        parts = zip(content, pictures, strict=True)
        try:
            return "".join(_images.as_text(part) if is_picture else _as_text([part]) for part, is_picture in parts)
        except ImageError as error:
            raise UnsupportedError(f"{error}, so it") from None
    for part in content:
        if not isinstance(part, dict) or not isinstance(part.get("text"), str):
            if isinstance(part, dict) and part.get("type") not in (None, "text", "input_text", "output_text"):
                raise UnsupportedError(f"only text and images are served, so content of type {part['type']!r:.60}")
            raise ValueError("each part must be an object with its `text`")
    return "\n".join(part["text"] for part in content)


def _as_object(arguments: Any) -> Any:
    try:
        return json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not valid JSON ({error})") from None


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value or []


Text = Annotated[str, BeforeValidator(_as_text)]
"""Text, given whole or in parts, with any images inside it."""
Role = Annotated[
    Literal["system", "user", "assistant", "tool"],
    BeforeValidator(lambda role: "system" if role == "developer" else role),
]
Stops = Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(as_list)]


class FunctionCall(BaseModel):
    name: str
    arguments: Annotated[Json, BeforeValidator(_as_object)] = {}

    @property
    def arguments_text(self) -> str:
        return json.dumps(self.arguments, ensure_ascii=False)


class ToolCall(BaseModel):
    id: str
    type: Literal["function"] = "function"
    function: FunctionCall


class ChatMessage(BaseModel):
    """A request's message, reduced to what the model sees, so that two that look the same to it are equal."""

    role: Role
    content: Text = ""
    tool_calls: Annotated[list[ToolCall], BeforeValidator(as_list)] = []
    tool_call_id: str | None = None


def tool_spec(name: str, description: str | None, parameters: Json | None) -> ToolSpec:
    parameters = parameters or {"type": "object", "properties": {}}
    for key, kind, word in [("properties", dict, "an object"), ("required", list, "a list")]:
        if not isinstance(parameters.get(key) or kind(), kind):
            raise ApiError(f"tools: in the schema of '{name}', `{key}` must be {word}")
    return ToolSpec(name, description or "", parameters)


@dataclass(frozen=True)
class ToolChoice:
    mode: Literal["none", "auto", "required"] = "auto"
    names: Sequence[str] = ()
    """The tools that may be called, if not all."""
    parallel: bool = True


@dataclass(frozen=True)
class Request:
    """A request for a completion."""

    model: str
    messages: list[ChatMessage]
    tools: Sequence[ToolSpec] = ()
    tool_choice: ToolChoice = field(default_factory=ToolChoice)
    schema: Json | None = None
    """The JSON Schema of the answer. If it is empty, any JSON object will do."""
    prefill: str = ""
    """The start of the reply, written by the agent."""
    stop: Sequence[str] = ()
    max_tokens: int | None = None
    temperature: float | None = None
    """Only a side model heeds it: the policy's sampling is the recipe's."""
    n: int = 1
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    """The response's id ends with it."""

    def __post_init__(self) -> None:
        names = [tool.name for tool in self.tools]
        if not self.messages:
            raise ApiError("the request has no message to answer")
        if len(set(names)) < len(names):
            raise ApiError(f"tools: two have the name '{max(names, key=names.count)}'")
        if unknown := [name for name in self.tool_choice.names if name not in names]:
            raise ApiError(f"tool_choice: it names '{unknown[0]}', but the tools are: {', '.join(names) or 'none'}")
        if self.tool_choice.mode == "required" and not names:
            raise ApiError("tool_choice: it forces a call, but the request has no tools")
        if self.prefill and (self.tool_choice.mode == "required" or self.schema is not None):
            raise ApiError("a last message from the assistant cannot be continued under a forced tool_choice or format")

    @property
    def specs(self) -> list[ToolSpec]:
        """The tools that the model is told of. A forced call leaves them all, so that the row can go on."""
        mode, names = self.tool_choice.mode, self.tool_choice.names
        return [] if mode == "none" else [t for t in self.tools if mode == "required" or t.name in names or not names]

    @property
    def forced_tools(self) -> Sequence[str]:
        """The tools of which the reply must call one."""
        return self.tool_choice.names or [t.name for t in self.tools] if self.tool_choice.mode == "required" else ()


@dataclass(frozen=True)
class Choice:
    """One reply to a request."""

    message: ChatMessage
    finish_reason: Literal["stop", "length", "tool_calls"]
    prompt_tokens: int
    completion_tokens: int
    stop_string: str = ""
    """The request's stop string that ended it."""


class Body(BaseModel):
    """The JSON of a request, read and checked."""

    @classmethod
    def read(cls, given: bytes | Json, where: str = "") -> Self:
        try:
            return cls.model_validate_json(given) if isinstance(given, bytes) else cls.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(filter(None, [where, *map(str, first["loc"])]))
            raise ApiError(": ".join(filter(None, [place, first["msg"].removeprefix("Value error, ")]))) from None


class CompletionBody(Body):
    """One API's request for a completion, and its response. Fields that it doesn't declare are ignored."""

    model: str = POLICY
    stream: bool | None = None
    temperature: float | None = Field(None, ge=0, allow_inf_nan=False)
    _stored: Json

    def following(self, stored: Json) -> Self:
        """Lets it refer to what the episode's earlier requests in this API stored by id, and add to that."""
        self._stored = stored
        return self

    @abstractmethod
    def request(self) -> Request: ...

    @abstractmethod
    def response(self, request: Request, choices: Sequence[Choice]) -> Json: ...

    @abstractmethod
    def events(self, response: Json) -> Iterator[str]:
        """The same response as server-sent events."""

    def _recall(self, identifier: Any, where: str) -> Any:
        if str(identifier) not in self._stored:
            raise ApiError(f"{where}: {identifier!r:.80} is not an id of this episode", "not_found")
        return self._stored[identifier]


def check_results(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    """Refuses a result without its call, the sign of a history that the agent believes the server to have."""
    calls = {call.id for message in messages for call in message.tool_calls}
    for message in messages:
        if message.role == "tool" and message.tool_call_id not in calls:
            raise ApiError(f"the request has a result for the call {message.tool_call_id!r:.80}, but not that call")
    return list(messages)


def event(data: Json) -> str:
    """A server-sent event, named by its `type` if it has one."""
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"


def refuse_used(features: Json) -> None:
    for feature, used in features.items():
        if used:
            raise UnsupportedError(feature)
