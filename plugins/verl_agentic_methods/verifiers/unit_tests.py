import ast
import asyncio
import contextlib
import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat, PositiveInt

from verl_agentic import Episode, InputError, Setup, Task, Verifier
from verl_agentic_methods._shared.parameters import check_time_limit
from verl_agentic_methods._shared.tasks import column
from verl_agentic_methods._shared.text import unfenced
from verl_agentic_methods.sandbox import Interpreter, Sandboxed

_RUNNER = Path(__file__).with_name("_run_tests.py").read_text()


@dataclass(frozen=True)
class _Test:
    text: str
    """Python code, or the program's input."""
    output: str | None = None
    """What the program must print. None if `text` is code."""

    async def passes(self, answer: str, interpreter: Interpreter) -> bool:
        function = "run_test" if self.output is None else "print_output"
        result = await interpreter.run("python", f"{_RUNNER}\n{function}({answer!r}, {self.text!r})")
        return result.status == "ok" and (self.output is None or result.text.split() == self.output.split())


class UnitTests(Sandboxed, Verifier):
    """1 if the Python code in the final answer passes the task's tests in a sandbox, else 0.

    Tests are Python code, a list of pieces of code, or `{inputs: [...], outputs: [...]}` for a whole program.
    """

    name = "unit_tests"

    tests_column: str | None = None
    """The column that holds the tests, if they aren't the task's answer."""
    partial: bool = False
    """Scores the share of the listed tests that pass."""
    time_limit: PositiveFloat = 10.0
    """Seconds for all of an answer's tests. Those that haven't passed by then fail."""
    concurrency: PositiveInt | None = None
    """The most answers tested at once in a rollout worker. By default, one for each core."""
    timeout: PositiveFloat = 600.0
    """Seconds, with the wait for its turn, after which it counts as failed and the episode is left out."""

    def check(self, setup: Setup) -> None:
        check_time_limit(self.time_limit, self.timeout)
        super().check(setup)

    async def verify(self, episode: Episode, task: Task) -> float:
        tests = _read_tests(column(task, self.tests_column) if self.tests_column else task.answer, task)
        if not episode.answer:
            return 0.0
        async with self._slots:
            passed = await self._count_passes(unfenced(episode.answer), tests)
        return passed / len(tests) if self.partial else float(passed == len(tests))

    async def _count_passes(self, answer: str, tests: list[_Test]) -> int:
        interpreter, passed = Interpreter(self), 0
        await interpreter.start()
        try:
            async with asyncio.timeout(self.time_limit):
                for test in tests:
                    if await test.passes(answer, interpreter):
                        passed += 1
                    elif not self.partial:
                        break
        except TimeoutError:
            pass
        finally:
            await interpreter.stop()
        return passed

    @cached_property
    def _slots(self) -> asyncio.Semaphore:
        return asyncio.Semaphore(self.concurrency or os.cpu_count() or 1)


def _read_tests(tests: Any, task: Task) -> list[_Test]:
    if isinstance(tests, str):
        with contextlib.suppress(ValueError):
            tests = json.loads(tests)
    match tests:
        case {"inputs": [_, *_] as inputs, "outputs": [*outputs]} if not tests.get("fn_name"):
            if len(inputs) == len(outputs) and all(isinstance(text, str) for text in [*inputs, *outputs]):
                return list(map(_Test, inputs, outputs))
        case str(code):
            entry_point = column(task, "entry_point", None)  # HumanEval's tests only define `check`.
            return [_code_test(f"{code}\ncheck({entry_point})" if entry_point and "def check(" in code else code)]
        case [_, *_] if all(isinstance(code, str) for code in tests):
            return list(map(_code_test, tests))
    raise InputError(f"its tests must be code, a list of code, or texts as `inputs` and `outputs`: {str(tests)[:80]}")


def _code_test(code: str) -> _Test:
    """Refuses tests that every answer would pass."""
    try:
        statements = ast.parse(code).body
    except (SyntaxError, ValueError) as error:
        raise InputError(f"its tests are not Python: {error}") from None
    reached = [node for statement in statements if not _is_helper(statement) for node in ast.walk(statement)]
    if not any(isinstance(node, ast.Assert | ast.Call | ast.Raise) for node in reached):
        hint = " To have `check` called, give the task an `entry_point` column." if "def check(" in code else ""
        raise InputError(f"its tests check nothing: {code[:80]!r}.{hint}")
    return _Test(code)


def _is_helper(statement: ast.stmt) -> bool:
    """Whether it defines a function that runs only if other code calls it."""
    return isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef) and not statement.name.startswith("test")
