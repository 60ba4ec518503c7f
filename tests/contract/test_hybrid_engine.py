"""`gpu-check`'s run as backend=fsdp makes it: Ray, verl's FSDP2 engine, vLLM and verl's weight sync, on CPU."""

import subprocess
import sys

import pytest

from tests.contract.settings import ON_CPU, save_model
from verl_agentic.adapter.gpu_check import RECIPE, findings
from verl_agentic.runs.folder import RunFolder

SEPARATE = [
    "trainer.v1.trainer_mode=separate_async",
    "trainer.v1.separate_async.num_warmup_batches=0",  # No tree is then stale, so the trainer must agree with vLLM.
    "actor_rollout_ref.rollout.checkpoint_engine.backend=zmq",
]


def train(model, run_dir, *overrides):
    from verl_agentic.adapter.cluster import connect
    from verl_agentic.recipe.load import load_recipe

    own = [f"actor_rollout_ref.model.path={model}", f"agentic.run_dir={run_dir}"]
    recipe = load_recipe(RECIPE, [*ON_CPU, *own, *overrides])
    connect("cpu", recipe.config, pack_trees=False)  # Only for verl's platform, and for Ray's numbers of devices.
    from verl_agentic.adapter.launch.one_run import train

    train(recipe, print)


@pytest.fixture(scope="module", params=[[], SEPARATE], ids=["hybrid", "separate"])
def folder(vllm_on_cpu, tmp_path_factory, request):
    model, run_dir = save_model(tmp_path_factory.mktemp("model")), tmp_path_factory.mktemp("run")
    command = [sys.executable, "-m", "tests.contract.test_hybrid_engine", model, run_dir, *request.param]
    subprocess.run(command, check=True, timeout=900)
    return RunFolder(run_dir)


@pytest.mark.parametrize("finding", findings.FINDINGS)
def test_the_run_shows(folder, finding, monkeypatch):
    monkeypatch.setattr(findings, "TOLERANCE", 1e-5)
    print(finding(folder))


if __name__ == "__main__":
    train(*sys.argv[1:])
