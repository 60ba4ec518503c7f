"""On Megatron, in each layout on gloo, verl's pass gives one FSDP rank's gradient, and so does a packed pass."""

from functools import cache

import pytest

from tests.end_to_end.runs import TOY
from tests.kit.tiny import tiny_model, tiny_tokenizer
from tests.kit.worker_group import on_ranks
from verl_agentic.recipe.load import load_recipe

ACTOR = "actor_rollout_ref.actor"
WARMER = [f"{ACTOR}.entropy_coeff=0.1", "actor_rollout_ref.rollout.temperature=0.7"]
EVERYWHERE = {
    "reference and critic": [
        f"{ACTOR}.use_kl_loss=true",
        f"{ACTOR}.kl_loss_coef=0.5",
        "agentic.advantage=gae",
        *WARMER,
    ],
    "mad_opd": ["method=mad_opd", "agentic.signals.0.models=[${actor_rollout_ref.model.path}]", *WARMER],
}
EVERYWHERE["one row"] = [*EVERYWHERE["mad_opd"], f"{ACTOR}.use_kl_loss=true"]  # Some ranks and micro-batches get none.
RECIPES = EVERYWHERE | {
    "grpo": [],
    "two updates": [f"{ACTOR}.ppo_mini_batch_size=2", f"{ACTOR}.loss_agg_mode=seq-mean-token-mean"],
    "rollout correction": ["algorithm.rollout_correction.rollout_is=token"],
    **{name: [f"method={name}"] for name in ("kpop", "sampo")},
    "rebel": [
        "method=rebel",
        f"{ACTOR}.ppo_mini_batch_size=${{data.train_batch_size}}",
    ],  # Or an update would be empty.
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16, "norm_topk_prob": True}
MODELS = {
    "dense": {"num_hidden_layers": 4},
    "tied": {"tie_word_embeddings": True},
    "experts": {"architecture": "qwen3_moe", **EXPERTS},
}

TENSOR, PIPELINE = {"tensor_model_parallel_size": 2}, {"pipeline_model_parallel_size": 2}
PADDED = {"use_remove_padding": False}
FULL = {"recompute_granularity": "full", "recompute_method": "uniform", "recompute_num_layers": 1}
RECOMPUTED = {"override_transformer_config": FULL}
SELECTIVE = {"override_transformer_config": {"recompute_granularity": "selective"}}
LAYOUTS = {
    "one rank": (1, "dense", {}),
    "tensor, padded": (2, "dense", TENSOR | PADDED | SELECTIVE | {"sequence_parallel": False}),
    "tensor and sequence, recomputed": (2, "tied", TENSOR | RECOMPUTED),
    "data and tensor": (4, "dense", TENSOR),
    "pipeline, recomputed": (2, "dense", PIPELINE | RECOMPUTED),
    "interleaved pipeline": (2, "dense", PIPELINE | {"virtual_pipeline_model_parallel_size": 2}),
    "data and experts": (2, "experts", {"expert_model_parallel_size": 2}),
    "tensor and experts": (2, "experts", TENSOR | {"expert_model_parallel_size": 2, "expert_tensor_parallel_size": 1}),
    "context": (2, "dense", {"context_parallel_size": 2}),
    "context, padded": (2, "dense", PADDED | {"context_parallel_size": 2}),
}
CASES = [(layout, name) for layout in LAYOUTS for name in (RECIPES if layout == "one rank" else EVERYWHERE)]


def save_model(folder, **settings):
    """With a vocabulary that two ranks can share."""
    tiny_model(vocab_size=260, **settings).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return str(folder)


def save_critic(folder, **settings):
    """With a value head of its own, so that both engines load the same. Its bias, which Megatron's lacks, is 0."""
    from transformers import AutoModelForTokenClassification

    critic = AutoModelForTokenClassification.from_pretrained(save_model(folder, **settings), num_labels=1)
    critic.save_pretrained(folder)
    return str(folder)


def recipes_for(folders, names, *keys):
    keys = [f"actor_rollout_ref.model.path={folders['policy']}", *keys]
    return {name: load_recipe(TOY, [*keys, *RECIPES[name]]) for name in names}


@pytest.fixture(scope="module")
def folders_of(tmp_path_factory):
    @cache
    def folders(model):
        savers = {"policy": save_model, "reference": save_model, "critic": save_critic}
        return {
            role: save(tmp_path_factory.mktemp(role), seed=seed, **MODELS[model])
            for seed, (role, save) in enumerate(savers.items())
        }

    return folders


@pytest.fixture(scope="module")
def results_of(folders_of):
    """For a layout, the results of one FSDP rank, and of each of Megatron's."""
    from tests.contract.megatron_steps import on_fsdp, on_megatron

    @cache
    def expected(model):
        folders = folders_of(model)
        recipes = recipes_for(folders, RECIPES if model == "dense" else EVERYWHERE, "agentic.pack_trees=false")
        return on_ranks(1, on_fsdp, folders, recipes)[0]

    @cache
    def results(layout):
        ranks, model, settings = LAYOUTS[layout]
        folders = folders_of(model)
        keys = [f"{ACTOR}.megatron.{name}={size}" for name, size in settings.items() if name.endswith("parallel_size")]
        keys += ["backend=megatron", f"trainer.n_gpus_per_node={ranks}"]
        recipes = recipes_for(folders, (name for own, name in CASES if own == layout), *keys)
        return expected(model), on_ranks(ranks, on_megatron, folders, recipes, expected(model), settings)

    return results


@pytest.mark.parametrize(("layout", "recipe"), CASES)
def test_gradients_and_metrics(results_of, layout, recipe):
    fsdp, ranks = results_of(layout)
    for result in (rank[recipe] for rank in ranks):
        assert result["rows to FSDP"] and all(error < 2e-5 for error in result["rows to FSDP"])
        assert all(error < 2e-5 for error in result["packed to rows"])
    expected, rows, packed = fsdp[recipe][0], ranks[0][recipe]["rows"], ranks[0][recipe]["packed"]
    for name in (name for name in expected if "loss" in name or "diff" in name):
        assert [rows[name], packed[name]] == pytest.approx([expected[name]] * 2, rel=1e-3, abs=1e-5), name
    for model in ("actor", "critic") if "critic" in recipe else ("actor",):
        assert f"{model}/packed_tokens" not in rows
        if "context" in layout:
            assert f"{model}/packed_tokens" not in packed
        else:
            assert 0 < packed[f"{model}/packed_tokens"] < packed[f"{model}/row_tokens"]


@pytest.mark.parametrize("packs", ["true", "false"])
def test_an_update_whose_rows_are_all_idle_still_steps(folders_of, packs):
    from tests.contract.megatron_steps import idle_step

    folders = folders_of("dense")
    recipes = recipes_for(folders, ["grpo"], "backend=megatron", f"agentic.pack_trees={packs}")
    ((metrics, largest),) = on_ranks(1, idle_step, folders, recipes["grpo"])
    assert metrics["tokens/with_gradient"] == 0 and largest == 0
