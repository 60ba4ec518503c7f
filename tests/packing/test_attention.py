"""Both kinds of tree attention, against causal attention over each row."""

import numpy as np
import pytest

from tests.kit.engines import cpu_worker
from tests.kit.tiny import save_tiny_model
from tests.packing.trees import assert_same_outputs, random_rows
from verl_agentic.training.packing import pack

pytestmark = pytest.mark.slow


def random_tree(*shape):
    return pack([np.concatenate([row["prompts"], row["responses"]]) for row in random_rows(*shape)])


def visibility(tree):
    seen = np.zeros((len(tree.tokens),) * 2, dtype=bool)
    for path in tree.paths:
        seen[np.ix_(path, path)] |= np.tri(len(path), dtype=bool)
    return seen


@pytest.mark.parametrize("shape", [(0, 200, 4), (1, 10, 40), (2, 4, 400)], ids=["tiny", "middling", "long"])
def test_segments_give_dense_attention_and_its_gradient(shape):
    import torch
    from torch.nn.functional import scaled_dot_product_attention

    from verl_agentic.adapter.packed.attention import SegmentAttention

    tree = random_tree(*shape)
    torch.manual_seed(0)
    inputs = [torch.randn(1, heads, len(tree.tokens), 8, requires_grad=True) for heads in (4, 2, 2)]
    ours = SegmentAttention(torch.tensor(tree.subtree_ends))(*inputs, 0.7)
    dense = scaled_dot_product_attention(*inputs, torch.tensor(visibility(tree)), scale=0.7, enable_gqa=True)
    upstream = torch.randn_like(dense)
    torch.testing.assert_close(ours, dense)
    gradients = [torch.autograd.grad(output, inputs, upstream) for output in (ours, dense)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-5)


def test_tiny_segments_share_calls_and_long_ones_need_no_mask():
    from verl_agentic.adapter.packed.attention import plan_blocks

    branches = np.random.default_rng(0).integers(2, size=(200, 10))
    tree = pack([np.concatenate([np.arange(1000), branch]) for branch in branches])
    prompt, *others = plan_blocks(tree.subtree_ends)
    assert (prompt.stop, prompt.end, prompt.causal) == (1000, len(tree.tokens), True)
    assert len(others) < np.count_nonzero(np.diff(tree.subtree_ends)) / 5


@pytest.mark.parametrize("shape", [(3, 8, 200), (4, 3, 500), (5, 300, 6)], ids=["middling", "long", "bushy"])
def test_the_flex_mask_is_the_tree_and_has_the_blocks_that_torch_finds_densely(shape):
    import torch
    from torch.nn.attention.flex_attention import create_block_mask, create_mask

    from verl_agentic.adapter.packed.cuda import FlexTreeAttention

    whole_blocks = pack([np.arange(384), np.append(np.arange(256), np.arange(128))])
    for tree in (random_tree(*shape), whole_blocks):
        size = len(tree.tokens)
        mask = FlexTreeAttention(torch.tensor(tree.subtree_ends)).block_mask
        assert np.array_equal(create_mask(mask.mask_mod, 1, 1, size, size, "cpu")[0, 0], visibility(tree))
        dense = create_block_mask(mask.mask_mod, None, None, size, size, "cpu")
        assert (mask.seq_lengths, mask.BLOCK_SIZE) == (dense.seq_lengths, dense.BLOCK_SIZE)
        for kind in ("kv", "full_kv", "q", "full_q"):
            for name in (f"{kind}_num_blocks", f"{kind}_indices"):
                torch.testing.assert_close(getattr(mask, name), getattr(dense, name), check_stride=True)


def test_short_and_long_trees_share_one_compiled_flex_attention(monkeypatch):
    import torch
    from torch._dynamo.testing import CompileCounterWithBackend
    from torch.nn.attention.flex_attention import flex_attention
    from torch.nn.functional import scaled_dot_product_attention

    from verl_agentic.adapter.packed import cuda

    compiler = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(flex_attention, backend=compiler, dynamic=True)
    monkeypatch.setattr(cuda, "_fused", lambda *_: compiled)
    counts = set()
    for length in (150, 20, 64, 300):
        tree = pack([np.arange(length), np.arange(length) + 1])
        inputs = [torch.randn(1, len(tree.tokens), heads, 16).transpose(1, 2) for heads in (4, 2, 2)]
        dense = scaled_dot_product_attention(*inputs, torch.tensor(visibility(tree)), scale=0.7, enable_gqa=True)
        torch.testing.assert_close(cuda.FlexTreeAttention(torch.tensor(tree.subtree_ends))(*inputs, 0.7), dense)
        counts.add(compiler.frame_count)
    assert len(counts) == 1 and counts != {0}


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_the_cuda_engine_is_opt_in_and_its_attention_gives_the_outputs_of_rows(tmp_path, monkeypatch):
    from verl.workers.engine import EngineRegistry

    from verl_agentic.adapter.packed.cuda import CudaEngine

    worker = cpu_worker(save_tiny_model(tmp_path, "qwen3"))
    worker.engine.tree_attention = CudaEngine.tree_attention
    assert_same_outputs(worker, random_rows(4, 8, 60), calculate_entropy=True)

    monkeypatch.setenv("VERL_ENGINE_DEVICE", "cuda")
    assert EngineRegistry.get_engine_cls("language_model", "fsdp2") is not CudaEngine
    monkeypatch.setenv("VERL_ENGINE_VENDOR", "agentic")
    assert EngineRegistry.get_engine_cls("language_model", "fsdp2") is CudaEngine
