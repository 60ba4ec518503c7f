"""An interpreter in a sandbox, and the parameters of the plugins that use one."""

import asyncio
import json
import secrets
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveInt

from verl_agentic import InfrastructureError, Plugin, Result, Setup
from verl_agentic_methods.sandbox import bubblewrap
from verl_agentic_methods.sandbox.process import SandboxProcess

Language = Literal["python", "bash"]

GUEST = Path(__file__).with_name("_guest.py").read_text()
_MB = 2**20


class Sandboxed(Plugin):
    """A plugin that runs the model's code."""

    memory_mb: int = Field(1024, ge=64)
    """The memory of a sandbox's processes and files together, and the address space of each process."""
    max_processes: int = Field(16, ge=4)
    """The most processes and threads at once, in each sandbox."""
    scratch_mb: PositiveInt = 64
    """The size of the working folder, of /tmp and of /dev/shm. Nothing else can be written."""
    max_output_bytes: PositiveInt = _MB
    """Code that prints more is stopped."""
    unsafe_no_sandbox: bool = False
    """Runs the model's code as you, with your files and network, and with no limit on processes or total memory."""

    def check(self, setup: Setup) -> None:
        with ThreadPoolExecutor(1) as thread:  # The caller may have an event loop running.
            thread.submit(asyncio.run, self.try_sandbox()).result()

    async def try_sandbox(self) -> None:
        """Raises ValueError if no sandbox can start."""
        interpreter = Interpreter(self)
        try:
            await interpreter.start()
        except InfrastructureError as error:
            advice = "It needs Linux, bubblewrap 0.7 or later and user namespaces."
            opt_out = "To run the model's code with your own files and network instead, set unsafe_no_sandbox: true"
            raise ValueError(f"{error}. {advice} {opt_out}") from None
        await interpreter.stop()


class Interpreter:
    """Runs cells of code in turn. After one that crashes, floods or is cancelled, the next starts afresh."""

    def __init__(self, settings: Sandboxed, seed: int = 0) -> None:
        self._settings, self._seed = settings, seed
        self._process = SandboxProcess()
        self.running = False

    async def start(self) -> None:
        await self.stop()
        self._process = SandboxProcess()
        try:
            await self._launch()
            result = await self._exchange("python", "")
            if not self.running:
                raise InfrastructureError(result.text.strip())
        except BaseException as error:
            await self.stop()
            if isinstance(error, OSError | InfrastructureError):
                raise InfrastructureError(f"the sandbox cannot start: {error}") from error
            raise

    async def run(self, language: Language, code: str, extra_output_bytes: int = 0) -> Result:
        if not self.running:
            await self.start()
        try:
            return await self._exchange(language, code, extra_output_bytes)
        finally:
            if not self.running:
                await self.stop()

    async def stop(self) -> None:
        self.running = False
        await self._process.stop()

    async def _launch(self) -> None:
        settings = self._settings
        limits = {"AS": settings.memory_mb * _MB, "FSIZE": settings.scratch_mb * _MB, "NOFILE": 256, "CORE": 0}
        if settings.unsafe_no_sandbox:
            await self._process.start_unconfined(self._guest(limits, user=None, memory=None))
        elif sys.platform != "linux":
            raise InfrastructureError(f"this is {sys.platform}")
        else:
            memory = {"limit": settings.memory_mb * _MB, "folders": bubblewrap.WRITABLE}
            guest = self._guest({**limits, "NPROC": settings.max_processes}, bubblewrap.unprivileged_user(), memory)
            await self._process.start_sandboxed(guest, bubblewrap.command(settings.scratch_mb * _MB))

    def _guest(self, limits: dict[str, int], user: int | None, memory: dict[str, Any] | None) -> list[str]:
        settings = {"limits": limits, "user": user, "memory": memory, "seed": self._seed}
        return [sys.executable, "-c", GUEST, json.dumps(settings)]

    async def _exchange(self, language: Language, code: str, extra_output_bytes: int = 0) -> Result:
        """Sends a cell, and reads its output up to the marker that ends it.

        `running` is true again only if the marker comes: not after a crash, a flood or a cancellation.
        """
        self.running = False
        marker, limit = secrets.token_hex(16), self._settings.max_output_bytes + extra_output_bytes
        self._process.send(json.dumps([language, code, marker]).encode() + b"\n")
        output = bytearray()
        while len(output) <= limit + len(marker):
            if not (chunk := await self._process.output.read(limit + len(marker) + 1 - len(output))):
                return Result(_decode(output), "error")
            output += chunk
            # The marker may straddle two chunks, and is of use only with the `+` or `-` that follows it.
            end = output.find(marker.encode(), max(0, len(output) - len(chunk) - len(marker)), -1)
            if end >= 0:
                self.running = True
                return Result(_decode(output[:end]), "ok" if output[end + len(marker)] == ord("+") else "error")
        return Result(f"{_decode(output[:limit])}\n[Stopped after {limit} bytes of output]", "error", truncated=True)


def _decode(output: bytearray) -> str:
    return output.decode(errors="replace")
