"""A step on two gloo ranks equals one rank's, however verl's FSDP engine lays out the policy, reference and critic."""

import pytest

from tests.end_to_end.runs import TOY
from tests.kit.tiny import save_tiny_model
from tests.kit.worker_group import on_ranks, relative_error
from verl_agentic.recipe.load import load_recipe

pytestmark = pytest.mark.slow

ONE_RANK = (1, 1, 1)
LAYOUTS = {"data parallel": ONE_RANK, "Ulysses for the policy": (2, 1, 1), "Ulysses for the others": (1, 2, 2)}
PACKING = {"packed": "agentic.pack_trees=true", "rows": "agentic.pack_trees=false"}


@pytest.fixture(scope="module")
def results(tiny_model_path, tmp_path_factory):
    from tests.training.parallel_layouts import steps

    reference = save_tiny_model(tmp_path_factory.mktemp("reference"), seed=1, num_hidden_layers=1)
    critic = save_tiny_model(tmp_path_factory.mktemp("critic"), "qwen2", seed=2, hidden_size=16)
    actor = ["use_kl_loss=true", "kl_loss_coef=0.5", "entropy_coeff=0.1", "ppo_mini_batch_size=2"]
    keys = [f"actor_rollout_ref.model.path={tiny_model_path}", f"critic.model.path={critic}", "agentic.advantage=gae"]
    keys += [f"actor_rollout_ref.actor.{key}" for key in actor]
    recipes = {name: load_recipe(TOY, [*keys, key]) for name, key in PACKING.items()}
    folders = tiny_model_path, reference, critic
    (alone,) = on_ranks(1, steps, folders, [ONE_RANK], {"rows": recipes["rows"]})
    return alone[ONE_RANK, "rows"], on_ranks(2, steps, folders, list(LAYOUTS.values()), recipes)[0]


@pytest.mark.parametrize("packing", PACKING)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_gradients_and_metrics_are_one_ranks(results, layout, packing):
    expected, given = results[0], results[1][LAYOUTS[layout], packing]
    for model in ("policy", "critic"):
        errors = [relative_error(*pair) for pair in zip(given[model], expected[model], strict=True)]
        assert errors and max(errors) < 1e-4, model
    for name in (name for name in expected["metrics"] if name.endswith("loss")):
        assert given["metrics"][name] == pytest.approx(expected["metrics"][name], rel=1e-3, abs=1e-5), name
    # A model with Ulysses falls back to rows, and the others still pack.
    packs = [f"{model}/packed_tokens" in given["metrics"] for model in ("actor", "critic")]
    assert packs == [packing == "packed" and size == 1 for size in LAYOUTS[layout][::2]]
