"""Starting and ending one sandbox."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from io import FileIO
from pathlib import Path
from typing import IO

from verl_agentic_methods.sandbox import bubblewrap, seccomp


class SandboxProcess:
    """A command with all the processes that it starts. `stop` frees everything, however far starting got."""

    output: asyncio.StreamReader

    def __init__(self) -> None:
        self._held = contextlib.ExitStack()
        self._child: subprocess.Popen[bytes] | None = None
        self._first_pid: int | None = None

    async def start_sandboxed(self, command: list[str], sandbox: list[str]) -> None:
        """`sandbox` is bubblewrap's command."""
        with contextlib.ExitStack() as starting:
            # Each pipe's `_end` goes to bubblewrap, which reports its first process on `info`, waits for `gate`
            # to close while we map the user ids, and reads the system-call filter from `rules`.
            info, info_end = _pipe(starting)
            gate_end, gate = _pipe(starting)
            rules_end, rules = _pipe(starting)
            rules.write(seccomp.program())
            rules.close()
            ends = {"--info-fd": info_end, "--seccomp": rules_end}
            if bubblewrap.unprivileged_user():
                ends["--userns-block-fd"] = gate_end
            options = [word for option, end in ends.items() for word in (option, str(end.fileno()))]
            command = [*sandbox, *options, "--", *command]
            descriptors = [end.fileno() for end in ends.values()]
            pipes = self._spawn(command, _environment(bubblewrap.SCRATCH), "/", descriptors)
            info_end.close()
            try:
                await _readable(info)
            finally:
                # `stop` needs the process id even if we were cancelled. If there is no report, bubblewrap has failed.
                os.set_blocking(info.fileno(), True)  # uvloop has turned that off, and the report comes in pieces.
                report = info.read()
                self._first_pid = json.loads(report)["child-pid"] if report else None
            if self._first_pid and bubblewrap.unprivileged_user():
                bubblewrap.map_users(self._first_pid)
            gate.close()
        await self._connect(*pipes)

    async def start_unconfined(self, command: list[str]) -> None:
        folder = self._held.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        await self._connect(*self._spawn(command, _environment(folder), folder))

    async def start_client(self, command: list[str], errors: IO[bytes]) -> None:
        """Starts a container engine's client, which needs our variables and has its own errors to report."""
        await self._connect(*self._spawn(command, None, "/", errors=errors))

    async def status(self) -> int:
        """Waits for the command's exit status."""
        assert self._child
        while (status := self._child.poll()) is None:
            await asyncio.sleep(0.002)
        return status

    def send(self, data: bytes) -> None:
        self._input.write(data)

    async def stop(self) -> None:
        with self._held:
            if self._child and self._child.poll() is None:
                await self._kill(self._child)
        await asyncio.sleep(0)  # Pipes close in the loop's next round.

    async def _kill(self, child: subprocess.Popen[bytes]) -> None:
        with contextlib.suppress(ProcessLookupError):
            # bubblewrap is spared, so that it reaps its first process: a container's init may never do that.
            # Without a sandbox there is no such process, and the whole process group is killed.
            os.kill(self._first_pid or -child.pid, signal.SIGKILL)
        try:
            while child.poll() is None:
                await asyncio.sleep(0.005)
        finally:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(5)  # Being cancelled must not leave a zombie.

    def _spawn(
        self,
        command: list[str],
        variables: dict[str, str] | None,
        cwd: str,
        descriptors: Sequence[int] = (),
        errors: IO[bytes] | None = None,
    ) -> tuple[FileIO, FileIO]:
        (input_end, requests), (output, output_end) = _pipe(self._held), _pipe(self._held)
        os.fchmod(output_end.fileno(), 0o666)  # Lets another user open /dev/stdout.
        with input_end, output_end:
            self._child = subprocess.Popen(
                command,
                stdin=input_end,
                stdout=output_end,
                stderr=errors or output_end,
                pass_fds=descriptors,
                cwd=cwd,
                env=variables,
                start_new_session=True,
            )
        return requests, output

    async def _connect(self, requests: FileIO, output: FileIO) -> None:
        """Being cancelled waits for this to end, as uvloop would close a half-connected pipe behind its file's back."""
        connecting = asyncio.create_task(self._hand_to_loop(requests, output))
        try:
            await asyncio.shield(connecting)
        except asyncio.CancelledError:
            await asyncio.wait([connecting])
            raise

    async def _hand_to_loop(self, requests: FileIO, output: FileIO) -> None:
        """The loop gets copies that only it closes. uvloop closes by number, and ours may by then be another pipe's."""
        loop, self.output = asyncio.get_running_loop(), asyncio.StreamReader()
        with requests, output:
            reading, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(self.output), _copy(output))
            self._held.callback(reading.close)
            self._input, _ = await loop.connect_write_pipe(asyncio.Protocol, _copy(requests))
            self._held.callback(self._drop_input)

    def _drop_input(self) -> None:
        if not self._input.is_closing():
            self._input.abort()


def _environment(home: str) -> dict[str, str]:
    return {
        "HOME": home,
        "TMPDIR": home,
        "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
        "LANG": "C.UTF-8",
        "PYTHONHASHSEED": "0",
        "PYTHONUNBUFFERED": "1",
        "PYTHONIOENCODING": "utf-8:backslashreplace",
        # Threads count as processes, and each one's stack and heap as memory.
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "MALLOC_ARENA_MAX": "1",
    }


def _pipe(owner: contextlib.ExitStack) -> tuple[FileIO, FileIO]:
    read, write = os.pipe()
    return owner.enter_context(FileIO(read, "r")), owner.enter_context(FileIO(write, "w"))


def _copy(pipe: FileIO) -> FileIO:
    return FileIO(os.dup(pipe.fileno()), pipe.mode)


async def _readable(pipe: FileIO) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(pipe.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(pipe.fileno())
