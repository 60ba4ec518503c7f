"""`verl-agentic new`, and the template that it copies."""

import os
import re
import shlex
import subprocess
import sys

import pytest

from verl_agentic.cli.main import main
from verl_agentic.conformance import check_plugin
from verl_agentic.plugin.registry import KINDS, Registry
from verl_agentic.plugin.scaffold import CHOSEN_BY, TEMPLATE


def test_every_kind_has_an_example():
    examples = {file.stem for file in (TEMPLATE / "verl_agentic_template").glob("[a-z]*.py")}
    assert examples == set(CHOSEN_BY) == {*KINDS, "shaper"}


@pytest.mark.slow
@pytest.mark.parametrize("kind", CHOSEN_BY)
def test_a_new_plugin_conforms_and_validates_as_its_readme_says(kind, tmp_path):
    assert main(["new", kind, "mine", "--out", str(tmp_path)]) == 0
    assert not [file for file in tmp_path.rglob("*.*") if "template" in file.read_text()]
    source = tmp_path / f"verl_agentic_mine/{kind}.py"
    check_plugin(Registry([source]).find(kind.replace("shaper", "reward"), "mine")())
    command = re.search("verl-agentic (validate .*)", (tmp_path / "README.md").read_text())[1]
    assert main([*shlex.split(command), f"agentic.plugins=[{source}]"]) == 0


@pytest.mark.slow
def test_a_new_package_installs_and_passes_its_own_test(tmp_path, monkeypatch):
    """The kinds' packages differ in one module only."""
    monkeypatch.chdir(tmp_path)
    assert main(["new", "advantage", "my-credit"]) == 0
    method = "verl_agentic_my_credit/recipes/method/mine.yaml"
    (tmp_path / "my-credit" / method).parent.mkdir(parents=True)
    (tmp_path / "my-credit" / method).write_text("agentic: {advantage: my-credit}")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", "site", "./my-credit"], check=True)
    assert (tmp_path / "site" / method).is_file()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    assert "1 passed" in subprocess.check_output([sys.executable, "-m", "pytest", "my-credit"], text=True)
    listed = subprocess.check_output([sys.executable, "-m", "verl_agentic", "plugins", "my-credit"], text=True)
    assert "advantage my-credit, from verl-agentic-my-credit" in listed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("rewards x", "Did you mean 'reward'"),
        ("tool ../x", "cannot name a plugin"),
        ("tool 2x", "cannot name a plugin"),
        ("tool calculator", "already has the tool 'calculator'"),
        ("tool methods", "one of that name is installed"),
        ("tool mine", "mine exists"),
        ("tool x --out mine/notes/x", "cannot write"),
    ],
)
def test_a_mistake_writes_nothing(tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes").write_text("kept")
    assert main(["new", *arguments.split()]) == 2 and cause in capsys.readouterr().err
    assert sorted(file.name for file in tmp_path.rglob("*")) == ["mine", "notes"]
