import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PositiveFloat, StringConstraints, model_validator

from verl_agentic import (
    Call,
    CallError,
    InfrastructureError,
    InputError,
    Result,
    Setup,
    Task,
    Tool,
    ToolSession,
    ToolSpec,
    call_in_thread,
)
from verl_agentic_methods._shared.tasks import column
from verl_agentic_methods.environments._guests import openenv
from verl_agentic_methods.environments._keys import seed_of, state_key
from verl_agentic_methods.environments._openenv_socket import ServerSession
from verl_agentic_methods.environments._processes import EpisodeProcess, ForkServer
from verl_agentic_methods.environments._text import ABANDONED
from verl_agentic_methods.tools._http import ServerUrl

_MCP_ACTIONS = ("Action", "CallToolAction", "ListToolsAction")
"""The titles of the action schemas of environments whose actions are MCP tools."""


class OpenEnv(Tool):
    """An OpenEnv environment. The model calls its action, or its MCP tools, and each step's reward is the turn's.

    With `app`, each episode runs the environment in a process of its own, which opens no port and is not sandboxed.
    With `url`, the server must allow a session for every live episode, and play alike for one seed: a fork whose replay
    differs is left out. An observation's `metadata` is never shown.
    """

    name = "openenv"
    is_environment: ClassVar[bool] = True

    app: Annotated[str, StringConstraints(pattern=r"^[\w.]+:\w+$")] | None = None
    """What uvicorn would be given, such as `echo_env.server.app:app`. It is installed, or in the working directory."""
    python: str | None = None
    """The Python that can import `app`, such as `venv/bin/python`, if that is not the one that trains."""
    url: ServerUrl | None = None
    """A running server, such as a container, in place of `app`. This needs no package."""
    reset: dict[str, Any] = Field(default_factory=dict)
    """Arguments for `reset`, besides the seed. A task's `reset` column adds to them."""
    action: str = "act"
    """The name by which the model calls the action."""
    timeout: PositiveFloat = 60.0
    """Seconds after which a step gives a timeout observation."""

    _server: ForkServer | None = None
    _is_mcp: bool = False

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.app is None) == (self.url is None):
            raise ValueError("give either `app` or `url`")
        if self.url and self.python:
            raise ValueError("`python` goes with `app`")
        return self

    def check(self, setup: Setup) -> None:
        server = self._fork_server()
        try:
            for task in setup.tasks:
                self._reset_arguments(task, 0)
            if server:
                server.start()
                server.stop()
        except InputError as error:
            raise ValueError(str(error)) from None

    def forks(self) -> Literal["replay"]:
        return "replay"

    async def setup(self) -> list[ToolSpec]:
        self._server = self._fork_server()
        connection = await self._connect(0)
        try:
            schema = await connection.call("action_schema")
            self._is_mcp = schema.get("title") in _MCP_ACTIONS
            if not self._is_mcp:
                return [self._spec(schema)]
            tools = (await _send(connection, "step", {"type": "list_tools"}))["observation"]["tools"]
            return [ToolSpec(tool["name"], tool["description"], tool["input_schema"]) for tool in tools]
        finally:
            await connection.close()

    async def teardown(self) -> None:
        if self._server:
            await call_in_thread(self._server.stop)

    async def open(self, task: Task, seed: int) -> ToolSession:
        connection = await self._connect(seed_of(task, seed))
        try:
            first = await _send(connection, "reset", self._reset_arguments(task, seed))
        except BaseException:
            await connection.close()
            raise
        opening = _text(first["observation"])
        return _Session(connection, self._is_mcp, opening, state_key(opening))

    def _fork_server(self) -> ForkServer | None:
        return ForkServer(partial(openenv.prepare, self.app), self.python) if self.app else None

    async def _connect(self, seed: int) -> EpisodeProcess | ServerSession:
        if self._server and self.app:
            return await self._server.open(partial(openenv.AppSession, self.app), seed)
        return ServerSession(str(self.url))

    def _reset_arguments(self, task: Task, seed: int) -> dict[str, Any]:
        own = given = column(task, "reset", None) or {}
        with suppress(ValueError):
            own = json.loads(given) if isinstance(given, str) else given
        if not isinstance(own, Mapping):
            raise InputError(f"the `reset` of task {task.id} must be an object of arguments, not {given!r:.40}")
        # A parquet file gives each row the keys of all the others, with nulls.
        return {"seed": seed_of(task, seed), **self.reset, **{k: v for k, v in own.items() if v is not None}}

    def _spec(self, schema: dict[str, Any]) -> ToolSpec:
        parameters = {key: value for key, value in schema.items() if key not in ("title", "description")}
        parameters["properties"] = {name: each for name, each in schema["properties"].items() if name != "metadata"}
        return ToolSpec(self.action, schema.get("description") or "Takes one action in the environment.", parameters)


@dataclass
class _Session(ToolSession):
    connection: EpisodeProcess | ServerSession
    is_mcp: bool
    opening: str
    state: str

    async def call(self, call: Call) -> Result:
        if not self.connection.is_open:
            return ABANDONED
        action = dict(call.arguments)
        if self.is_mcp:
            action = {"type": "call_tool", "tool_name": call.name, "arguments": action}
        step = await _send(self.connection, "step", action)
        observation = step["observation"]
        text, failed = _tool_result(observation) if self.is_mcp else (_text(observation), False)
        return Result(text, "error" if failed else "ok", float(step["reward"] or 0), step["done"], state_key(text))

    async def close(self) -> None:
        await self.connection.close()


class ExecutionError(Exception):
    """The environment raised an exception."""


async def _send(connection: EpisodeProcess | ServerSession, kind: str, data: dict[str, Any]) -> dict[str, Any]:
    reply = await connection.call("send", {"type": kind, "data": data})
    if reply["type"] != "error":
        return reply["data"]
    match reply["data"]:
        case {"code": "VALIDATION_ERROR", "errors": errors}:
            raise CallError("; ".join(f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in errors))
        case {"code": "EXECUTION_ERROR", "message": message}:
            raise ExecutionError(message)
        case {"code": "CAPACITY_REACHED", "message": message}:
            raise InfrastructureError(f"{message} Each live episode needs one: raise the server's max_concurrent_envs")
        case other:
            raise InfrastructureError(f"the environment failed: {other.get('message')}")


def _text(observation: Mapping[str, Any]) -> str:
    """Its fields that say something, as JSON. A lone text stands by itself."""
    fields = {name: value for name, value in observation.items() if name != "metadata" and value not in (None, "")}
    match list(fields.values()):
        case []:
            return ""
        case [str(text)]:
            return text
    return json.dumps(fields, ensure_ascii=False)


def _tool_result(observation: Mapping[str, Any]) -> tuple[str, bool]:
    """The text of an MCP tool's result, and whether it failed."""
    match observation:
        case {"error": {"error_type": "transport_error", "message": message}}:
            raise InfrastructureError(message)
        case {"error": {"message": message}}:
            return f"Error: {message}", True
        case {"result": {"content": list(parts)} as result}:
            return "\n".join(part.get("text", f"[{part.get('type')}]") for part in parts), bool(result.get("is_error"))
    return _text({name: value for name, value in observation.items() if name != "tool_name"}), False
