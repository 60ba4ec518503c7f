"""On one rank: when Megatron's packed pass falls back, and the parts of it that GPU runs use."""

import sys
from functools import partial
from types import SimpleNamespace

import pytest

from tests.contract.test_megatron import EXPERTS
from tests.kit.engines import batch_of, verl_ppo_loss
from tests.kit.tiny import save_tiny_model
from tests.packing.trees import assert_same_outputs, random_rows
from verl_agentic.adapter.gpu_check.worker import SINGLE_RANK

ROWS = random_rows(0, count=6)


@pytest.fixture(scope="module")
def worker_of():
    from tests.contract.megatron_on_cpu import without_cuda
    from tests.contract.megatron_worker import megatron_worker

    def build(folder, **settings):
        worker = megatron_worker(folder, **settings)
        worker.set_loss_fn(verl_ppo_loss())
        return worker

    with without_cuda(), pytest.MonkeyPatch.context() as patch:
        for name, value in SINGLE_RANK.items():
            patch.setenv(name, value)
        yield build


@pytest.fixture(scope="module")
def experts_path(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("experts"), "qwen3_moe", **EXPERTS)


def model_of(worker):
    from verl.utils.megatron_utils import unwrap_model

    return unwrap_model(worker.engine.module[0])


def reason_of(worker, training=True, **fields):
    from verl_agentic.adapter.packed.megatron.fallback import fallback_reason

    return fallback_reason([model_of(worker).train(training)], worker.engine_config, batch_of(ROWS, **fields))


def update(worker, **fields):
    """Its metrics and its gradient."""
    with worker.engine.train_mode():
        metrics = worker.engine.forward_backward_batch(batch_of(ROWS, **fields), worker.loss_fn)["metrics"]
        return metrics, worker.engine.gradient()


@pytest.mark.parametrize("attention", ["SegmentAttention", "FlexTreeAttention"])
def test_outputs_are_verls_and_logits_are_made_only_for_trained_tokens(worker_of, tiny_model_path, attention):
    from verl_agentic.adapter.packed.megatron.engine import PackingEngine

    worker, sizes = worker_of(tiny_model_path, budget=4096, entropy_from_logits_with_chunking=True), []
    if attention == "FlexTreeAttention":
        worker.engine.tree_attention = PackingEngine.tree_attention
    assert worker.engine.tree_attention.__name__ == attention
    model_of(worker).output_layer.register_forward_hook(lambda layer, inputs, output: sizes.append(len(output[0])))
    assert_same_outputs(worker, ROWS, calculate_entropy=True, temperature=0.7)
    trained = {
        (*row["prompts"], *row["responses"][:place]) for row in ROWS for place in row["response_mask"].nonzero()[0]
    }
    assert sizes == [sum(len(row["prompts"]) + len(row["responses"]) for row in ROWS), len(trained)]


def test_in_bfloat16_packing_is_as_close_to_float32_as_verls_pass(worker_of, tiny_model_path):
    import torch

    from tests.kit.worker_group import relative_error

    exact = update(worker_of(tiny_model_path))[1]
    worker = worker_of(tiny_model_path, override_transformer_config={"bf16": True, "params_dtype": torch.bfloat16})
    rows, packed = (relative_error(update(worker, pack_trees=packs)[1], exact) for packs in (False, True))
    assert 1e-4 < packed < 2 * rows < 0.3


