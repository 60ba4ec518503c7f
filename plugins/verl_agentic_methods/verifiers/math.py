import asyncio
import functools
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import PositiveFloat, PositiveInt, model_validator

from verl_agentic import Episode, InfrastructureError, Task, Verifier
from verl_agentic_methods._shared.tasks import accepted_answers


class Math(Verifier):
    r"""1 if the final answer equals one of the task's answers mathematically, by math-verify, else 0.

    The answer may be bare LaTeX, or prose that ends in a number or has a `\boxed{...}`.
    """

    name = "math"

    cpu_seconds: PositiveFloat = 5.0
    """An answer that takes more CPU time than this to compare scores 0."""
    processes: PositiveInt = 2
    """The most comparisons that run at once in a rollout worker."""

    @model_validator(mode="after")
    def _can_finish(self) -> Self:
        if self.cpu_seconds >= self.timeout:
            raise ValueError("`cpu_seconds` must be below `timeout`, or a slow answer would count as a failure")
        return self

    async def verify(self, episode: Episode, task: Task) -> float:
        accepted = accepted_answers(task)
        if not episode.answer:
            return 0.0
        if episode.answer in accepted:
            return 1.0
        request = json.dumps([episode.answer, accepted, self.cpu_seconds])
        return await asyncio.wrap_future(_threads(self.processes).submit(_COMPARER.ask, request))


class _Comparer(threading.local):
    """A process for each thread that asks. It ends with this one, when its input closes."""

    _process: subprocess.Popen[str] | None = None

    def ask(self, request: str) -> float:
        if self._process is None:
            # Without -P, this file would hide Python's own `math`.
            command = [sys.executable, "-P", str(Path(__file__).with_name("_math_process.py"))]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        process = self._process
        assert process.stdin and process.stdout
        with suppress(OSError, ValueError):
            print(request, file=process.stdin, flush=True)
            return float(process.stdout.readline())
        self._process = None
        with suppress(OSError), process:
            process.kill()
        raise InfrastructureError("the process that runs math-verify died")


_COMPARER = _Comparer()
_threads = functools.cache(ThreadPoolExecutor)
