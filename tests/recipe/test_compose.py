"""How files, methods and the command line stack."""

import pytest

from verl_agentic.errors import InputError
from verl_agentic.recipe.compose import base_config, compose, default_backend
from verl_agentic.recipe.merge import assign, parse_override

ROOTS = {"name": "roots", "initial": 3}


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["agentic.strategy.initial=4"], {"name": "roots", "initial": 4}),
        (["agentic.strategy.name=roots"], ROOTS),
        (["agentic.strategy.name=flat"], {"name": "flat"}),
        (["agentic.strategy=flat"], {"name": "flat"}),
        (["agentic.strategy={name: other, depth: 1}"], {"name": "other", "depth": 1}),
        (["agentic.strategy.depth=1", "agentic.strategy.name=other"], {"name": "other", "depth": 1}),
        (["+agentic.strategy.depth=1", "++agentic.strategy.initial=1"], {"name": "roots", "initial": 1, "depth": 1}),
        (["~agentic.strategy.initial"], {"name": "roots"}),
    ],
)
def test_naming_another_plugin_resets_its_parameters(project, overrides, expected):
    assert project.compose(*overrides, agentic={"strategy": ROOTS})["agentic.strategy"] == expected


def test_a_file_resets_the_parameters_that_it_inherits_also_in_a_wrapped_plugin(project):
    project.write("parent.yaml", {"agentic": {"strategy": {"name": "wrapper", "depth": 2, "inner": ROOTS}}})
    draft = project.compose(defaults=["parent"], agentic={"strategy": {"inner": {"name": "flat"}}})
    assert draft["agentic.strategy"] == {"name": "wrapper", "depth": 2, "inner": {"name": "flat"}}


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("agentic.tools.0.timeout=1", [{"name": "echo", "retries": 1, "timeout": 1}]),
        ("agentic.tools[0].timeout=1", [{"name": "echo", "retries": 1, "timeout": 1}]),
        ("agentic.tools.echo.timeout=1", [{"name": "echo", "retries": 1, "timeout": 1}]),
        ("agentic.tools.0.name=game", [{"name": "game"}]),
        ("agentic.tools=[game, {name: echo}]", [{"name": "game"}, {"name": "echo"}]),
        ("~agentic.tools.0", []),
    ],
)
def test_list_items(project, override, expected):
    assert project.compose(override)["agentic.tools"] == expected


def test_one_plugin_and_a_list_of_one_take_the_same_overrides(project):
    assert project.compose("agentic.loss.0.clip_c=2")["agentic.loss"] == {"name": "ppo_clip", "clip_c": 2}
    listed = project.compose("agentic.loss.clip_c=2", agentic={"loss": ["ppo_clip"]})
    assert listed["agentic.loss"] == [{"name": "ppo_clip", "clip_c": 2}]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2e-5", 2e-5),
        ("null", None),
        ("'3'", "3"),
        ("Use the tool, please (twice).", "Use the tool, please (twice)."),
        ("a,b", "a,b"),
        ("données/題.jsonl", "données/題.jsonl"),
        ('[{"name": "f1"}]', [{"name": "f1"}]),
    ],
)
def test_override_values(text, value):
    assert parse_override(f"a.b={text}").value == value


def test_a_typed_method_beats_the_recipe_but_keeps_its_task_and_loses_to_typed_keys(project):
    method = {"strategy": ROOTS, "advantage": {"name": "grpo"}, "shapers": ["bonus"], "tools": ["game"]}
    project.write("method/paper.yaml", {"example": "unused", "agentic": method})
    own = {"strategy": {"name": "wrapper"}, "advantage": {"norm_by_std": False}, "loss": {"clip_c": 2}}
    agentic = project.compose("agentic.strategy.initial=1", "method=paper", agentic=own)["agentic"]
    assert agentic["strategy"] == {"name": "roots", "initial": 1}
    assert agentic["advantage"] == {"name": "grpo"}
    assert agentic["loss"] == {"name": "ppo_clip", "clip_c": 2}
    assert agentic["shapers"] == [{"name": "bonus"}]
    assert agentic["rewards"] == [{"name": "one"}]
    assert [tool["name"] for tool in agentic["tools"]] == ["echo", "game"]


