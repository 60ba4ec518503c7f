"""One episode's HTTP endpoint. It only checks requests and queues them: the episode's own task answers them."""

import asyncio
import json
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

from verl_agentic import InputError
from verl_agentic_methods.own_agent._request import ApiError, ChatRequest
from verl_agentic_methods.own_agent._response import Choice, chunks, whole

MAX_BODY_BYTES = 32 * 2**20


@dataclass(frozen=True)
class _QueuedRequest:
    request: ChatRequest
    answer: asyncio.Future[list[Choice] | ApiError]


@dataclass
class EpisodeEndpoint:
    base_url: str
    api_key: str = field(default_factory=lambda: f"sk-{secrets.token_urlsafe(24)}")
    queue: asyncio.Queue[_QueuedRequest | None] = field(default_factory=asyncio.Queue)

    async def serve(self, complete: Callable[[ChatRequest], Awaitable[list[Choice]]], until: asyncio.Task[Any]) -> None:
        """Answers the requests one at a time, in the order that they came."""
        until.add_done_callback(lambda _: self.queue.put_nowait(None))
        while (waiting := await self.queue.get()) and not until.done():
            answer: list[Choice] | ApiError
            try:
                answer = await complete(waiting.request)
            except ApiError as error:
                answer = error
            if not waiting.answer.done():
                waiting.answer.set_result(answer)

    async def handle(self, http: web.Request) -> web.Response:
        try:
            return await self._respond(http)
        except ApiError as error:
            body = {"message": str(error), "type": "invalid_request_error", "param": None, "code": error.code}
            return web.json_response({"error": body}, status=error.status)

    async def _respond(self, http: web.Request) -> web.Response:
        given = http.headers.get("Authorization", "").encode(errors="replace")
        if not secrets.compare_digest(given, f"Bearer {self.api_key}".encode()):
            raise ApiError("the API key is not this episode's", "invalid_api_key", 401)
        if (http.method, http.path) == ("GET", "/v1/models"):
            model = {"id": "policy", "object": "model", "created": 0, "owned_by": "verl-agentic"}
            return web.json_response({"object": "list", "data": [model]})
        if (http.method, http.path) != ("POST", "/v1/chat/completions"):
            raise ApiError("only POST /v1/chat/completions and GET /v1/models are served", "unknown_url", 404)
        waiting = _QueuedRequest(ChatRequest.read(await http.read()), asyncio.get_running_loop().create_future())
        self.queue.put_nowait(waiting)
        if isinstance(answer := await waiting.answer, ApiError):
            raise answer
        if not waiting.request.stream:
            return web.json_response(whole(waiting.request, answer))
        events = [*map(json.dumps, chunks(waiting.request, answer)), "[DONE]"]
        return web.Response(text="".join(f"data: {event}\n\n" for event in events), content_type="text/event-stream")


@asynccontextmanager
async def listening(host: str) -> AsyncIterator[EpisodeEndpoint]:
    """An endpoint on a free port, with a key of its own."""
    with _bind(host) as listener:
        url_host = f"[{host}]" if ":" in host else host
        endpoint = EpisodeEndpoint(f"http://{url_host}:{listener.getsockname()[1]}/v1")
        application = web.Application(client_max_size=MAX_BODY_BYTES)
        application.router.add_route("*", "/{path:.*}", endpoint.handle)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.01)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            yield endpoint
        finally:
            await runner.cleanup()


def _bind(host: str) -> socket.socket:
    try:
        return socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"the agent 'own_agent' cannot listen on {host}: {error.strerror}") from None
