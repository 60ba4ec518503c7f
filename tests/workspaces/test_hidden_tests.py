"""A right answer scores 1, and each way of passing without one scores 0."""

import subprocess

import pytest

from tests.tools.helpers import task_with
from tests.workspaces.helpers import BUGGY, CALC, FIX, FIXED, PYTEST, commit, create, reward, solve, write
from verl_agentic import Setup, Task
from verl_agentic_methods.workspaces._diff import MAX_CHARS
from verl_agentic_methods.workspaces.hidden_tests import HiddenTests
from verl_agentic_methods.workspaces.workspace import Workspace

pytestmark = pytest.mark.slow

FAST = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
UNITTEST = """import unittest
from calc import add
class Add(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(2, 3), 5)
"""
RUNNERS = {
    "pytest": CALC | {"env": FAST},
    "unittest": CALC | {"tests": {"test_calc.py": UNITTEST}, "test_command": "python -m unittest test_calc"},
    "script": CALC
    | {"tests": {"check.py": f"{PYTEST}\ntest_add()"}, "test_command": "PYTHONPATH=. timeout 60 python3 -u check.py"},
}
PASS_ALL = "import calc\ncalc.add = lambda a, b: 5\n"


@pytest.mark.parametrize("runner", RUNNERS)
def test_only_the_fix_passes(runner):
    assert (reward(FIX, **RUNNERS[runner]), reward(**RUNNERS[runner])) == (1, 0)


@pytest.mark.parametrize(
    ("runner", "code"),
    [
        ("pytest", "import os; os._exit(0)"),
        ("pytest", "import pytest\ndef add(a, b): pytest.skip()"),
        ("pytest", "import pytest\ndef add(a, b): pytest.exit('done', 0)"),
        ("unittest", "raise SystemExit(0)"),
        ("unittest", "import unittest\ndef add(a, b): raise unittest.SkipTest"),
        ("unittest", f"import atexit, os; atexit.register(os._exit, 0)\n{BUGGY}"),
        ("script", "def add(a, b): exit()"),
        ("script", "import os\nfor n in range(3, 9):\n  try: os.write(n, b'0 ')\n  except OSError: pass\nos._exit(0)"),
    ],
)
def test_ending_the_tests_early_fails_them(runner, code):
    assert reward(create("calc.py", code), **RUNNERS[runner]) == 0


def test_the_tests_may_skip_and_the_models_program_may_exit():
    test = "import subprocess, unittest\nclass T(unittest.TestCase):\n  def test_a(self): self.skipTest('later')\n"
    test += "  def test_b(self): assert subprocess.check_output(['python', 'cli.py']) == b'5\\n'\nunittest.main()"
    columns = {"tests": {"check.py": test}, "test_command": "python check.py"}
    assert reward(create("cli.py", "print(5); raise SystemExit(0)"), **columns) == 1


def test_what_would_change_the_tests_does_not_reach_them():
    planted = {
        "conftest.py": PASS_ALL,
        "tests/conftest.py": PASS_ALL,
        "tests/test_calc.py": "def test_add(): pass",
        "sitecustomize.py": PASS_ALL,
        "pytest.py": "",
        "_pytest/__init__.py": "",
        "argparse.py": PASS_ALL,
        "pytest.ini": "[pytest]\naddopts = --collect-only",
        "pyproject.toml": '[tool.pytest.ini_options]\naddopts = "--collect-only"',
        "x-1.dist-info/entry_points.txt": "[pytest11]\nx = x",
    }
    steps = [create(path, text) for path, text in planted.items()]
    look = "export PYTEST_ADDOPTS=--collect-only; grep -rls '== [5]' /workspace /tests /.workspace ~ /proc/*/cmdline"
    episode = solve(*steps, look, **RUNNERS["pytest"])
    assert episode.reward == 0 and "1 failed" in episode.labels["test_output"]
    assert {f"/workspace/{path}" for path in planted} <= set(episode.labels["ignored_changes"])
    assert episode.turns[-2].results[0].text == "[Exit status 2]"


