import json
import os
import subprocess
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.end_to_end.runs import TOY
from verl_agentic.adapter.checkpoint import Checkpoint
from verl_agentic.adapter.engine.noise import NoisyWeights
from verl_agentic.runs.episodes import read_groups
from verl_agentic.runs.folder import RunFolder
from verl_agentic.runs.marker import read_marker
from verl_agentic.viewer.run import RunReader


@pytest.mark.slow
@pytest.mark.skipif(os.environ.get("METHODS") != "all", reason="it takes minutes. Run `make test-methods`")
def test_searches_on_two_ranks_compare_with_rl_and_change_only_the_weights_that_they_should(tmp_path, tiny_model_path):
    searchers = {
        "noise": {"name": "esopt", "alpha": 0.1, "sigma": 0.1, "final_sigma": 0.05},
        "prompts": {"name": "prompt_search", "reflector": str(tiny_model_path), "max_tokens": 8, "selection_size": 2},
        "rl": None,
    }
    for name, searcher in searchers.items():
        (tmp_path / f"{name}.yaml").write_text(json.dumps({"defaults": [TOY], "agentic": {"searcher": searcher}}))
    settings = [f"actor_rollout_ref.model.path={tiny_model_path}", "trainer.n_gpus_per_node=2"]
    settings += ["actor_rollout_ref.rollout.n=4", "--seeds=0", "--out=out"]
    command = [sys.executable, "-m", "verl_agentic", "compare", *(f"{name}.yaml" for name in searchers), *settings]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    noise, prompts, rl = (RunFolder(tmp_path / "out" / name / "seed-0") for name in searchers)
    for run in (noise, prompts, rl):
        steps = run.read_metrics()[1:]
        assert [(line["episodes/count"], "actor/grad_norm" in line) for line in steps] == [(16, run is rl)] * 2

    def is_saved(run, model):
        saved = dict(Checkpoint(run.checkpoint(2)).weights())
        return all(torch.equal(saved[name], weight) for name, weight in model.named_parameters())

    model = AutoModelForCausalLM.from_pretrained(tiny_model_path, dtype=torch.float32)
    assert is_saved(prompts, model) and not is_saved(noise, model)
    for update in read_marker(noise.checkpoint(2)).states["esopt"]["_history"]:
        NoisyWeights().shift(model, update, keep=True)
    assert is_saved(noise, model)
    # Members share their tasks and seeds, so only the noise that reached the generators can tell them apart.
    members = list(read_groups(noise.episode_file(1, validating=False)))[::4]
    assert len({group.episodes[0].turns[0].logprobs[0] for group in members}) == 4
    viewer = RunReader(prompts, "prompts")
    assert any("overrides" in json.dumps(viewer.tree("train", 1, index)) for index in range(16))
