"""SWE-bench's rows: as a workspace's columns, and their grading.

Since its release 5, a row has an `image`, an `eval_script` and a `log_parser`, and its package grades the log. Earlier
rows, and data sets in their format, have only a `test_patch`, whose files are run with pytest.
"""

import glob
import re
import shlex
import tempfile
from typing import Any

from verl_agentic import InputError, Task
from verl_agentic_methods._shared.loading import require_extra
from verl_agentic_methods.workspaces._spec import cell, decoded

_CONDA = "/opt/miniconda3/envs/testbed/bin"
_RESULT = re.compile(r"^(PASSED|FAILED|ERROR|XFAIL|XPASS|SKIPPED) (\S.*)$", re.MULTILINE)
_END = "END_OF_THE_TEST_PATCH"


def is_row(task: Task) -> bool:
    return cell(task, "FAIL_TO_PASS") is not None


def columns(task: Task, given: dict[str, Any], in_container: bool) -> dict[str, Any]:
    """Those that the row stands for, given its own. In a container, the repository is the image's."""
    if missing := [name for name in ("base_commit", "test_patch") if not cell(task, name)]:
        raise InputError(f"it has FAIL_TO_PASS, as SWE-bench's rows do, but no {missing[0]}")
    if not _tests(task, "FAIL_TO_PASS"):
        raise InputError("its FAIL_TO_PASS is empty, so doing nothing would solve it")
    _tests(task, "PASS_TO_PASS")
    found: dict[str, Any] = {"workdir": "/testbed", "commit": cell(task, "base_commit")}
    # The reference patch must score 1, wherever it has to go.
    found["editable"] = [glob.escape(path) for path in paths_in(cell(task, "patch") or "")]
    if in_container:
        name = str(cell(task, "instance_id") or task.id).lower().replace("__", "_1776_")
        found |= {"image": f"docker.io/swebench/sweb.eval.x86_64.{name}:latest", "env": {"PATH": f"{_CONDA}:$PATH"}}
    found["test_command"] = _official_script(task) if cell(task, "eval_script") else _script(task, given)
    return found | {name: value for name, value in given.items() if name not in ("test_command", "repo" * in_container)}


def paths_in(patch: str) -> list[str]:
    """Those that a diff changes, adds or removes."""
    found = re.findall(r"^(?:--- a/|\+\+\+ b/|rename from |rename to )([^\t\r\n]+)", patch, re.MULTILINE)
    return list(dict.fromkeys(found + re.findall(r"^diff --git a/(.+) b/\1\r?$", patch, re.MULTILINE)))


def is_resolved(task: Task, log: str) -> bool:
    if cell(task, "eval_script"):
        from swebench.harness.grading import get_eval_report

        spec = _official_spec(task)
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(log)
            file.flush()
            report = get_eval_report(spec, {"instance_id": spec.instance_id, "model_patch": ""}, file.name, False)
        return bool(report[spec.instance_id]["resolved"])
    summary = log.rpartition("short test summary info")[2]
    statuses: dict[str, set[str]] = {}
    for status, rest in _RESULT.findall(summary):
        name = rest if status == "PASSED" else rest.partition(" - ")[0]
        for spelling in {name, name.split()[0]}:  # The data sets cut a name at its first space.
            statuses.setdefault(spelling, set()).add(status)
    passed = {name for name, seen in statuses.items() if seen <= {"PASSED", "XFAIL"}}
    # A failing runner that reports no failure was not the one to write the log.
    is_credible = not re.search(r"\[Exit status \d+\]\s*\Z", log) or len(passed) < len(statuses)
    return is_credible and passed >= {*_tests(task, "FAIL_TO_PASS"), *_tests(task, "PASS_TO_PASS")}


def _tests(task: Task, name: str) -> list[str]:
    tests = decoded(cell(task, name) or [])
    if not isinstance(tests, list) or not all(isinstance(test, str) for test in tests):
        raise InputError(f"its {name} must be a list of tests' names, or the JSON of one, not {tests!r:.80}")
    return tests


def _script(task: Task, given: dict[str, Any]) -> str:
    """The row's own `test_command` may replace pytest's, and must print the summary of `-rA`."""
    names = [*_tests(task, "FAIL_TO_PASS"), *_tests(task, "PASS_TO_PASS")]
    if other := next((name for name in _tests(task, "FAIL_TO_PASS") if "::" not in name), None):
        cause = f"'{other[:80]}' is not pytest's name for a test, and the row has no eval_script"
        raise InputError(f"{cause}. Use the data set's current revision, which has")
    files = dict.fromkeys(name.partition("::")[0] for name in names if "::" in name)
    command = given.get("test_command") or f"python3 -m pytest -rA --color=no --tb=no {shlex.join(files)}"
    patch = str(cell(task, "test_patch")).removesuffix("\n")
    return f"git apply --whitespace=nowarn - <<'{_END}' || exit\n{patch}\n{_END}\n{command}"


def _official_script(task: Task) -> str:
    try:
        require_extra("swebench", "swe-bench")
    except ValueError as error:
        raise InputError(str(error)) from None
    return str(_official_spec(task).eval_script)


def _official_spec(task: Task) -> Any:
    from swebench.harness.log_parsers import PARSER_REGISTRY
    from swebench.harness.utils import make_test_spec

    if cell(task, "log_parser") not in PARSER_REGISTRY:
        raise InputError(f"SWE-bench has no log_parser '{cell(task, 'log_parser')}'")
    row = {name: cell(task, name) for name in ("image", "repo", "version", "log_parser", "eval_script")}
    row |= {name: _tests(task, name) for name in ("FAIL_TO_PASS", "PASS_TO_PASS")}
    return make_test_spec(row | {"instance_id": task.id, "eval_type": cell(task, "eval_type") or "pass_and_fail"})
