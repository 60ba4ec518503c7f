"""Runs one command on a workspace's folder, in a new sandbox or container. Nothing of it runs afterwards."""

from __future__ import annotations

import asyncio
import hashlib
import json
import os
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Literal, NamedTuple

from verl_agentic import InfrastructureError
from verl_agentic_methods.sandbox import bubblewrap
from verl_agentic_methods.sandbox._guest import FAILED
from verl_agentic_methods.sandbox.bubblewrap import Mount
from verl_agentic_methods.sandbox.interpreter import GUEST
from verl_agentic_methods.sandbox.process import SandboxProcess
from verl_agentic_methods.workspaces._files import MB, in_thread, to_the_end

EngineName = Literal["sandbox", "docker", "podman", "apptainer"]

_IMAGES = Path("~/.cache/verl-agentic/images")
_GRACE = 30
_PASSED = 4
"""Not 0, which a client that has lost a container's status may give."""
# A container's first process. Nothing inside can kill it, so any other status than its own two means a dead container.
# `timeout` is for when we are killed ourselves.
_SUPERVISOR = f"""
trap : INT; exec 2>/dev/null
(echo 1000 > /proc/self/oom_score_adj; exec timeout -s KILL "$2" bash -c "$1" </dev/null 2>&1)
status=$?; [ $status = 0 ] && exit {_PASSED}
for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
    read -rd '' events < $file
    [[ $events = *"oom_kill "[1-9]* ]] && echo "[Out of memory: the command took more than $3 MB]" && exit {FAILED}
done
[ $status = 137 ] && echo "[Killed. The limit on memory is $3 MB]" || echo "[Exit status $status]"
exit {FAILED}
"""


@dataclass(frozen=True)
class Job:
    script: str
    mounts: Sequence[Mount]
    time_limit: float
    image: str | None = None
    network: bool = False
    writable_image: bool = False
    """Whether it may write to the image's own files. That is lost when it ends."""
    too_large: Callable[[], bool] = field(default=lambda: False)
    """It is asked from time to time, and stops the command."""


class Outcome(NamedTuple):
    output: str
    end: Literal["ok", "failed", "time", "disk", "output"]


