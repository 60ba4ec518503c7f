"""An OpenEnv server's app, called in this process."""

import importlib
import os
import sys
from contextlib import ExitStack
from typing import Any

from verl_agentic_methods.environments._guests.errors import InputError


def prepare(app: str) -> None:
    os.environ["ENABLE_WEB_INTERFACE"] = "false"
    sys.path.insert(0, os.curdir)  # As uvicorn does.
    try:
        _load(app)
    except (ImportError, AttributeError) as error:
        extra = '. It needs: pip install "verl-agentic[openenv]"' if getattr(error, "name", "") == "openenv" else ""
        raise InputError(f"{sys.executable} cannot load {app}: {error}{extra}") from None
    import anyio
    import starlette.testclient  # noqa: F401

    anyio.run(anyio.sleep, 0)  # Each episode would import its backend again.


def _load(app: str) -> Any:
    module, _, name = app.partition(":")
    return getattr(importlib.import_module(module), name)


class AppSession:
    def __init__(self, app: str) -> None:
        from starlette.testclient import TestClient

        self._stack = ExitStack()
        self._client = self._stack.enter_context(TestClient(_load(app)))
        self._socket = self._stack.enter_context(self._client.websocket_connect("/ws"))

    def action_schema(self) -> dict[str, Any]:
        return self._client.get("/schema").json()["action"]

    def send(self, message: dict[str, Any]) -> dict[str, Any]:
        self._socket.send_json(message)
        return self._socket.receive_json()

    def close(self) -> None:
        self._socket.send_json({"type": "close"})
        self._socket.receive()  # By then it has closed the environment.
        self._stack.close()
