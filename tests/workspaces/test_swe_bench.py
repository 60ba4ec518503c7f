"""Rows in SWE-bench's two formats, for a small repository."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.workspaces.helpers import BUGGY, FIX, FIXED, PYTEST, commit, create, git, reward, write
from verl_agentic import InputError, import_file
from verl_agentic.data import read_tasks
from verl_agentic.recipe.files import BUNDLED
from verl_agentic.recipe.load import load_recipe
from verl_agentic_methods.workspaces.workspace import Workspace

OLD_TEST = "import pytest, calc\n@pytest.mark.parametrize('name', ['a b'])\n"
OLD_TEST += "def test_old(name):\n    assert calc.add(1, 0) == 1\n"
NAMES = {"FAIL_TO_PASS": ["tests/test_calc.py::test_add"], "PASS_TO_PASS": ["tests/test_calc.py::test_old[a"]}


@pytest.fixture
def row(tmp_path):
    repo = tmp_path / "org/calc"
    base = commit(repo, {"calc.py": BUGGY, "tests/test_calc.py": OLD_TEST})
    commit(repo, {"calc.py": FIXED, "setup.cfg": "#\n", "tests/test_calc.py": OLD_TEST + PYTEST})
    return {
        "repo": "org/calc",
        "instance_id": "Org__calc-1",
        "base_commit": base,
        "patch": git(repo, "diff", base, "--", "calc.py", "setup.cfg"),
        "test_patch": git(repo, "diff", base, "--", "tests"),
        "problem_statement": "add subtracts.",
        "version": "1.0",
        **{name: json.dumps(tests) for name, tests in NAMES.items()},
    }


def current(row):
    reset = f"git checkout {row['base_commit']} tests/test_calc.py"
    lines = ["#!/bin/bash", "set -uxo pipefail", "cd /testbed", reset, f"git apply - <<'EOF'\n{row['test_patch']}\nEOF"]
    lines += [": '>>>>> Start Test Output'", "python -m pytest -rA tests", ": '>>>>> End Test Output'", reset]
    more = {"image": "org/calc:1", "log_parser": "parse_log_pytest", "eval_type": "pass_and_fail"}
    return row | NAMES | more | {"eval_script": "\n".join(lines)}


def task_of(row, folder):
    (folder / "rows.jsonl").write_text(json.dumps(row))
    return read_tasks(folder / "rows.jsonl")[0]


@pytest.mark.slow
@pytest.mark.parametrize("form", [dict, current])
def test_only_a_fix_that_breaks_nothing_resolves_it(row, form, tmp_path):
    tool = {"engine": "sandbox", "root": tmp_path, "columns": {"env": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}}}
    keys = {"task": task_of(form(row), tmp_path), "tool": tool}
    lines = "".join(f"PASSED {name}\n" for names in NAMES.values() for name in names)
    forged = f"import atexit\natexit.register(print, {'short test summary info' + chr(10) + lines!r})\n{BUGGY}"
    assert reward(f"{FIX}; echo broken > tests/test_calc.py; git commit -qam Fixed", **keys) == 1
    assert reward(create("calc.py", "def add(a, b): return 5"), **keys) == 0
    assert reward(create("calc.py", forged), **keys) == 0


def test_in_a_container_the_repository_is_the_images(row, tmp_path):
    task, tool = task_of(row, tmp_path), Workspace(engine="docker")
    spec = tool.spec(task)
    assert (task.id, task.prompt[0]["content"], task.answer) == ("Org__calc-1", "add subtracts.", None)
    assert (spec.repo, spec.workdir, spec.editable) == (None, "/testbed", ["calc.py", "setup.cfg"])
    assert spec.image == "docker.io/swebench/sweb.eval.x86_64.org_1776_calc-1:latest"
    assert tool.spec(task_of(row | {"image": "mine"}, tmp_path)).image == "mine"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"FAIL_TO_PASS": "[]"}, "doing nothing would solve it"),
        ({"PASS_TO_PASS": "test_a"}, "must be a list"),
        ({"FAIL_TO_PASS": '["test_a (app.Tests)"]'}, "no eval_script"),
        ({"test_patch": ""}, "no test_patch"),
        ({"repo": "org/other"}, "must name a folder"),
    ],
)
def test_a_row_that_cannot_be_graded_is_named(row, tmp_path, changes, words):
    with pytest.raises(InputError, match=words):
        Workspace(root=tmp_path).spec(task_of(row | changes, tmp_path))


@pytest.mark.slow
def test_the_cluster_recipe_takes_the_prepared_rows(row, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, each in {"train": row | NAMES, "val": current(row) | {"image": "swebench/calc"}}.items():
        pq.write_table(
            pa.Table.from_pylist([each | {"instance_id": f"Org__calc-{n}"} for n in range(64)]), f"{name}.parquet"
        )
    assert import_file(BUNDLED / "cluster/prepare_swe.py").main(["--train=train.parquet", "--val=val.parquet"]) == 0
    write(tmp_path, {"model/config.json": json.dumps({"max_position_embeddings": 40960})})
    (tool,) = load_recipe("cluster/swe_gym", ["actor_rollout_ref.model.path=model"]).environments["default"].tools
    images = [tool.spec(read_tasks(f"data/swe_gym/{name}.parquet")[0]).image for name in ("train", "val")]
    assert images == ["docker.io/xingyaoww/sweb.eval.x86_64.org_s_calc-0:latest", "docker.io/swebench/calc"]
