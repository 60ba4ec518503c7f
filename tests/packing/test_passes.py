"""Packed passes give what verl's own rows give."""

import pytest

from tests.kit.engines import batch_of, cpu_worker, gradient, verl_ppo_loss
from tests.kit.tiny import save_tiny_model
from tests.packing.trees import PADDING_ROW, assert_same_outputs, gradient_error, random_rows

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def several_vocabulary_slices(monkeypatch):
    monkeypatch.setattr("verl_agentic.adapter.packed.head.VOCABULARY_SLICE", 100)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("llama"), tie_word_embeddings=True)


@pytest.fixture
def worker(folder):
    return cpu_worker(folder)


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("architecture", ["llama", "qwen3"])
def test_gradient_on_random_trees(tmp_path, architecture, checkpointing):
    worker = cpu_worker(save_tiny_model(tmp_path, architecture), enable_gradient_checkpointing=checkpointing)
    for seed, count, longest_branch in [(0, 12, 20), (1, 40, 5), (2, 5, 150)]:
        assert gradient_error(worker, random_rows(seed, count, longest_branch)) < 1e-5


def test_gradient_when_the_budget_cuts_the_tree(worker):
    assert gradient_error(worker, random_rows(3), max_token_len_per_gpu=60) < 1e-5


def test_gradient_with_an_entropy_bonus_and_a_temperature(worker):
    worker.set_loss_fn(verl_ppo_loss(entropy_coeff=0.5))
    assert gradient_error(worker, random_rows(4), calculate_entropy=True, temperature=0.7) < 1e-5


@pytest.mark.parametrize("checkpointing", [False, True])
def test_lora_after_an_update(folder, checkpointing):
    worker = cpu_worker(folder, lora_rank=4, lr=1e-2, enable_gradient_checkpointing=checkpointing)
    rows = random_rows(5)
    worker.train_batch(batch_of(rows, pack_trees=True))
    assert gradient_error(worker, rows) < 1e-5
    assert_same_outputs(worker, rows)
    assert_same_outputs(worker, rows, no_lora_adapter=True)


def test_critic(folder):
    worker = cpu_worker(folder, model_type="value_model")

    def value_loss(model_output, data, dp_group):
        from verl.workers.utils.padding import no_padding_2_padding

        padded = data.select("advantages", "response_mask").to_padded_tensor()
        errors = no_padding_2_padding(model_output["values"], data) - padded["advantages"]
        return (errors.square() * padded["response_mask"]).sum(), {}

    worker.set_loss_fn(value_loss)
    assert gradient_error(worker, random_rows(6)) < 1e-5
    assert_same_outputs(worker, random_rows(6))


def test_outputs_come_back_in_row_order_from_micro_batches_within_the_budget(worker):
    rows = [*random_rows(7), PADDING_ROW]
    metrics = assert_same_outputs(worker, rows, calculate_entropy=True, temperature=1.3, max_token_len_per_gpu=70)
    sizes = metrics["packed_tokens"][0].values
    assert len(sizes) > 1
    assert max(sizes) <= 70


def test_a_shared_prompt_is_counted_once(worker):
    rows = [
        {
            "prompts": [1, 2, 3, 4, 5],
            "responses": [first, 7, 8, 9],
            "response_mask": [1, 1, 1, 0],
            "old_log_probs": [-6.0] * 4,
            "advantages": [1.0] * 4,
        }
        for first in (10, 11, 11)
    ]
    metrics = worker.train_mini_batch(batch_of(rows, pack_trees=True, num_mini_batch=1))["metrics"]
    assert metrics["row_tokens"] == [27]
    assert metrics["packed_tokens"] == [5 + 2 + 2]


def test_a_batch_of_padding_has_a_zero_gradient_and_still_steps(worker):
    assert not gradient(worker, batch_of([PADDING_ROW] * 2, pack_trees=True)).any()
    metrics = worker.train_batch(batch_of([PADDING_ROW] * 2, pack_trees=True))["metrics"]
    assert metrics["grad_norm"] == 0
    steps = [state["step"] for state in worker.engine.optimizer.state.values()]
    assert steps == [1] * len(list(worker.engine.module.parameters()))


def test_bfloat16_is_as_close_to_float32_as_rows_are(folder, worker):
    rows = random_rows(8)
    exact = gradient(worker, batch_of(rows))
    rounding = cpu_worker(folder, dtype="bf16", enable_gradient_checkpointing=True)
    errors = {pack: (gradient(rounding, batch_of(rows, pack_trees=pack)) - exact).norm() for pack in (False, True)}
    assert errors[True] < 2 * errors[False]


def test_a_failing_loss_leaves_the_model_as_it_was(worker):
    rows = random_rows(9)
    worker.set_loss_fn(lambda **_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        worker.train_batch(batch_of(rows, pack_trees=True))
    assert_same_outputs(worker, rows)


def test_every_listed_architecture(tmp_path, subtests):
    from tests.kit.tiny_vision import FAMILIES
    from verl_agentic.adapter.packed.fallback import ARCHITECTURES

    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
    settings = {
        "granite": {"logits_scaling": 4.0, "attention_multiplier": 0.1},
        "qwen2_moe": experts | {"shared_expert_intermediate_size": 16},
        "qwen3_moe": experts,
    }
    rows = random_rows(10, count=6)
    for name in sorted({*ARCHITECTURES} - {*FAMILIES}):  # tests/vision has those.
        with subtests.test(name):
            worker = cpu_worker(save_tiny_model(tmp_path / name, name, **settings.get(name, {})))
            assert_same_outputs(worker, rows, calculate_entropy=True)
            assert gradient_error(worker, rows) < 1e-5


def test_norms_and_gate_activations_are_made_again_rather_than_kept(worker):
    from torch.multiprocessing.reductions import StorageWeakRef

    layer, loss, inputs, kept = worker.engine.module.model.layers[0], worker.loss_fn, {}, set()
    for name in ("self_attn.q_proj", "self_attn.o_proj", "mlp.up_proj", "mlp.down_proj"):
        layer.get_submodule(name).register_forward_pre_hook(
            lambda _, args, name=name: inputs.update({name: StorageWeakRef(args[0].untyped_storage())})
        )

    def noting_loss(**arguments):
        kept.update(name for name, storage in inputs.items() if not storage.expired())
        return loss(**arguments)

    worker.set_loss_fn(noting_loss)
    gradient(worker, batch_of(random_rows(11), pack_trees=True))
    assert kept == {"self_attn.o_proj"}
