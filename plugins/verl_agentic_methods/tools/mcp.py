import asyncio
import contextlib
import json
import os
import shutil
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from verl_agentic import Call, InfrastructureError, InputError, Result, Setup, Task, Tool, ToolSession, ToolSpec
from verl_agentic_methods._shared.loading import require_extra
from verl_agentic_methods.tools._http import ServerUrl
from verl_agentic_methods.tools._mcp_connection import Connection


class Mcp(Tool):
    """The tools of an MCP server: one that `command` starts, or one at `url`. The server is not sandboxed."""

    name = "mcp"
    images_are_optional = True

    command: list[str] | None = Field(None, min_length=1)
    """A program and its arguments. Each rollout worker starts it, and talks to it over stdio."""
    env: dict[str, str] = Field(default_factory=dict)
    """Environment variables for the program, which inherits only a few such as HOME and PATH."""
    url: ServerUrl | None = None
    """A streamable HTTP endpoint, which usually ends in `/mcp`."""
    headers: dict[str, str] = Field(default_factory=dict)
    """Sent with each HTTP request."""
    api_key_env: str | None = Field(None, min_length=1)
    """The environment variable that holds a key: a `url` gets it as a bearer token, and a `command` inherits it."""
    only: list[str] | None = Field(None, min_length=1)
    """The server's tools that the model can call. By default, all."""
    forking: Literal["stateless", "replay", "never"] = "stateless"
    """With `stateless`, episodes share a connection. With `replay` or `never`, each has its own, and so its state."""
    connect_timeout: PositiveFloat = 60.0
    """Seconds that the server has to start and answer."""

    _shared: Connection | None = None
    _repeatable: frozenset[str] = frozenset()
    """The tools that the server marks as read-only or idempotent."""

    @model_validator(mode="after")
    def _has_one_server(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either `command` or `url`")
        if (self.url and self.env) or (self.command and self.headers):
            raise ValueError("`env` goes with `command`, and `headers` with `url`")
        return self

    def check(self, setup: Setup) -> None:
        require_extra("mcp", "mcp")
        if self.command and not shutil.which(self.command[0], path=self.env.get("PATH")):
            raise ValueError(f"there is no program '{self.command[0]}'")

    def forks(self) -> Literal["stateless", "replay", "never"]:
        return self.forking

    async def setup(self) -> list[ToolSpec]:
        if self.api_key_env and not os.environ.get(self.api_key_env):
            raise InputError(f"the environment variable {self.api_key_env}, for the MCP server's key, is not set")
        self._shared = Connection(self._connect)
        client = await self._shared.client()
        pages = [await client.list_tools()]
        while pages[-1].next_cursor:
            pages.append(await client.list_tools(cursor=pages[-1].next_cursor))
        if self.forking != "stateless":
            await self._shared.close()
        tools = {tool.name: tool for page in pages for tool in page.tools}
        if missing := [name for name in self.only or () if name not in tools]:
            raise InputError(f"the MCP server has no tool '{missing[0]}'. It has: {', '.join(tools) or 'none'}.")
        hints = {name: tool.annotations for name, tool in tools.items() if tool.annotations}
        self._repeatable = frozenset(name for name, its in hints.items() if its.read_only_hint or its.idempotent_hint)
        return [ToolSpec(name, tools[name].description or "", tools[name].input_schema) for name in self.only or tools]

    async def teardown(self) -> None:
        if self._shared:
            await self._shared.close()

    async def open(self, task: Task, seed: int) -> ToolSession:
        if self._shared and self.forking == "stateless":
            return _McpSession(self._shared, shared=True, repeatable=self._repeatable)
        connection = Connection(self._connect)
        try:
            await connection.client()
        except BaseException:
            await connection.close()
            raise
        return _McpSession(connection, shared=False)

    @contextlib.asynccontextmanager
    async def _connect(self) -> AsyncIterator[Any]:
        import httpx2
        from mcp import Client, StdioServerParameters
        from mcp.client.streamable_http import streamable_http_client

        async with asyncio.timeout(self.connect_timeout) as deadline, contextlib.AsyncExitStack() as stack:
            server: Any
            name = self.api_key_env
            if self.command:
                env = self.env | ({name: os.environ[name]} if name else {})
                server = StdioServerParameters(command=self.command[0], args=self.command[1:], env=env)
            else:
                headers = self.headers | ({"Authorization": f"Bearer {os.environ[name].strip()}"} if name else {})
                http = await stack.enter_async_context(httpx2.AsyncClient(headers=headers, timeout=None))
                server = streamable_http_client(str(self.url), http_client=http, keep_open_on_network_error=True)
            client = await stack.enter_async_context(Client(server))
            deadline.reschedule(None)
            yield client


@dataclass
class _McpSession(ToolSession):
    connection: Connection
    shared: bool
    repeatable: frozenset[str] = frozenset()

    async def call(self, call: Call) -> Result:
        if not self.shared and not self.connection.is_open:
            raise InfrastructureError("the connection to the MCP server was lost, with the episode's state")
        reply = await self.connection.call(call.name, dict(call.arguments), call.name in self.repeatable)
        parts = [_text_of_part(part) for part in reply.content]
        if not parts and reply.structured_content is not None:
            parts = [json.dumps(reply.structured_content, ensure_ascii=False)]
        images = [f"data:image;base64,{part.data}" for part in reply.content if part.type == "image"]
        return Result("\n".join(parts), "error" if reply.is_error else "ok", images=images)

    async def close(self) -> None:
        if not self.shared:
            await self.connection.close()


def _text_of_part(part: Any) -> str:
    """The text of a result's part, or of the resource in it. Any other part is only named, as in `[image]`."""
    return getattr(getattr(part, "resource", part), "text", f"[{part.type}]")
