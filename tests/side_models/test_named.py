"""No judge or teacher is chosen for the user, but toy examples name theirs and release 0.1's runs keep theirs."""

import re
import shlex
from pathlib import Path

import pytest
import yaml

from verl_agentic import InputError, SideModel
from verl_agentic.plugin.base import instances_in
from verl_agentic.plugin.registry import Registry
from verl_agentic.recipe.load import load_recipe
from verl_agentic.recipe.resume import forbidden_changes
from verl_agentic.runs.folder import RunFolder
from verl_agentic.side_models.saved_recipes import name_implied_models

METHODS = Path(__file__).parents[2] / "recipes/method"
TOY_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def side_models(recipe):
    values = [value for plugin in recipe.all_plugins() for _, value in plugin]
    return [model.path for model in instances_in(values, SideModel)]


@pytest.mark.parametrize("override", ["agentic.rewards=[judge]", "agentic.tools=[expert]", "method=craft_gui"])
def test_a_missing_model_is_asked_for_with_lines_that_work(override, tiny_model_path):
    with pytest.raises(InputError, match="add to the command") as refusal:
        load_recipe("demo", [override])
    lines = re.findall(r"(?m)^  (?:or )?(.*)", str(refusal.value))
    assert lines
    for line in lines:
        (argument,) = shlex.split(line.replace("FOLDER_OR_HUB_NAME", tiny_model_path))
        assert side_models(load_recipe("demo", [override, argument])) in ([tiny_model_path], ["SERVED_NAME"])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["bopo", "craft_gui", "mad_opd"])
def test_only_the_toy_example_and_an_old_run_get_the_toy_model(method, tmp_path):
    file = yaml.safe_load((METHODS / f"{method}.yaml").read_text())
    with pytest.raises(InputError, match="add to the command"):
        load_recipe(file["example"], [f"method={method}"])
    toy = load_recipe(method, [f"agentic.run_dir={tmp_path}"])
    assert TOY_MODEL in side_models(toy)

    # Release 0.1 saved only the parameters that a recipe had set.
    parameters = "|".join(each.partition("=")[0].rpartition(".")[2] for each in file["example_overrides"])
    folder = RunFolder(tmp_path)
    saved, count = re.subn(rf"(?m)^ +({parameters}):(\s+(- )?HuggingFaceTB/\S+)+\n", "", toy.to_yaml())
    assert count == len(file["example_overrides"])
    folder.recipe.write_text(saved)
    folder.manifest.write_text('{"version": 1, "tasks_digest": ""}')
    resumed = load_recipe(str(folder.recipe))
    assert side_models(resumed) == side_models(toy)
    assert not forbidden_changes(folder, resumed) and not forbidden_changes(folder, toy)


def test_no_bundled_plugin_has_a_default_chat_model_and_old_runs_keep_each():
    sections = {"guide": "guides", "tool": "tools", "signal": "signals", "reward": "rewards"}
    had_defaults = []
    for plugin in (entry.plugin for entry in Registry() if entry.package == "verl-agentic"):
        fields = plugin.model_fields
        assert not any("SmolLM" in str(field.default) for field in fields.values()), plugin
        name_implied_models({sections.get(plugin.kind, plugin.kind): [saved := {"name": plugin.name}]})
        if len(saved) > 1:
            had_defaults.append(plugin)
            assert {name for name, field in fields.items() if field.is_required() and field.examples} <= saved.keys()
    assert len(had_defaults) == 15


def test_an_old_run_cannot_go_on_with_another_judge(tmp_path, tiny_model_path):
    other = load_recipe(
        "demo", [f"agentic.run_dir={tmp_path}", f"agentic.rewards=[{{name: judge, model: {tiny_model_path}}}]"]
    )
    folder = RunFolder(tmp_path)
    folder.recipe.write_text(other.to_yaml().replace(f"    model: {tiny_model_path}\n", ""))
    folder.manifest.write_text('{"version": 1, "tasks_digest": ""}')
    assert list(forbidden_changes(folder, other)) == ["agentic.rewards.0.model"]
