import asyncio
import functools
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from pydantic import PositiveFloat, PositiveInt

from verl_agentic import Episode, InfrastructureError, Setup, Task, Verifier
from verl_agentic_methods._shared.parameters import check_time_limit
from verl_agentic_methods._shared.tasks import accepted_answers


class Math(Verifier):
    r"""1 if the final answer equals one of the task's answers mathematically, by math-verify, else 0.

    The answer may be bare LaTeX, or prose that ends in a number or has a `\boxed{...}`.
    """

    name = "math"

    time_limit: PositiveFloat = 5.0
    """Seconds of CPU time for a comparison. An answer that takes longer scores 0."""
    concurrency: PositiveInt = 2
    """The most comparisons that run at once in a rollout worker, each in a process of its own."""

    def check(self, setup: Setup) -> None:
        check_time_limit(self.time_limit, self.timeout)

    async def verify(self, episode: Episode, task: Task) -> float:
        accepted = accepted_answers(task)
        if not episode.answer:
            return 0.0
        if episode.answer in accepted:
            return 1.0
        request = json.dumps([episode.answer, accepted, self.time_limit])
        return await asyncio.wrap_future(_thread_pool(self.concurrency).submit(_COMPARER.ask, request))


class _Comparer(threading.local):
    """Keeps a math-verify process for each thread that asks. Each ends with ours, as its input then closes."""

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
_thread_pool = functools.cache(ThreadPoolExecutor)
