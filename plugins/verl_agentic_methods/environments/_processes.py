"""A process for each episode's environment, so that none shares global state with another, or can hold it up."""

import asyncio
import itertools
import os
import pickle
import shutil
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from verl_agentic import CallError, InfrastructureError, InputError, call_in_thread
from verl_agentic_methods.environments._guests import fork_server
from verl_agentic_methods.environments._guests.fork_server import NUMBER_BYTES

_VARIABLES = {
    "PYTHONHASHSEED": "0",  # Else the order of a set would differ between workers.
    "PYTHONUNBUFFERED": "1",
    # What the packages would send or fetch unasked.
    "DO_NOT_TRACK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "OTEL_SDK_DISABLED": "true",
}
_CLOSE_SECONDS = 20


class ForkServer:
    """Starts episodes' processes in milliseconds, as forks of one that has run `prepare`. It starts at first use."""

    def __init__(self, prepare: Callable[[], None], python: str | None = None) -> None:
        self._prepare, self._python = prepare, python
        self._process: subprocess.Popen[bytes] | None = None
        self._starting = threading.Lock()
        self._keys = itertools.count()
        self.stop: Callable[[], object] = lambda: None
        """Ends it and all its processes. That also happens when it is collected, and when this process ends."""

    def __reduce__(self) -> tuple[Any, ...]:
        return ForkServer, (self._prepare, self._python)

    def start(self) -> None:
        """Waits for `prepare`, and raises InputError if that fails."""
        with self._starting:
            if self._is_running:
                return
            self.stop()
            if not (python := shutil.which(os.path.expanduser(self._python or sys.executable))):  # noqa: PTH111
                raise InputError(f"`python` must be a Python interpreter, such as venv/bin/python, not {self._python}")
            self._control, theirs = socket.socketpair()
            with theirs:
                command, variables = [python, fork_server.__file__], os.environ | _VARIABLES
                # What an environment prints must not end up in a command's JSON.
                process = subprocess.Popen(command, stdin=theirs.fileno(), stdout=2, env=variables, process_group=0)
            self.stop = weakref.finalize(self, _stop, self._control, process)
            try:
                self._run_prepare()
            except Exception as error:
                self.stop()
                cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
                raise InputError(cause) from error
            self._process = process

    async def ready(self) -> None:
        if not self._is_running:
            await call_in_thread(self.start)

    async def open(self, factory: Callable[[], Any], seed: int) -> "EpisodeProcess":
        """A process with the object that `factory` makes there, after the global random generators get the seed."""
        await self.ready()
        key, (ours, theirs) = next(self._keys).to_bytes(NUMBER_BYTES), socket.socketpair()
        with theirs:
            socket.send_fds(self._control, [key], [theirs.fileno()])
        process = EpisodeProcess(ours, partial(self._control.send, key))
        try:
            await process.exchange((factory, seed))
        except BaseException:
            process.kill()
            raise
        return process

    @property
    def _is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def _run_prepare(self) -> None:
        with suppress(ConnectionError), self._control.makefile("rwb") as stream:
            pickle.dump((None if self._python else sys.path, pickle.dumps(self._prepare)), stream)
            stream.flush()
            if size := int.from_bytes(stream.read(NUMBER_BYTES)):
                return _value(stream.read(size))
        raise InputError(
            f"{self._python or 'its process'} ended as it started. It must be Python 3.11 or later, with NumPy"
        )


class EpisodeProcess:
    """One episode's process, whose object's methods can be called."""

    def __init__(self, connection: socket.socket, end: Callable[[], object]) -> None:
        connection.setblocking(False)
        self._connection, self._end = connection, end
        self.is_open = True

    async def call(self, method: str, *arguments: Any) -> Any:
        """Raises what the method raises. If the caller gives up, the process is killed."""
        return await self.exchange((method, arguments))

    async def exchange(self, request: Any) -> Any:
        try:
            await asyncio.get_running_loop().sock_sendall(self._connection, pickle.dumps(request))
            reply = await self._receive(int.from_bytes(await self._receive(NUMBER_BYTES)))
        except BaseException as error:
            self.kill()
            if isinstance(error, OSError):
                raise InfrastructureError("the environment's process has died") from None
            raise
        return _value(reply)

    async def close(self) -> None:
        """Calls the object's `close`, and ends the process."""
        try:
            if self.is_open:
                async with asyncio.timeout(_CLOSE_SECONDS):
                    await self.call("close")
        finally:
            self.kill()

    def kill(self) -> None:
        if self.is_open:
            self.is_open = False
            self._connection.close()
            with suppress(OSError):  # The server has stopped, and ended it.
                self._end()

    async def _receive(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (part := await asyncio.get_running_loop().sock_recv(self._connection, size - len(data))):
                raise ConnectionResetError
            data += part
        return bytes(data)


def _value(reply: bytes) -> Any:
    """What the other process returned. Its exception is raised as ours of that kind, or as one of the same name."""
    value, failure = pickle.loads(reply)
    if failure is None:
        return value
    names, message, frames = failure
    ours = (kind for kind in (CallError, InputError, InfrastructureError) if kind.__name__ in names)
    error = next(ours, type(names[0], (Exception,), {"__module__": "builtins"}))(message)
    error.add_note(f"In the environment's process:\n{frames}")
    raise error


def _stop(control: socket.socket, process: subprocess.Popen[bytes]) -> None:
    control.close()
    try:
        process.wait(5)
    except subprocess.TimeoutExpired:  # It is stuck in `prepare`.
        process.kill()
        process.wait()
