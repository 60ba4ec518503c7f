"""Runs one test against an answer. It is sent into the sandbox as text. A test fails by raising."""

import subprocess
import sys
import types
from typing import Any


def print_output(answer: str, given: str) -> None:
    command = [sys.executable, "-c", answer]
    subprocess.run(command, input=given.encode(), stderr=subprocess.DEVNULL, check=True)


def run_test(answer: str, test: str) -> None:
    module = sys.modules["solution"] = types.ModuleType("solution")
    names = vars(module)
    try:
        exec(answer, names)
        before = dict(names)
        if "unittest" in test:
            import unittest

            # It would exit, and the cases are collected below.
            unittest.main = lambda *_, **__: None  # type: ignore[assignment]
        names["__name__"] = "__main__"
        exec(test, names)
        for name, value in list(names.items()):
            if value is not before.get(name):
                run_collected(name, value)
    except SystemExit:
        raise AssertionError("it exited before the tests ended") from None


def run_collected(name: str, value: Any) -> None:
    """Runs what the test's code defined, if pytest or unittest would take it for a test."""
    if name.startswith("test") and isinstance(value, types.FunctionType):
        run_to_end(value())
    elif isinstance(value, type) and (unittest := sys.modules.get("unittest")) and issubclass(value, unittest.TestCase):
        result = unittest.defaultTestLoader.loadTestsFromTestCase(value).run(unittest.TestResult())
        assert result.wasSuccessful() and not result.skipped
    elif name.startswith("Test") and isinstance(value, type):
        for method in dir(value):
            if method.startswith("test"):
                run_to_end(getattr(value(), method)())


def run_to_end(returned: Any) -> None:
    """Calling an `async` test runs none of it, so any answer would pass."""
    if isinstance(returned, types.CoroutineType):
        import asyncio

        asyncio.run(returned)
