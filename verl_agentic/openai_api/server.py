"""A client for an OpenAI-compatible server."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import Any, Self

import aiohttp

from verl_agentic.errors import InfrastructureError, InputError
from verl_agentic.openai_api.address import base_url

CONNECTIONS = 64
SILENCE_SECONDS = 600
BACKOFF_SECONDS = (1.0, 4.0, 16.0)


class RefusalError(InfrastructureError):
    """The server understood a request and turned it down, so asking again is of no use."""


class Server:
    """Use it as an async context manager, which settles on the model and closes the connections."""

    def __init__(self, url: str, model: str | None = None, api_key_env: str = "OPENAI_API_KEY") -> None:
        try:
            self.url = base_url(url)
        except ValueError as error:
            raise InputError(f"--endpoint: {error}") from None
        self.model, self._api_key_env = model, api_key_env

    def open(self) -> None:
        """Enough for a named model. Call it on the event loop that will make the requests."""
        key = os.environ.get(self._api_key_env)
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=CONNECTIONS),
            timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=SILENCE_SECONDS),
            headers={"Authorization": f"Bearer {key}"} if key else {},
        )

    async def __aenter__(self) -> Self:
        self.open()
        try:
            await self._choose_model()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.close()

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

    async def _choose_model(self) -> None:
        try:
            listing = await self._request("models")
        except InfrastructureError as error:
            if self.model and isinstance(error, RefusalError):
                return  # Not every server lists its models.
            raise InputError(f"--endpoint: {error}") from None
        try:
            names = [entry["id"] for entry in listing["data"]]
        except (KeyError, TypeError):
            names = []
        if not self.model and len(names) != 1:
            raise InputError(f"--model: name the model to use. The server lists: {', '.join(names[:20]) or 'none'}")
        self.model = self.model or names[0]

    async def _request(self, route: str, body: Mapping[str, Any] | None = None) -> Any:
        url = f"{self.url}/{route}"
        try:
            async with self._http.request("POST" if body else "GET", url, json=body) as response:
                if response.ok:
                    return await response.json(content_type=None)
                passing = response.status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
                failure = InfrastructureError if passing or response.status >= 500 else RefusalError
                raise failure(f"{url} answered {response.status}: {(await response.text(errors='replace'))[:200]}")
        except (aiohttp.ClientError, TimeoutError) as error:
            raise InfrastructureError(f"{url} gave no answer: {str(error) or 'timed out'}") from error
        except ValueError as error:
            raise InfrastructureError(f"{url} did not answer in JSON") from error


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
