"""A client for an OpenAI-compatible server, on the `openai` SDK, which is imported late as that takes a second."""

import asyncio
import ipaddress
import json
import os
import re
import ssl
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from verl_agentic.errors import InfrastructureError, InputError
from verl_agentic.vision.images import for_chat_api

CONNECTIONS = 64
RETRIES = 6
"""The SDK's pauses between them add up to about 20 seconds. It waits up to two minutes for a `Retry-After`."""

_TOO_LONG = re.compile(r"(?i)context.(?:length|window|size)|model length|(?:prompt|input).{0,40}too (?:long|large)")
_LIMIT_TOO_HIGH = re.compile(r"(?i)max_\w*tokens.{0,80}(?:too large|range|than|at most|maximum|exceed|<=|>)")
_LIMIT_RENAMED = re.compile(r"(?i)max_completion_tokens|supported.{0,40}max_tokens|max_tokens.{0,40}supported")
_OPTIONAL_FIELDS = ("temperature", "top_p", "seed", "logprobs")
"""Those that some models refuse."""


class RefusalError(InfrastructureError):
    """The server understood a request and turned it down, so asking again is of no use."""

    def __init__(self, message: str, status: int = 400, body: str = "") -> None:
        super().__init__(message)
        self.status, self.body = status, body

    @property
    def too_long(self) -> bool:
        """Whether the request doesn't fit in the model's context."""
        return self.status == 413 or bool(_TOO_LONG.search(self.body))


def base_url(url: str) -> str:
    """The address that routes are appended to. Raises ValueError if `url` is none."""
    try:
        address = urlsplit(url)
        valid = address.scheme in ("http", "https") and address.hostname and address.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ValueError(f"expected an address such as http://127.0.0.1:8000/v1, got '{url}'")
    return url.rstrip("/") + ("" if address.path.strip("/") else "/v1")


def _is_nearby(url: str) -> bool:
    """Whether the address is this machine's or a private network's, or a name that only such a network knows."""
    host = urlsplit(url).hostname or ""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".localhost", ".local", ".internal", ".svc"))


class OpenAiClient:
    """Requests to one server. Call `open` before the first, and make them all on one event loop."""

    def __init__(self, url: str, model: str | None, api_key_env: str | None) -> None:
        """A key is sent only if its variable is named, so that no server gets one that is meant for another."""
        self.url, self.model = base_url(url), model
        self.refused: set[str] = set()
        """The fields that chat requests go without, since the server has turned them down."""
        self._key = os.environ.get(api_key_env, "").strip() if api_key_env else None
        if self._key == "":
            raise InputError(f"the environment variable {api_key_env}, which should hold the server's key, is not set")

    def open(self, is_ours: bool = False) -> None:
        """`is_ours` says that the run has started the server."""
        import openai

        # A proxy that is set up for the internet must not get a cluster's requests.
        is_direct = is_ours or _is_nearby(self.url)
        http = openai.DefaultAsyncHttpxClient(trust_env=not is_direct, verify=ssl.create_default_context())
        self._sdk = openai.AsyncOpenAI(base_url=self.url, api_key="unused", http_client=http)
        self._slots = asyncio.Semaphore(CONNECTIONS)
        # The SDK makes headers of OPENAI_ORG_ID and its like, which are meant for OpenAI alone.
        self._headers: dict[str, Any] = dict.fromkeys(self._sdk.default_headers, openai.omit) | {
            "Accept": "application/json",
            "Content-Type": "application/json",
            "User-Agent": self._sdk.user_agent,
            "Authorization": f"Bearer {self._key}" if self._key else openai.omit,
        }

    async def aclose(self) -> None:
        await self._sdk.close()

    async def list_models(self) -> list[str]:
        match await self._request("models", None, retries=0):
            case {"data": list(entries)}:
                return [entry["id"] for entry in entries if isinstance(entry, dict) and "id" in entry]
        return []

    async def context_length(self) -> int:
        """That of a vLLM server's only model."""
        return (await self._request("models", None, RETRIES))["data"][0]["max_model_len"]

    async def chat(self, request: Mapping[str, Any], max_tokens: int, at_least: int) -> dict[str, Any]:
        """Like `complete` on the chat API, and never without a token limit, since a server may bill for every token.

        A limit that the server finds too high is halved, down to `at_least`. An optional field that it refuses is left
        out, in later requests too if that helps.
        """
        refused, request = set(self.refused), {**request, "messages": for_chat_api(request["messages"])}
        while True:
            sent = {name: value for name, value in request.items() if name.replace("top_log", "log") not in refused}
            # OpenAI's newer models take only the new name, and some servers silently ignore that one.
            sent["max_completion_tokens" if "max_tokens" in refused else "max_tokens"] = max_tokens
            try:
                choice = await self.complete("chat/completions", sent)
            except RefusalError as error:
                named = {name for name in _OPTIONAL_FIELDS if name in sent and name in error.body}
                if error.too_long or _LIMIT_TOO_HIGH.search(error.body):
                    if max_tokens <= at_least:
                        raise
                    max_tokens = max(max_tokens // 2, at_least)
                elif "max_tokens" not in refused and _LIMIT_RENAMED.search(error.body):
                    refused.add("max_tokens")
                elif named:
                    refused |= named
                else:
                    raise
            else:
                self.refused |= refused
                return choice

    async def complete(self, route: str, request: Mapping[str, Any]) -> dict[str, Any]:
        """The response's first choice, with the response's `usage`."""
        match response := await self.post(route, request):
            case {"choices": [dict(choice), *_]}:
                return choice | {"usage": response.get("usage")}
        raise InfrastructureError(f"{self.url}/{route} answered without `choices`")

    async def post(self, route: str, request: Mapping[str, Any]) -> Any:
        return await self._request(route, {"model": self.model, **request}, RETRIES)

    async def _request(self, route: str, body: Mapping[str, Any] | None, retries: int) -> Any:
        import openai

        # vLLM has some routes, such as /classify, beside /v1.
        url = self.url.removesuffix("/v1") + route if route.startswith("/") else f"{self.url}/{route}"
        route = url if route.startswith("/") else route
        options = openai.RequestOptions(headers=self._headers, max_retries=retries)
        try:
            async with self._slots:
                if body is None:
                    return json.loads(await self._sdk.get(route, cast_to=bytes, options=options))
                return json.loads(await self._sdk.post(route, cast_to=bytes, body=body, options=options))
        except openai.APIStatusError as error:
            raise self._failure(url, error.status_code, error.response.text) from error
        except openai.APIError as error:
            raise InfrastructureError(f"{url} gave no answer: {str(error.__cause__ or '') or error}") from error
        except ValueError as error:
            raise InfrastructureError(f"{url} did not answer in JSON") from error

    def _failure(self, url: str, status: int, body: str) -> InfrastructureError:
        body = body.replace(self._key, "***") if self._key else body
        message = f"{url} answered {status}: {body[:200]}"
        if status in (408, 429) or status >= 500:
            return InfrastructureError(message)
        if status == 401 and not self._key:
            message += " (No key was sent. Name its variable in a side model's `api_key_env`, or eval's --api-key-env.)"
        return RefusalError(message, status, body)
