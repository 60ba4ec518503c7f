"""The manual's code runs, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

from tests.kit.manual import blocks
from tests.kit.scripted import grow_groups
from verl_agentic import Context
from verl_agentic.cli.main import main
from verl_agentic.conformance import check_plugin
from verl_agentic.plugin.registry import import_file
from verl_agentic.recipe.load import load_recipe

ROOT = Path(__file__).parents[1]


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("\n".join(blocks("docs/plugins.md", "python")))
    return import_file("mine.py")


def test_the_example_plugins_play_and_credit_a_tree(mine):
    def script(text, rng):
        return f"<answer>{rng.choice('45')}</answer>" if "<result>ba" in text else "<reverse>ab</reverse>"

    keys = {"tools": [{"name": "reverse"}], "rewards": [{"name": "contains"}], "strategy": {"name": "second_chance"}}
    (group,) = grow_groups(script, size=8, plugins=["mine.py"], **keys)
    mine.Best(credit=2).assign([group], Context())
    assert [episode.parent is not None for episode in group.episodes] == [False] * 4 + [True] * 4
    assert {(episode.answer, episode.advantages[0]) for episode in group.episodes} == {("4", 0), ("5", 2)}


@pytest.mark.slow
def test_the_example_command_works_and_the_plugins_conform(mine, capsys):
    (command,) = blocks("docs/plugins.md", "sh")
    assert main(command.split()[1:]) == 0 and "best(credit=2.0)" in capsys.readouterr().out
    for plugin in (mine.Best(), mine.Reinforce(), mine.SkipSolved()):
        check_plugin(plugin)


def commands(block, verb):
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines())
    return [words[2:] for words in lines if words[:2] == ["verl-agentic", verb]]


@pytest.mark.slow
def test_the_readmes_own_task_composes_and_can_be_solved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = [text for language in ("csv", "python", "yaml") for text in blocks("README.md", language)]
    for name, text in zip(["train.csv", "test.csv", "shop.py", "shop.yaml"], texts, strict=True):
        Path(name).write_text(text)
    shell = blocks("README.md", "sh")[1]
    recipes = [load_recipe(path, overrides) for path, *overrides in commands(shell, "train")]
    assert [[Path(recipe.parts.settings.run_dir) for recipe in recipes]] == [
        [tmp_path / folder for folder in folders] for folders in commands(shell, "view")
    ]

    def script(text, rng):
        return "<answer>41</answer>" if text.endswith("<result>41</result>") else "<stock>bolts</stock>"

    keys = recipes[0].parts.settings.model_dump(exclude_unset=True) | {"max_turn_tokens": None}  # Tokens are bytes.
    groups = grow_groups(script, recipes[0].train_tasks["default"][:2], **keys)
    assert [group.episodes[0].reward for group in groups] == [1, 0]


@pytest.mark.slow
def test_a_stock_runs_overrides_carry_over(tmp_path, monkeypatch, capsys):
    import pandas as pd

    monkeypatch.chdir(tmp_path)
    (shell,) = blocks("docs/from-verl.md", "sh")
    Path("mine.yaml").write_text(shlex.split(shell)[1])
    Path("reward.py").write_text("def compute_score(data_source, solution_str, ground_truth, extra_info): return 1")
    row = {"prompt": [{"role": "user", "content": "2+2"}], "data_source": "sums", "reward_model": {"ground_truth": "4"}}
    pd.DataFrame([row] * 64).to_parquet("train.parquet")
    assert main(["validate", *commands(shell, "validate")[0]]) == 0
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("leave_one_out=True", "clip_high=0.28", "compute_score"))


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
