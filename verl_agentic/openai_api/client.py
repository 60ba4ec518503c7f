"""A client for an OpenAI-compatible server."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import Any

import aiohttp

from verl_agentic.errors import InfrastructureError, InputError
from verl_agentic.openai_api.address import base_url

CONNECTIONS = 64
SILENCE_SECONDS = 600
BACKOFF_SECONDS = (1.0, 4.0, 16.0)


class RefusalError(InfrastructureError):
    """The server understood a request and turned it down, so asking again is of no use."""


class OpenAiClient:
    """Call `open` on the event loop that will make the requests, and `aclose` after the last."""

    def __init__(self, url: str, model: str | None, api_key_env: str | None) -> None:
        """A key is sent only if its variable is named, so that no server gets one that is meant for another."""
        self.url, self.model = base_url(url), model
        self._key = os.environ.get(api_key_env, "").strip() if api_key_env else None
        if self._key == "":
            raise InputError(f"the environment variable {api_key_env}, which should hold the server's key, is not set")

    def open(self) -> None:
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=CONNECTIONS),
            timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=SILENCE_SECONDS),
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
        )

    async def aclose(self) -> None:
        await self._http.close()

    async def list_models(self) -> list[str]:
        listing = await self._request("models")
        try:
            return [entry["id"] for entry in listing["data"]]
        except (KeyError, TypeError):
            return []

    async def complete(self, route: str, request: Mapping[str, Any]) -> dict[str, Any]:
        """The response's first choice."""
        return await _retrying(lambda: self._choice(route, request))

    async def post(self, route: str, request: Mapping[str, Any]) -> Any:
        return await _retrying(lambda: self._request(route, {"model": self.model, **request}))

    async def _choice(self, route: str, request: Mapping[str, Any]) -> dict[str, Any]:
        match await self._request(route, {"model": self.model, **request}):
            case {"choices": [dict(choice), *_]}:
                return choice
        raise InfrastructureError(f"{self.url}/{route} answered without `choices`")

    async def _request(self, route: str, body: Mapping[str, Any] | None = None) -> Any:
        url = f"{self.url}/{route}"
        try:
            async with self._http.request("POST" if body else "GET", url, json=body) as response:
                if response.ok:
                    return await response.json(content_type=None)
                raise await self._failure(url, response)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise InfrastructureError(f"{url} gave no answer: {str(error) or 'timed out'}") from error
        except ValueError as error:
            raise InfrastructureError(f"{url} did not answer in JSON") from error

    async def _failure(self, url: str, response: aiohttp.ClientResponse) -> InfrastructureError:
        message = f"{url} answered {response.status}: {(await response.text(errors='replace'))[:200]}"
        if response.status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS) or response.status >= 500:
            return InfrastructureError(message)
        if response.status == HTTPStatus.UNAUTHORIZED and not self._key:
            message += " (No key was sent. Name its variable in a side model's `api_key_env`, or eval's --api-key-env.)"
        return RefusalError(message)


async def _retrying(ask: Callable[[], Awaitable[Any]]) -> Any:
    """A failure that may pass is tried again."""
    for pause in BACKOFF_SECONDS:
        try:
            return await ask()
        except RefusalError:
            raise
        except InfrastructureError:
            await asyncio.sleep(pause)
    return await ask()
