"""One session on an OpenEnv server, over its WebSocket."""

import asyncio
from contextlib import suppress
from typing import Any

from verl_agentic import InfrastructureError


class ServerSession:
    """It is called as the `AppSession` in an episode's process is. Make it on the event loop that will use it."""

    def __init__(self, url: str) -> None:
        import aiohttp

        self._url = url.rstrip("/").removesuffix("/ws")
        self._http = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(), raise_for_status=True)
        self._socket: aiohttp.ClientWebSocketResponse | None = None
        self._next: asyncio.Task[Any] | None = None
        """It always waits for a message, or the server's pings would go unanswered while the model thinks."""
        self.is_open = True

    async def call(self, method: str, *arguments: Any) -> Any:
        import aiohttp

        self.is_open = False  # If the caller gives up, the next reply would be to this request.
        try:
            value = await getattr(self, f"_{method}")(*arguments)
        except (aiohttp.ClientError, OSError, TypeError, ValueError, KeyError) as error:
            raise InfrastructureError(f"the OpenEnv server at {self._url} failed: {error!r}") from error
        self.is_open = True
        return value

    async def close(self) -> None:
        import aiohttp

        try:
            if self._socket and self._next and self.is_open:
                with suppress(aiohttp.ClientError, OSError):
                    await self._socket.send_json({"type": "close"})
                    await asyncio.wait_for(self._next, 10)  # The server then has room for another.
        finally:
            if self._next:
                self._next.cancel()
            await self._http.close()

    async def _action_schema(self) -> dict[str, Any]:
        async with asyncio.timeout(120), self._http.get(f"{self._url}/schema") as response:
            return (await response.json())["action"]

    async def _send(self, message: dict[str, Any]) -> dict[str, Any]:
        self._socket = self._socket or await self._http.ws_connect(f"{self._url}/ws", max_msg_size=100 * 2**20)
        with suppress(ConnectionError):  # A server that turns the session away has said why, and closed.
            await self._socket.send_json(message)
        reply = await (self._next or self._socket.receive())
        self._next = asyncio.create_task(self._socket.receive())
        return reply.json()
