"""What a packed pass does differently on a GPU, tried on the CPU."""

import numpy as np
import pytest

from tests.kit.engines import batch_of, cpu_worker, gradient, verl_ppo_loss
from tests.packing.trees import gradient_error, random_rows, unshared_rows

pytestmark = pytest.mark.slow


@pytest.fixture
def worker(tiny_model_path):
    from verl_agentic.adapter.packed.cuda import CudaEngine

    worker = cpu_worker(tiny_model_path)
    worker.engine.saves_memory, worker.engine.least_shrink = CudaEngine.saves_memory, CudaEngine.least_shrink
    return worker


def test_nothing_is_computed_twice_and_the_gradient_is_the_same(worker):
    calls = []
    worker.engine.module.model.layers[0].mlp.act_fn.register_forward_pre_hook(lambda *_: calls.append(1))
    batch = batch_of(random_rows(0), pack_trees=True)
    kept = gradient(worker, batch)
    assert len(calls) == 1
    worker.engine.saves_memory = True
    assert gradient(worker, batch).allclose(kept, atol=1e-7)
    assert len(calls) > 2


def test_only_a_batch_that_shrinks_is_packed(worker, caplog):
    def is_packed(rows, **fields):
        batch = batch_of(rows, pack_trees=True, compute_loss=False, **fields)
        return "packed_tokens" in worker.infer_batch(batch)["metrics"]

    siblings = [row | {"prompts": np.arange(30)} for row in unshared_rows()]
    assert is_packed(siblings)
    assert not is_packed(siblings, max_token_len_per_gpu=35)  # Each micro-batch repeats the prompt.
    assert not is_packed(unshared_rows())
    assert gradient_error(worker, unshared_rows(), max_token_len_per_gpu=5) < 1e-5
    assert not [record for record in caplog.records if record.name == "verl_agentic"]


@pytest.mark.parametrize(("tokens", "slices"), [(1, 1), (800, 1), (4096, 5), (16384, 19), (100_000, 75)])
def test_a_gpu_takes_a_large_vocabulary_in_few_slices(tokens, slices):
    import torch

    from verl_agentic.adapter.packed.head import slice_width

    assert len(range(0, 151936, slice_width(torch.empty(tokens, 8, device="meta")))) == slices


@pytest.mark.parametrize("width", [7, 10**6])
def test_the_width_of_a_slice_changes_no_gradient(worker, monkeypatch, width):
    monkeypatch.setattr("verl_agentic.adapter.packed.head.slice_width", lambda hidden: width)
    worker.set_loss_fn(verl_ppo_loss(entropy_coeff=0.5))
    assert gradient_error(worker, random_rows(1), calculate_entropy=True) < 1e-5


def test_the_tree_its_mask_and_the_head_never_read_the_device():
    """A tensor on the meta device has no values, so whatever would wait for a GPU's raises."""
    import torch

    from verl_agentic.adapter.packed.batch import PackedBatch, read_rows
    from verl_agentic.adapter.packed.cuda import FlexTreeAttention
    from verl_agentic.adapter.packed.head import score_tokens

    batch = PackedBatch(read_rows(batch_of(random_rows(2)))[0], torch.device("meta"))
    batch.add_candidates(torch.arange(len(batch.sources)) < 3, torch.ones(3, 2, dtype=torch.int64))
    assert FlexTreeAttention(batch.subtree_ends).block_mask.kv_indices.is_meta
    hidden, weight = (torch.empty(size, 8, device="meta", requires_grad=True) for size in (len(batch.scored), 256))
    scores = score_tokens(hidden, weight, batch.sources, batch.targets, 1.0, with_entropy=True)
    (scores["log_probs"] + scores["entropy"]).sum().backward()
    assert len(scores["log_probs"]) == len(batch.slots) + 6 and weight.grad.shape == weight.shape
