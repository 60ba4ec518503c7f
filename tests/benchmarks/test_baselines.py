"""The speed suites' baselines are as good as the manual says."""

import pytest

from tests.kit.tiny import tiny_model

pytestmark = pytest.mark.slow


def test_the_generation_baseline_reads_each_token_once_and_samples_what_rereading_does():
    import torch

    from benchmarks.generation import Script, with_transformers

    model, read = tiny_model().eval(), []
    model.generation_config.eos_token_id = None
    scripts = [Script([first, 5, 6, 7], [[8, first], [9, 10], []]) for first in (11, 12)]
    torch.manual_seed(0)
    expected = torch.tensor([script.prompt for script in scripts])
    for turn in range(3):
        expected = model.generate(expected, max_new_tokens=3, do_sample=True, top_k=0)
        expected = torch.cat([expected, torch.tensor([script.observations[turn] for script in scripts]).long()], 1)

    model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: read.append(inputs[0]))
    torch.manual_seed(0)
    assert with_transformers(model, scripts, 3) == expected.tolist()
    assert torch.cat(read, 1).equal(expected[:, :-1])


@pytest.mark.parametrize(("best", "largest"), [(1, 16), (8, 16), (16, 32), (32, 64), (64, 64)])
def test_the_search_for_trls_micro_batch_goes_past_the_best(best, largest):
    from benchmarks.step_vs_trl import search_micro_batch

    costs = search_micro_batch(lambda size: abs(size - best), episodes=64)
    assert (min(costs, key=costs.get), max(costs)) == (best, largest)