@dataclass(frozen=True)
class Engine:
    name: EngineName
    memory_mb: int
    max_processes: int
    max_output_bytes: int

    @property
    def owner(self) -> int | None:
        """The user that commands run as on the host, if that is not us."""
        return bubblewrap.unprivileged_user() if self.name == "sandbox" else None

    async def run(self, job: Job) -> Outcome:
        """Raises InfrastructureError if the sandbox or the container doesn't start, or dies."""
        process, output, name = SandboxProcess(), bytearray(), f"verl-agentic-{uuid.uuid4().hex}"
        status, passed = None, 0 if self.name == "sandbox" else _PASSED
        with tempfile.TemporaryFile() as errors:
            try:
                if self.name == "sandbox":
                    await process.start_sandboxed(*self._sandbox(job))
                else:
                    await process.start_client(self._container(job, name), errors)
                if stopped := await self._watch(process, job, output):
                    return Outcome(output.decode(errors="replace"), stopped)
                status = await process.status()
            except OSError as error:
                raise InfrastructureError(f"{self.name} cannot start: {error}") from error
            finally:
                await process.stop()
                if self.name == "docker" or (self.name == "podman" and status not in (passed, FAILED)):
                    await to_the_end(self._remove(name))
            if status not in (passed, FAILED):
                what = "the sandbox" if self.name == "sandbox" else f"the container of {job.image}"
                cause = _tail(errors) or output[-500:].decode(errors="replace").strip()
                raise InfrastructureError(f"{what} died or did not start (status {status}): {cause}")
        return Outcome(output.decode(errors="replace"), "ok" if status == passed else "failed")

    async def image(self, name: str | None, dockerfile: str | None, time_limit: float) -> str | None:
        """What a job's `image` must be. It is built or converted now, if need be."""
        if self.name == "sandbox" or not (name or dockerfile):
            return None
        if name and (self.name != "apptainer" or name.startswith("/")):
            return name
        key = hashlib.sha256(os.fsencode(name or dockerfile or "")).hexdigest()[:16]
        if not name:
            assert dockerfile
            build = [self.name, "build", "--quiet", "--tag", f"verl-agentic-{key}", "--file", dockerfile]
            await client([*build, str(Path(dockerfile).parent)], time_limit)
            return f"verl-agentic-{key}"
        file = _IMAGES.expanduser() / f"{key}.sif"  # Given a name, Apptainer would ask the registry at every command.
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            source = name if "://" in name or "-archive:" in name else f"docker://{name}"
            with tempfile.TemporaryDirectory(dir=file.parent) as folder:
                await client(["apptainer", "--quiet", "build", f"{folder}/image.sif", source], time_limit)
                Path(folder, "image.sif").replace(file)
        return str(file)

    def _sandbox(self, job: Job) -> tuple[list[str], list[str]]:
        settings = {
            "command": ["bash", "-c", job.script],
            "limits": {"NPROC": self.max_processes, "NOFILE": 4096},
            "memory": {"limit": self.memory_mb * MB, "folders": ["/dev/shm"]},
            "user": self.owner,
        }
        # Isolated, the supervisor imports nothing that the model can have written.
        guest = [sys.executable, "-I", "-S", "-c", GUEST, json.dumps(settings)]
        return guest, bubblewrap.command(self._shared_bytes, job.mounts, job.network)

    def _container(self, job: Job, name: str) -> list[str]:
        assert job.image
        options = ["--memory", f"{self.memory_mb}m", "--memory-swap", f"{self.memory_mb}m"]
        options += ["--pids-limit", str(self.max_processes)]
        for source, target, writable in job.mounts:
            options += ["--mount", f'type=bind,"source={source}",destination={target}{"" if writable else ",ro"}']
        arguments = ["-c", _SUPERVISOR, "bash", job.script, str(int(job.time_limit) + _GRACE), str(self.memory_mb)]
        if self.name == "apptainer":
            options += [
                "--containall",
                "--no-init",
                "--no-eval",
                "--no-privs",
                "--no-mount",
                "home,cwd,hostfs,bind-paths",
            ]
            options += ["--cwd", "/", *(["--writable-tmpfs"] if job.writable_image else [])]
            options += [] if job.network else ["--net", "--network", "none"]
            return ["apptainer", "--quiet", "exec", *options, job.image, "bash", *arguments]
        # The files must stay ours. Podman's root is the user who runs it, and Docker's is the machine's.
        user = "0:0" if self.name == "podman" else f"{os.getuid()}:{os.getgid()}"
        options += ["--name", name, "--user", user, "--hostname", "sandbox", "--log-driver", "none"]
        options += ["--cap-drop", "ALL", "--security-opt", "no-new-privileges", "--security-opt", "label=disable"]
        options += ["--shm-size", str(self._shared_bytes), *([] if job.network else ["--network", "none"])]
        options += [] if job.writable_image else ["--read-only"]
        # With --rm, Docker's client gets no status from Podman's service, so we remove its containers ourselves.
        options += ["--rm", "--read-only-tmpfs=false", "--http-proxy=false"] if self.name == "podman" else []
        return [self.name, "run", *options, "--entrypoint", "bash", "--", job.image, *arguments]

    @property
    def _shared_bytes(self) -> int:
        """The size of /dev/shm. Were it all of the memory, filling it could end the container's first process."""
        return self.memory_mb * MB // 4

    async def _watch(
        self, process: SandboxProcess, job: Job, output: bytearray
    ) -> Literal["time", "disk", "output"] | None:
        """Reads the output to its end, or until a limit is passed."""
        deadline, pause = time.monotonic() + job.time_limit, 0.25
        while True:
            with suppress(TimeoutError):
                # However long the disk took to measure, a command that ended meanwhile is read.
                async with asyncio.timeout(max(0.05, min(deadline - time.monotonic(), pause))):
                    while chunk := await process.output.read(MB):
                        output += chunk
                        if len(output) > self.max_output_bytes:
                            return "output"
                    await process.status()
                    return None
            if (start := time.monotonic()) >= deadline:
                return "time"
            if await in_thread(job.too_large):
                return "disk"
            pause = min(max(0.25, 5 * (time.monotonic() - start)), 2.0)

    async def _remove(self, name: str) -> None:
        with suppress(InfrastructureError):  # It may never have been made, or have removed itself.
            at_once = ["--time=0"] if self.name == "podman" else []
            await client([self.name, "rm", "--force", "--volumes", *at_once, name], 60)


async def client(command: list[str], time_limit: float) -> str:
    """The output of a program on the host that may take long, and must stop if we are cancelled."""
    process = SandboxProcess()
    with tempfile.TemporaryFile() as errors:
        try:
            async with asyncio.timeout(time_limit):
                await process.start_client(command, errors)
                output = await process.output.read()
                if await process.status():
                    raise InfrastructureError(f"`{' '.join(command)}` failed: {_tail(errors)}")
        except OSError as error:
            cause = f"took more than {time_limit:g} s" if isinstance(error, TimeoutError) else f"cannot start: {error}"
            raise InfrastructureError(f"`{' '.join(command)}` {cause}") from None
        finally:
            await process.stop()
    return output.decode(errors="replace")


def _tail(errors: IO[bytes]) -> str:
    errors.seek(0)
    return errors.read()[-500:].decode(errors="replace").strip()
