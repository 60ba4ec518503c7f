"""Recipes with a searcher or without a loss: what is refused, and what `found.yaml` and `eval` make of the result."""

import json
from pathlib import Path

import pytest

from tests.end_to_end.runs import TOY
from tests.kit.quick_recipes import quick_interpolations  # noqa: F401
from verl_agentic import InputError
from verl_agentic.cli.main import main
from verl_agentic.recipe.load import load_recipe
from verl_agentic.recipe.searcher import write_found
from verl_agentic.rollout.overrides import OVERRIDES, overridden
from verl_agentic.runs.episodes import read_groups
from verl_agentic.runs.marker import Marker, write_marker

SEARCH = "agentic.searcher=prompt_search agentic.searcher.reflector={model}"


@pytest.fixture
def keys(tiny_model_path, tmp_path):
    common = [f"actor_rollout_ref.model.path={tiny_model_path}", f"agentic.run_dir={tmp_path}"]
    return lambda text: [*common, *text.replace("{model}", str(tiny_model_path)).split()]


def test_a_searcher_or_an_empty_loss_drops_the_default_objective(keys):
    for text in (SEARCH, "agentic.loss=[] actor_rollout_ref.rollout.n=1"):
        recipe = load_recipe(TOY, keys(text))
        assert recipe.loss == recipe.advantage == []


def test_a_method_with_a_loss_replaces_the_recipes_searcher(keys):
    recipe = load_recipe("better_prompt", keys("method=grpo"))
    assert recipe.searcher is None and [term.name for term in recipe.loss] == ["ppo_clip"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{SEARCH} agentic.loss=spo", "gives a loss no rows"),
        (f"{SEARCH} agentic.selectors=[dynamic_sampling]", "picks its own tasks"),
        (f"{SEARCH} agentic.strategy=dictated", "would be ignored"),
        (f"{SEARCH} agentic.guides=[diary]", "validation.guides=true"),
        (f"{SEARCH} trainer.v1.trainer_mode=colocate_async", "must be sync"),
        (f"{SEARCH} actor_rollout_ref.rollout.val_kwargs.n=33", "fewer episodes"),
        (f"{SEARCH} agentic.searcher.keys=[rewards]", "cannot be changed"),
        (f"{SEARCH} agentic.searcher.keys=[max_turns]", "only text"),
        (f"{SEARCH} agentic.searcher.keys=[agent.prompt]", "no such parameter"),
        (f"{SEARCH} agentic.agent=mass agentic.searcher.keys=[agent.instructions.boss]", "the roles are"),
        (f"{SEARCH} agentic.searcher.request=Improve", "<curr_param> and <side_info>"),
        (f"{SEARCH} data.train_max_samples=1 data.train_batch_size=1", "two training tasks"),
        ("agentic.searcher=meta_ttl agentic.searcher.reflector={model}", "strategy 'flat' has no such parameter"),
        ("agentic.searcher=mass agentic.searcher.reflector={model}", "shapes the agent `mass`"),
        ("method=harnessforge agentic.searcher.designer={model} agentic.loss=[] agentic.advantage=[]", "name a loss"),
        ("method=esopt backend=megatron", "FSDP2"),
        ("method=esopt actor_rollout_ref.rollout.n=1", "compares members"),
    ],
)
def test_what_cannot_work_is_refused(keys, text, cause):
    with pytest.raises(InputError, match=cause):
        load_recipe(TOY, keys(text))


def test_a_system_prompt_that_no_task_would_get_is_refused(keys, tmp_path):
    row = {"prompt": [{"role": "system", "content": "Mine."}, {"role": "user", "content": "Go."}], "answer": "5"}
    (tmp_path / "own.jsonl").write_text(f"{json.dumps(row)}\n" * 4)
    with pytest.raises(InputError, match="system message of its own"):
        load_recipe(TOY, keys(f"{SEARCH} data.train_files={tmp_path}/own.jsonl"))


@pytest.mark.parametrize(
    "text", ["a: b\n# c\n", "${oc.env:HOME} \\${x} ${beside:y}", "???", "null", "1e3", "é\x00\x85😀"]
)
def test_a_recipe_that_inherits_found_yaml_gets_the_models_text_as_it_is(keys, tmp_path, text):
    recipe = load_recipe(TOY, keys("agentic.agent=mass"))
    found = {"system_prompt": text, "agent.instructions.critic": text, "agent.voters": 3}
    write_found(recipe, found)
    (tmp_path / "next.yaml").write_text(f"defaults: [{TOY}, _self_, found.yaml]\nagentic: {{agent: mass}}")
    got = load_recipe(tmp_path / "next.yaml", keys("")).environments["default"]
    wanted = overridden(recipe, found).environments["default"]
    assert (got.system_prompt, got.agent) == (text, wanted.agent) == (wanted.system_prompt, got.agent)


@pytest.mark.slow
def test_eval_uses_what_was_found_and_base_does_not(keys, tmp_path, tiny_model_path, capsys):
    model, out = tmp_path / "model", tmp_path / "out.jsonl"
    model.mkdir()
    for file in Path(tiny_model_path).iterdir():
        (model / file.name).symlink_to(file)
    write_marker(model, Marker(3, {OVERRIDES: {"system_prompt": "Found."}}))
    for flags, expected in [(["--checkpoint", str(model)], True), (["--base"], False)]:
        assert main(["eval", str(TOY), *keys(SEARCH), *flags, "--out", str(out)]) == 0
        first = next(read_groups(out)).episodes[0].turns[0].context[0]["content"]
        assert ("Found." in first) == ("Found." in capsys.readouterr().out) == expected