@pytest.mark.parametrize(
    ("settings", "cause", "only_in_training"),
    [
        ({"fp8": "hybrid"}, "fp8", False),
        ({"mtp_num_layers": 1}, "mtp_num_layers", False),
        ({"calculate_per_token_loss": True}, "calculate_per_token_loss", False),
        ({"moe_expert_capacity_factor": 1.0}, "capacity", False),
        ({"cuda_graph_impl": "local"}, "CUDA graphs", False),
        ({"softmax_type": "learnable"}, "sinks", False),
        ({"window_size": (7, 0)}, "sliding window of 8", False),
        ({"attention_dropout": 0.1}, "attention_dropout", True),
        ({"moe_z_loss_coeff": 0.1}, "moe_z_loss_coeff", True),
    ],
    ids=str,
)
def test_options_that_rule_packing_out(worker_of, experts_path, settings, cause, only_in_training):
    worker = worker_of(experts_path)
    assert reason_of(worker) is None and all(hasattr(worker.engine.tf_config, name) for name in settings)
    vars(worker.engine.tf_config).update(settings)
    assert cause in reason_of(worker)
    assert (reason_of(worker, training=False) is None) == only_in_training


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        ("", "not Megatron's GPTModel"),
        ("rotary_pos_emb", "rotary"),
        ("decoder.layers.1.self_attention", "Other layers"),
        ("decoder.layers.1.self_attention.core_attention", "Other layers"),
    ],
)
def test_a_subclass_of_a_part_that_sees_other_tokens_rules_packing_out(worker_of, tiny_model_path, part, cause):
    worker = worker_of(tiny_model_path)
    module = model_of(worker).get_submodule(part)
    module.__class__ = type("Other", (type(module),), {})
    assert cause in reason_of(worker)


def test_a_router_that_balances_loads_gets_verls_pass_and_says_so(worker_of, experts_path, caplog):
    from tests.kit.worker_group import relative_error

    balanced = {"moe_router_load_balancing_type": "aux_loss", "moe_aux_loss_coeff": 0.1}
    worker = worker_of(experts_path, override_transformer_config=balanced)
    (_, expected), (metrics, gradient) = (update(worker, pack_trees=packs) for packs in (False, True))
    assert "packed_tokens" not in metrics and relative_error(gradient, expected) == 0
    assert "the router balances its experts' loads" in caplog.text


def test_routes_are_replayed_though_packing_was_asked_for(worker_of, experts_path, caplog):
    import torch
    from verl.workers.config import EngineRouterReplayConfig

    worker = worker_of(experts_path, router_replay=EngineRouterReplayConfig(mode="R3"))
    rows = [
        row | {"routed_experts": torch.tensor([0, 3]).repeat(len(row["prompts"]) + len(row["responses"]), 2, 1)}
        for row in ROWS
    ]
    batch = partial(batch_of, rows, compute_loss=False)
    own, replayed, asked = (
        worker.infer_batch(batch(enable_routing_replay=replays, pack_trees=packs))["log_probs"].values()
        for replays, packs in [(False, False), (True, False), (True, True)]
    )
    assert torch.equal(asked, replayed) and not torch.allclose(asked, own, atol=1e-2)
    assert "router replay is on" in caplog.text


def test_candidates_are_found_in_rows_that_are_padded_for_fp8(worker_of, tiny_model_path):
    import torch
    from verl.models.mcore.util import preprocess_thd_engine

    from verl_agentic.adapter.engine.megatron_logits import logprobs_in_rows

    worker_of(tiny_model_path)  # It starts Megatron's process groups.
    tokens, table = batch_of(ROWS)["input_ids"], torch.randn(256, 9, generator=torch.Generator().manual_seed(0))
    logits = table[preprocess_thd_engine(tokens, use_fp8_padding=True)[0]]
    places = torch.arange(0, len(tokens.values()), 7)
    ids = torch.stack([places % 9, places % 4], 1)
    expected = table[tokens.values()[places]].log_softmax(-1).gather(1, ids)
    torch.testing.assert_close(logprobs_in_rows(logits, "thd", tokens.offsets(), places, ids), expected)


def test_a_gpu_worker_registers_the_packing_engines(monkeypatch):
    from verl.workers.engine import EngineRegistry
    from verl.workers.engine_workers import TrainingWorker

    from verl_agentic.adapter.engine.workers import ModelWorker

    monkeypatch.delitem(sys.modules, "verl_agentic.adapter.packed.megatron.engine", raising=False)
    monkeypatch.setattr(EngineRegistry, "_engines", {})
    monkeypatch.setattr(TrainingWorker, "__init__", lambda *_: None)
    monkeypatch.setenv("VERL_ENGINE_DEVICE", "cuda")
    monkeypatch.setenv("VERL_ENGINE_VENDOR", "agentic")
    ModelWorker(SimpleNamespace(engine_config=SimpleNamespace(strategy="megatron")))
    engines = [EngineRegistry.get_engine_cls(kind, "megatron").__name__ for kind in ("language_model", "value_model")]
    assert engines == ["PackingEngine", "PackingValueEngine"]
