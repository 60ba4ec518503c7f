"""Every bundled recipe and method is valid on every backend, to us and to verl."""

import json

import pytest

from tests.kit.quick_recipes import quick_interpolations  # noqa: F401
from verl_agentic import InputError, Need
from verl_agentic.recipe.compose import compose
from verl_agentic.recipe.files import BUNDLED, RecipeFiles
from verl_agentic.recipe.load import load_recipe
from verl_agentic.recipe.nested import lookup

pytestmark = pytest.mark.slow

SHELF = RecipeFiles([BUNDLED])
DEVICES = {
    "oprl": ["agentic.signals.oprl.model={device: cpu}"],
    "explore_eapo": ["agentic.shapers.explore_eapo.model={device: cpu}"],
}
"""On GPUs, a user must say where a second model trains."""


def check_with_verl(recipe):
    from verl.utils.config import omega_conf_to_dataclass, validate_config

    config = recipe.config
    reference = config.algorithm.use_kl_in_reward or config.actor_rollout_ref.actor.use_kl_loss
    validate_config(config, reference or Need.REFERENCE in recipe.needs(), config.critic.enable)
    omega_conf_to_dataclass(config.actor_rollout_ref.rollout)


def stand_ins(project):
    """For the large models and the data sets of the cluster recipes."""
    project.write("model/config.json", json.dumps({"max_position_embeddings": 40960}))
    paths = {"actor_rollout_ref.model.path": "model", "data.train_files": "train.jsonl", "data.val_files": "test.jsonl"}
    return [f"{key}={project.folder / path}" for key, path in paths.items()]


@pytest.fixture(scope="module")
def checked():
    return set()


def what_a_backend_sees(name, overrides, recipe):
    """verl's keys that a recipe sets, and what its plugins need. Many methods are alike in these."""
    draft = compose(name, overrides)
    keys = [key for key in sorted(draft.origins) if not key.startswith(("agentic.", "data.train_f", "data.val_f"))]
    needs = sorted(recipe.needs() & set(Need)), any(plugin.entropy_top_k() for plugin in recipe.all_plugins())
    return repr((draft.backend, [(key, lookup(draft.composed, key)) for key in keys], needs))


@pytest.mark.parametrize("name", sorted({*SHELF.names(), *SHELF.names("method")}))
def test_bundled(project, checked, name):
    stand_in = stand_ins(project) if name.startswith("cluster/") else []
    if name == "cluster/tau2_retail":
        hotel = BUNDLED / "data" / "hotel"
        stand_in += [f"data.{split}_files={hotel / split}.jsonl" for split in ("train", "val")]
        stand_in += [f"agentic.environment.domain_path={hotel}", "agentic.environment.domain=null"]
    if name == "cluster/swe_gym":
        stand_in += ["agentic.tools.workspace.columns={image: stand-in, test_command: pytest}"]
    on_cpu = load_recipe(name, ["backend=cpu", *stand_in])
    check_with_verl(on_cpu)
    for backend in ("fsdp", "megatron"):
        overrides = [f"backend={backend}", *stand_in, *DEVICES.get(name, ())]
        if backend == "megatron" and on_cpu.config.actor_rollout_ref.actor.freeze_vision_tower:
            with pytest.raises(InputError, match="freeze_vision_tower=false"):
                load_recipe(name, overrides)
            overrides.append("actor_rollout_ref.actor.freeze_vision_tower=false")
        if (seen := what_a_backend_sees(name, overrides, on_cpu)) not in checked:
            check_with_verl(load_recipe(name, overrides))
            checked.add(seen)


@pytest.mark.parametrize("backend", SHELF.names("backend"))
def test_backend(project, backend, tiny_model_path):
    overrides = [
        "algorithm.adv_estimator=valued",
        "actor_rollout_ref.actor.use_kl_loss=true",
        f"actor_rollout_ref.model.path={tiny_model_path}",
    ]
    recipe = project.load(f"backend={backend}", "agentic.tools=[]", *overrides)
    assert recipe.backend == backend
    check_with_verl(recipe)
