"""Images through verl's engine, as rows and packed, against transformers' own pass."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForImageTextToText

from tests.end_to_end.runs import TOY
from tests.kit.engines import cpu_worker, methods_of, train_on
from tests.kit.tiny_vision import reference_logprobs, undo_verls_patches_afterwards
from tests.vision.camera import grow
from verl_agentic.adapter.checkpoint import export_model
from verl_agentic.adapter.engine.verl_engine import VerlEngine
from verl_agentic.adapter.engine.workers import ModelWorker
from verl_agentic.cpu_inference import CpuGenerator
from verl_agentic.recipe.load import load_recipe
from verl_agentic.training.rows import rows_of
from verl_agentic.vision import tower

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Failed to create processor")]


@pytest.fixture(autouse=True)
def _as_on_a_gpu(monkeypatch):
    undo_verls_patches_afterwards(monkeypatch)
    monkeypatch.delattr("verl_agentic.adapter.cpu.engine.CpuMixin._build_fsdp_module")  # Shards it.


def recipe_for(path, packed):
    return load_recipe(TOY, [f"actor_rollout_ref.model.path={path}", f"agentic.pack_trees={packed}"])


def expected_of(path, groups):
    """The sampled tokens' log-probabilities, and the gradient of GRPO's first update."""
    model, rows = AutoModelForImageTextToText.from_pretrained(path), rows_of(groups)
    logprobs = [reference_logprobs(model, path, row.ids, row.images)[row.prompt_length - 1 :] for row in rows]
    logprobs = [own[row.actions] for own, row in zip(logprobs, rows, strict=True)]
    advantages = [(row.episode.reward - 1 / 3) * 3**0.5 for row in rows]
    (
        -sum(own.sum() * each for own, each in zip(logprobs, advantages, strict=True)) / sum(map(len, logprobs))
    ).backward()
    return torch.cat(logprobs).detach().numpy(), {name: own.grad for name, own in model.named_parameters()}


@pytest.mark.parametrize("packed", [False, True])
def test_log_probabilities_and_gradients_are_transformers(path, packed, monkeypatch):
    groups = grow(path)
    groups[2].episodes = grow(path, max_turns=1)[2].episodes  # Rows with no image at all.
    logprobs, gradient = expected_of(path, groups)

    worker, recipe, rows = cpu_worker(path, worker_class=ModelWorker), recipe_for(path, packed), rows_of(groups)
    worker.engine_config._mutable_fields = {"max_token_len_per_gpu", "infer_max_token_len_per_gpu"}
    worker.engine_config.max_token_len_per_gpu = worker.engine_config.infer_max_token_len_per_gpu = 200
    ours = VerlEngine(recipe, methods_of(worker)).logprobs(rows)
    ours = np.concatenate([own[row.actions] for own, row in zip(ours, rows, strict=True)])
    np.testing.assert_allclose(ours, logprobs, atol=2e-4)

    found, named = {}, dict(worker.engine.module.named_parameters())
    step = lambda: found.update({name: own.grad.full_tensor() for name, own in named.items()}) or 0.0  # noqa: E731
    monkeypatch.setattr(worker.engine, "optimizer_step", step)
    metrics = train_on(groups, recipe, methods_of(worker))
    torch.testing.assert_close(found, gradient, atol=2e-4, rtol=1e-3)
    assert ("actor/packed_tokens" in metrics) == (packed and "linear_attention" not in str(worker.engine.module.config))


def test_packing_encodes_a_shared_image_once(model_of, monkeypatch):
    path, grids, encode = model_of("qwen3_vl"), [], tower.encode
    groups = grow(path)
    monkeypatch.setattr(tower, "encode", lambda model, own: grids.extend(own["image_grid_thw"]) or encode(model, own))
    train_on(groups, recipe_for(path, True), methods_of(cpu_worker(path, worker_class=ModelWorker)))
    assert len(grids) == 4 < sum(len(row.images) for row in rows_of(groups))


def test_trained_weights_reach_the_generator_and_an_export_that_sees(path, tmp_path):
    generator = CpuGenerator.load(path)
    groups, recipe = grow(path, generator), recipe_for(path, True)
    with pytest.MonkeyPatch.context() as patch:
        undo_verls_patches_afterwards(patch)
        worker = cpu_worker(path, worker_class=ModelWorker, lr=0.05)
        train_on(groups, recipe, methods_of(worker))
    weights, _ = worker.engine.get_per_tensor_param()
    generator.load_weights(((name, own.float()) for name, own in weights), version=1, all_or_none=True)
    worker.engine.save_checkpoint(str(tmp_path / "actor"), global_step=1)
    export_model(recipe.config.actor_rollout_ref.model, tmp_path / "actor", out := tmp_path / "out")

    (row, *_), exported = rows_of(grow(str(out), generator)), AutoModelForImageTextToText.from_pretrained(out)
    before, after = (
        reference_logprobs(model, out, row.ids, row.images)[row.prompt_length - 1 :].detach()[row.actions].numpy()
        for model in (AutoModelForImageTextToText.from_pretrained(path), exported)
    )
    np.testing.assert_allclose(row.generator_logprobs[row.actions], after, atol=2e-3)
    assert abs(before - after).max() > 0.1
