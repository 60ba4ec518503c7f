"""The schema for editors accepts what `validate` does, and points at mistakes."""

import io
import json
from contextlib import redirect_stdout
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator
from jsonschema.exceptions import best_match
from omegaconf import OmegaConf

from verl_agentic.cli.main import main
from verl_agentic.recipe.files import BUNDLED
from verl_agentic.recipe.load import load_recipe

TOY = Path(__file__).parents[1] / "end_to_end" / "toy"
PLUGIN_FILES = ["lights", "refunds", "screen", "traveller"]


@pytest.fixture(scope="module")
def validator():
    with redirect_stdout(io.StringIO()) as printed:
        files = [f"{TOY}.py", *(BUNDLED / "data" / f"{name}.py" for name in PLUGIN_FILES)]
        assert main(["schema", *(f"--plugin={file}" for file in files)]) == 0
    return Draft7Validator(json.loads(printed.getvalue()))


def test_every_bundled_recipe_is_valid(validator):
    files = [*(file for file in BUNDLED.rglob("*.yaml") if file.parent.name != "data"), TOY.with_suffix(".yaml")]
    errors = {
        file.name: best_match(validator.iter_errors(OmegaConf.to_container(OmegaConf.load(file)))) for file in files
    }
    assert len(files) > 50 and {name: error.message for name, error in errors.items() if error} == {}


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "megatron"])
def test_a_run_folders_recipe_is_valid(validator, backend):
    validator.validate(yaml.safe_load(load_recipe("demo", [f"backend={backend}"]).to_yaml()))


@pytest.mark.slow
def test_it_is_a_schema_with_the_plugins_own_words(validator):
    Draft7Validator.check_schema(validator.schema)
    assert "Divide by the group's sample standard deviation" in json.dumps(validator.schema["definitions"]["advantage"])


@pytest.mark.parametrize(
    "recipe",
    [
        "agentic: {tools: [calculator], strategy: arpo, loss: [ppo_clip, {name: kpop, weight: 0.5}]}",
        "agentic: {advantage: {norm_by_std: false}, tools: {calculator: {timeout: 1}}}",
        "agentic: {max_turns: '${data.train_batch_size}', loss: {name: ppo_clip, clip_high: '${oc.env:CLIP}'}}",
        "agentic: {environments: [{name: a, train_files: a.csv, rewards: [f1]}]}",
        "{defaults: [{override method: arpo}, mine], ray_kwargs: {ray_init: {address: auto}}}",
    ],
)
def test_short_forms_are_valid(validator, recipe):
    validator.validate(yaml.safe_load(recipe))


@pytest.mark.parametrize(
    ("recipe", "blamed"),
    [
        ("agentic: {max_truns: 2}", "max_truns"),
        ("agentic: {max_turns: -1}", "-1"),
        ("agentic: {history: replace}", "replace"),
        ("agentic: {tools: [{name: calculater}]}", "calculater"),
        ("agentic: {tools: [{name: calculator, timout: 1}]}", "timout"),
        ("agentic: {tools: {name: calculator}}", "calculator"),
        ("agentic: {strategy: {name: eapo, inner: {name: arpo, initial: many}}}", "many"),
        ("agentic: {strategy: ppo_clip}", "ppo_clip"),
        ("agentic: {shapers: [exact_match]}", "exact_match"),
        ("agentic: {environments: {a: {rewards: [{name: high_digit, leest: 1}]}}}", "leest"),
        ("agentic: {validation: {strategy: {name: falt}}}", "falt"),
        ("defaults: [{method: grop}]", "grop"),
        ("trainer: {total_training_steps: many}", "many"),
        ("actor_rollout_ref: {actor: {optim: {learning_rate: 0.1}}}", "learning_rate"),
        ("method: grpo", "method"),
    ],
)
def test_a_mistake_is_pointed_at(validator, recipe, blamed):
    (error,) = validator.iter_errors(yaml.safe_load(recipe))
    assert blamed in error.message
