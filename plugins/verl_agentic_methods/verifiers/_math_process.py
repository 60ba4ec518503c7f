"""Compares answers with math-verify, in a process of its own: a JSON line in, a line out.

A thread cannot be stopped inside sympy, but a process can. The kernel ends a comparison that uses up its CPU time,
and a fresh fork takes over with the libraries already loaded.
"""

import json
import logging
import os
import re
import resource
import signal
import sys
from contextlib import suppress
from typing import Any

from math_verify import parse, verify

_MAX_EXTRA_BYTES = 2 << 30
_MARKED = re.compile(r"\\boxed|\\fbox|\$|\\\(|\\\[")
_TEXT = re.compile(r"\\(?:text[a-z]*|mbox|mathrm|operatorname|begin|end)\{[^{}]*\}|\\[a-zA-Z]+|sqrt|sin|cos|tan|log")
_PROSE = re.compile(r"[a-zA-Z]{2,}:?\s")


def read(text: str, is_formula: bool) -> Any:
    """A bare formula is put in `$`. Else math-verify would read `2\\pi` as prose that mentions 2."""
    is_formula = is_formula or not _PROSE.search(_TEXT.sub(" ", text))
    return parse(f"${text}$" if is_formula and not _MARKED.search(text) else text, parsing_timeout=0)


def matches(answer: str, accepted: list[str]) -> bool:
    given = read(answer, is_formula=False)
    return any(verify(read(truth, is_formula=True), given, timeout_seconds=0) for truth in accepted)


def serve() -> None:
    for line in sys.stdin:
        answer, accepted, seconds = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        equal = matches(answer, accepted)
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(int(equal), flush=True)


def main() -> None:
    import psutil

    logging.disable()
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    matches(r"so \boxed{\frac{x}{2} + \sqrt{2}}", ["0.5 x + 1"])  # Loads what is lazy, off the clock.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + _MAX_EXTRA_BYTES,) * 2)
    while child := os.fork():
        # If the child ran out of time, stack or memory, the answer is at fault. If it ended otherwise, we end too.
        if -os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) not in (signal.SIGPROF, signal.SIGSEGV, signal.SIGABRT):
            return
        print(0, flush=True)
    serve()


if __name__ == "__main__":
    main()
