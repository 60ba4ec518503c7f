import json

import pytest

from tests.kit.stages import scores
from tests.tools.helpers import task_with
from verl_agentic import InputError
from verl_agentic_methods.verifiers.unit_tests import UnitTests

RIGHT, WRONG = "def add(a, b): return a + b", "def add(a, b): return 3"
UNITTEST = """import unittest
class Sums(unittest.TestCase):
    def test_add(self): self.assertEqual(add(2, 3), 5)
"""


@pytest.mark.parametrize(
    "tests",
    [
        "assert add(2, 3) == 5",
        ["assert add(1, 2) == 3", "assert add(2, 3) == 5"],
        "def test_add(): assert add(2, 3) == 5",
        "class TestSums:\n    def test_add(self): assert add(2, 3) == 5",
        "async def test_add(): assert add(2, 3) == 5",
        "class TestSums:\n    async def test_add(self): assert add(2, 3) == 5",
        "if __name__ == '__main__': assert add(2, 3) == 5",
        "def check(candidate): assert candidate(2, 3) == 5",
        UNITTEST + "unittest.main()",
    ],
)
def test_each_style_of_test_tells_right_from_wrong(tests):
    answers = [f"Here:\n```python\n{RIGHT}\n```", WRONG, None]
    assert scores(UnitTests(), task_with(tests, entry_point="add"), *answers) == [1, 0, 0]


def test_exiting_early_does_not_pass():
    exits = ["raise SystemExit(0)", "import os; os._exit(0)", "def add(a, b): raise SystemExit(0)"]
    assert scores(UnitTests(), task_with("assert add(2, 3) == 5"), *exits) == [0, 0, 0]
    skips = "import unittest\ndef add(a, b): raise unittest.SkipTest()"
    assert scores(UnitTests(), task_with(UNITTEST), exits[2], skips) == [0, 0]


def test_an_endless_answer_scores_zero():
    assert scores(UnitTests(time_limit=0.2), task_with("assert True"), "while True: pass") == [0]


def test_programs_are_given_input_and_may_earn_a_share():
    task = task_with(cases=json.dumps({"inputs": ["1 2\n", "2 3\n"], "outputs": ["3\n", "5\n"]}))
    answers = ["print(sum(map(int, input().split())))", "print(5)"]
    assert scores(UnitTests(tests_column="cases", partial=True), task, *answers) == [1, 0.5]


@pytest.mark.parametrize("tests", [None, "", "5", "x", [], "assert (", {"inputs": ["1"], "outputs": []}])
def test_tests_that_could_not_fail_or_run_are_refused(tests):
    with pytest.raises(InputError, match="its tests"):
        scores(UnitTests(), task_with(tests), RIGHT)


def test_tests_that_nothing_would_call_are_refused():
    with pytest.raises(InputError, match="`entry_point` column"):
        scores(UnitTests(), task_with("METADATA = {}\ndef check(candidate): assert candidate(2, 3) == 5"), WRONG)