def test_a_listed_method_loses_to_the_recipe_and_is_replaced_by_a_typed_one(project):
    project.write("method/paper.yaml", {"agentic": {"strategy": ROOTS, "shapers": ["bonus"]}})
    keys = {"defaults": [{"method": "paper"}, "base", "_self_"], "agentic": {"strategy": {"initial": 1}}}
    assert project.compose(**keys)["agentic.strategy"] == {"name": "roots", "initial": 1}
    assert project.compose("method=rloo", **keys)["agentic.shapers"] == []


@pytest.mark.parametrize("name", ["mine", "rloo"])
def test_a_method_beside_the_recipe_builds_on_a_bundled_one(project, name):
    project.write(f"method/{name}.yaml", {"defaults": ["rloo", "_self_"], "agentic": {"advantage": {"eps": 1}}})
    advantage = project.compose(f"method={name}")["agentic.advantage"]
    assert (advantage["leave_one_out"], advantage["eps"]) == (True, 1)


def test_an_override_in_the_recipes_place_is_no_recipe():
    with pytest.raises(InputError, match="no recipe file"):
        compose("~agentic.tools", [])


def test_a_methods_name_runs_its_example_in_a_folder_of_its_own(project):
    project.write("small.yaml", {"agentic": {"run_dir": "runs/small", "max_turns": 3, "strategy": "flat"}})
    project.write("method/paper.yaml", {"example": "small", "agentic": {"strategy": ROOTS}})
    draft = compose("paper", [], [project.folder])
    assert [draft[f"agentic.{key}"] for key in ("run_dir", "max_turns", "strategy")] == ["runs/paper", 3, ROOTS]
    assert "example" not in draft.composed


def test_a_recipe_without_defaults_is_grpo_on_the_default_backend(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    bare = project.write("bare.yaml", "")
    assert compose(bare, []).backend == default_backend() == "cpu"
    assert compose(bare, []).composed == compose(bare, ["method=grpo"]).composed
    assert compose(bare, ["backend=fsdp"])["actor_rollout_ref.rollout.name"] == "vllm"


def test_beside_is_the_folder_of_the_file_that_says_it(project):
    project.write("deep/parent.yaml", {"data": {"train_files": "${beside:a.jsonl}"}})
    draft = project.compose(defaults=["deep/parent"], data={"val_files": ["${beside:${agentic.seed}.jsonl}"]})
    assert draft["data.train_files"] == str(project.folder / "deep/a.jsonl")
    assert draft["data.val_files"] == [str(project.folder / "0.jsonl")]


def test_deleting_one_of_verls_keys_restores_its_default(project):
    draft = project.compose("~data.train_batch_size", "~actor_rollout_ref.model.override_config.attn_implementation")
    assert draft["data.train_batch_size"] == base_config("cpu")["data"]["train_batch_size"] != 4
    assert draft["actor_rollout_ref.model.override_config"] == {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: [1", "not valid YAML"),
        ("data: {}\ndata: {}", "duplicate key"),
        ("- a", "expected keys and their values"),
        ("defaults: grpo", "expected a list"),
        ("defaults: [{metod: grpo}]", "Did you mean 'method'"),
        ("defaults: [{method: rlo}]", "Did you mean 'rloo'"),
        ("defaults: [{backend: fsdpp}]", "Did you mean 'fsdp'"),
        ("defaults: [baes]", "Did you mean 'base'"),
        ("defaults: [rloo]", "write {method: rloo}"),
        ("defaults: [loop]", "inherits from itself"),
        ("method: rloo", "defaults: [{method: rloo}, _self_]"),
        ("agentic: {system_prompt: 'cost ${'}", "agentic.system_prompt"),
        ("agentic: {environments: [{weight: 1}]}", "needs a `name`"),
    ],
)
def test_broken_files(project, text, message):
    project.write("loop.yaml", "defaults: [broken]")
    with pytest.raises(InputError) as caught:
        compose(project.write("broken.yaml", text), [])
    assert message in str(caught.value)


def test_a_name_among_a_plugins_kwargs_is_no_plugin():
    tree = {"agentic": {"tools": [{"name": "gym", "kwargs": {"name": "small", "size": 4}}]}}
    assign(tree, "agentic.tools.gym.kwargs.name", "large")
    assert tree["agentic"]["tools"] == [{"name": "gym", "kwargs": {"name": "large", "size": 4}}]
    assign(tree, "agentic.tools.gym.kwargs", {"name": "huge"})
    assert tree["agentic"]["tools"][0]["kwargs"] == {"name": "huge", "size": 4}
