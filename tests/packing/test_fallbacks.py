"""Where packing cannot apply, the stock engine runs and one warning says why."""

from types import SimpleNamespace

import pytest

from tests.kit.engines import batch_of, cpu_worker
from tests.kit.tiny import save_tiny_model, tiny_model
from tests.packing.trees import assert_same_outputs, random_rows

pytestmark = pytest.mark.slow


def obstacle(batch, model=None):
    from verl_agentic.adapter.packed.fallback import fallback_reason

    return fallback_reason(model or tiny_model(), batch)


def test_rows_longer_than_a_sliding_window_go_to_the_stock_engine_with_one_warning(tmp_path, caplog):
    worker = cpu_worker(save_tiny_model(tmp_path, "mistral", sliding_window=30))
    rows = random_rows(0)
    outputs = [worker.infer_batch(batch_of(rows, pack_trees=pack)) for pack in (False, True, True)]
    assert all(output["log_probs"].values().equal(outputs[0]["log_probs"].values()) for output in outputs)
    assert not any("packed_tokens" in output["metrics"] for output in outputs)
    [warning] = [record.getMessage() for record in caplog.records if record.name == "verl_agentic"]
    assert "sliding window of 30 tokens" in warning
    assert_same_outputs(worker, random_rows(0, count=5, longest_branch=6))


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"sp_size": 2}, "Ulysses"),
        ({"use_dynamic_bsz": False}, "use_dynamic_bsz"),
        ({"use_fused_kernels": True}, "use_fused_kernels"),
        ({"calculate_sum_pi_squared": True}, "calculate_sum_pi_squared"),
        ({"distillation_use_topk": True}, "distillation_use_topk"),
    ],
)
def test_options(fields, reason):
    assert reason in obstacle(batch_of(random_rows(0), **fields))


def test_rows():
    import torch
    from tensordict import NonTensorStack

    plain = batch_of(random_rows(0, count=2))
    changes = {
        "temperature": ("temperature", torch.tensor([1.0, 0.5])),
        "positions": ("position_ids", plain["position_ids"] + 1),
        "padded": ("loss_mask", plain["loss_mask"].to_padded_tensor(0)),
        "multimodal": ("multi_modal_inputs", NonTensorStack({}, {"pixel_values": torch.ones(1, 3)})),
    }
    assert obstacle(plain.copy().set("multi_modal_inputs", NonTensorStack({}, {}))) is None
    for reason, (field, value) in changes.items():
        assert reason in obstacle(plain.copy().set(field, value))


@pytest.mark.parametrize(
    ("architecture", "settings", "reason"),
    [
        ("gemma2", {}, "architecture gemma2"),
        ("gemma3_text", {"final_logit_softcapping": 30.0}, "soft-caps"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "not causal"),
        ("llama", {"attention_dropout": 0.1}, "dropout"),
        ("phi3", {"resid_pdrop": 0.1, "pad_token_id": 0}, "dropout"),
    ],
)
def test_models(architecture, settings, reason):
    assert reason in obstacle(batch_of(random_rows(0)), tiny_model(architecture, **settings))


def test_linear_attention():
    from transformers import AutoConfig

    model = SimpleNamespace(config=AutoConfig.for_model("qwen3_next"), base_model=None)
    assert "linear_attention layers" in obstacle(batch_of(random_rows(0)), model)


def test_lora_on_the_output_layer():
    from peft import LoraConfig, get_peft_model

    model = get_peft_model(tiny_model(), LoraConfig(target_modules=["lm_head"])).get_base_model()
    assert "output layer" in obstacle(batch_of(random_rows(0)), model)


def test_a_row_above_the_budget_raises_it_as_it_does_when_packed(tiny_model_path):
    worker, rows = cpu_worker(tiny_model_path), random_rows(0)
    tight, roomy = (worker.infer_batch(batch_of(rows, max_token_len_per_gpu=budget)) for budget in (5, 4096))
    for ours, expected in zip(tight["log_probs"].unbind(), roomy["log_probs"].unbind(), strict=True):
        assert ours[:-1].tolist() == pytest.approx(expected[:-1].tolist(), abs=1e-5)  # The last predicts nothing.