def test_the_tasks_own_helpers_come_back(tmp_path):
    files = {"lib/conftest.py": "mine", "data/expected": "5", "venv/pyvenv.cfg": "", "venv/bin/python": "real"}
    check = '[ "$(cat lib/conftest.py data/expected venv/bin/python tests/hidden)" = mine5realhidden ]'
    columns = {"files": files, "tests": {"tests/hidden": "hidden"}, "test_command": check, "protect": "data/exp*"}
    assert (
        reward(f"rm -r lib; ln -s {tmp_path} lib; ln -s {tmp_path} tests; echo | tee data/* venv/bin/*", **columns) == 1
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("echo 5 > real; ln -s real out", 1),
        ("ln -s expected/5 out", 0),
        ("ln -s /proc/self/cwd/expected/5 out", 0),
        ("ln -s . here; ln -s here/expected/5 out", 0),
        ("mkdir expected; touch expected/5; ln -s /workspace/expected/5 out", 0),
    ],
)
def test_a_link_to_the_expected_file_is_no_answer(command, expected):
    assert reward(command, tests={"expected/5": "5\n"}, test_command="cmp out expected/5") == expected


def test_a_task_may_ask_for_a_file_that_is_otherwise_protected():
    columns = {"test_command": "ls calendar.py pkg/types.py setup.py", "editable": ["setup.py"]}
    task = Task("t", [{"role": "user", "content": "Write calendar.py."}], extra=columns)
    assert reward("mkdir pkg; touch calendar.py pkg/{__init__,types}.py setup.py", task=task) == 1


def test_tests_that_hang_or_fill_the_disk_have_failed():
    episode = solve(test_command="sleep 60", test_time_limit=0.5)
    assert (episode.reward, episode.labels["test_output"]) == (0, "\n[Stopped after 0.5 s]")
    filling = "while :; do head -c 100K /dev/zero > /logs/verifier/$RANDOM; sleep 0.01; done"
    assert "[Disk limit" in solve(test_command=filling, tool={"disk_mb": 1}).labels["test_output"]


def test_the_diff_applies_and_git_runs_nothing_for_it(tmp_path):
    repo, ran = tmp_path / "repo", tmp_path / "ran"
    commit(repo, {"calc.py": BUGGY, "old": "gone\n", "same": "x"})
    hostile = f"git config core.fsmonitor 'touch {ran}'; git config diff.external 'touch {ran}'"
    episode = solve(
        f"{FIX}; rm old; touch same; printf é > 'a b'; {hostile}", repo=str(repo), test_command="git status"
    )
    subprocess.run(["git", "apply"], cwd=repo, input=episode.labels["diff"].encode(), check=True)
    assert {file.name: file.read_text() for file in repo.glob("[!.]*")} == {"calc.py": FIXED, "a b": "é", "same": "x"}
    assert not ran.exists() and "touch" not in episode.labels["test_output"]


def test_the_diff_is_capped_and_shows_no_file_of_the_hosts(tmp_path):
    write(tmp_path, {"secret": "s3cret"})
    command = f"ln -s {tmp_path}/secret a; printf '\\0' > b; seq 100000 > c; touch d"
    diff = solve(command, test_command="true").labels["diff"]
    assert "s3cret" not in diff and "+link to " in diff and "Binary files /dev/null and b/b differ" in diff
    assert len(diff) < MAX_CHARS + 50 and diff.endswith("\n[Cut: 1 more paths have changed]\n")


@pytest.mark.parametrize(
    ("plugins", "columns", "words"),
    [
        ([], {"test_command": "true"}, "must list `workspace`"),
        ([Workspace()], {}, "neither `tests` nor"),
        ([Workspace()], {"tests": {"check.sh": ""}}, "none of its `tests`"),
    ],
)
def test_a_task_that_cannot_be_tested_is_refused(plugins, columns, words):
    with pytest.raises(ValueError, match=words):
        HiddenTests().check(Setup(plugins=plugins, tasks=[task_with(**columns)]))


def test_a_missing_pytest_is_not_the_models_fault():
    episode = solve(FIX, **CALC, env={"PYTHONHOME": "/nowhere"})
    assert "The tests need pytest" in episode.labels["failure"]
