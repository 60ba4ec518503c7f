"""What the GPU backends hand to verl, as far as that shows without a GPU."""

import asyncio
import os
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.end_to_end.runs import TOY
from tests.kit.episodes import random_groups
from verl_agentic import InputError
from verl_agentic.adapter.cluster import worker_environment
from verl_agentic.adapter.launch.supervisor import check_installed
from verl_agentic.adapter.server_generator import ServerGenerator
from verl_agentic.recipe.load import load_recipe
from verl_agentic.training.mini_batch import MiniBatch

pytestmark = pytest.mark.slow

RAY_JOB = Path(__file__).parents[2] / "launch" / "ray_job.sh"


@pytest.fixture
def recipe(tiny_model_path):
    return lambda *keys: load_recipe(TOY, [f"actor_rollout_ref.model.path={tiny_model_path}", *keys])


@pytest.mark.parametrize(("backend", "missing"), [("fsdp", "vllm"), ("megatron", "megatron")])
def test_a_missing_library_is_refused_with_its_extra(recipe, monkeypatch, backend, missing):
    monkeypatch.setattr("verl_agentic.adapter.launch.supervisor.find_spec", lambda name: name != missing)
    check_installed(recipe("backend=cpu"))
    with pytest.raises(InputError, match=f"the extra `{missing}`, or set backend=cpu"):
        check_installed(recipe(f"backend={backend}"))


def test_the_critics_micro_batches_keep_to_its_budget(recipe):
    from verl.utils.config import omega_conf_to_dataclass

    from verl_agentic.recipe.translate import config_for_verl

    config = config_for_verl(recipe("backend=fsdp", "method=gae", "critic.ppo_max_token_len_per_gpu=777"), None)
    assert omega_conf_to_dataclass(config.critic).ppo_infer_max_token_len_per_gpu == 777


def test_a_critics_worker_finds_the_packing_engine_by_itself(monkeypatch):
    from verl.workers.engine import EngineRegistry
    from verl.workers.engine_workers import TrainingWorker

    from verl_agentic.adapter.engine.workers import ModelWorker

    monkeypatch.delitem(sys.modules, "verl_agentic.adapter.packed.cuda", raising=False)
    monkeypatch.setattr(EngineRegistry, "_engines", {})
    monkeypatch.setattr(TrainingWorker, "__init__", lambda *_: None)
    monkeypatch.setenv("VERL_ENGINE_DEVICE", "cuda")
    monkeypatch.setenv("VERL_ENGINE_VENDOR", "agentic")
    try:
        ModelWorker(SimpleNamespace(engine_config=SimpleNamespace(strategy="fsdp2")))
        assert EngineRegistry.get_engine_cls("value_model", "fsdp2").__name__ == "CudaValueEngine"
    finally:
        sys.modules.pop("verl_agentic.adapter.packed.cuda", None)  # Its engines went to the registry that is dropped.


def test_verls_full_determinism_reaches_every_process(recipe):
    assert worker_environment("fsdp", recipe("backend=fsdp").config, pack_trees=False) == {}
    config = recipe("backend=fsdp", "actor_rollout_ref.rollout.full_determinism=true", "agentic.seed=7").config
    wanted = {"VERL_FULL_DETERMINISM": "1", "VLLM_BATCH_INVARIANT": "1", "PYTHONHASHSEED": "7"}
    assert worker_environment("fsdp", config, pack_trees=False) == wanted


def test_an_interleaved_pipeline_gets_enough_rows_when_nearly_all_are_skipped(recipe):
    from verl.workers.engine.utils import prepare_micro_batches

    from verl_agentic.adapter.engine.batch import EngineCalls
    from verl_agentic.adapter.engine.verl_engine import _row_multiple

    stages = [f"actor_rollout_ref.actor.megatron.{kind}pipeline_model_parallel_size=2" for kind in ("", "virtual_")]
    calls = EngineCalls(1, _row_multiple(recipe("backend=megatron", *stages).config), False, 1.0)
    data = calls.for_update(MiniBatch.of(random_groups(tasks=1, episodes=1)), max_token_len_per_gpu=99).get()
    assert len(prepare_micro_batches(data, num_batches_divided_by=2)[0]) == 2


def test_scoring_after_an_empty_prompt_is_an_error_as_on_the_cpu_generator():
    with pytest.raises(ValueError, match="prompt is empty"):
        asyncio.run(ServerGenerator(SimpleNamespace()).score([], [1, 2], "route"))


@pytest.mark.parametrize("join", [shlex.join, subprocess.list2cmdline], ids=["newer Ray", "older Ray"])
def test_the_ray_job_keeps_its_arguments_however_ray_quotes_them(tmp_path, join):
    """Ray joins the words after `--` in one of these ways, and gives the result to a shell."""
    for name, body in {"ray": "shift 4", "verl-agentic": "pwd"}.items():
        (tmp_path / name).write_text(f'#!/bin/sh\n{body}\nprintf "%s\\n" "$@"\n')
        (tmp_path / name).chmod(0o755)
    (shared := tmp_path / "a b").mkdir()
    variables = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SHARED": str(shared)}
    arguments = ["demo", "agentic.tools=[{name: python}]"]
    words = subprocess.check_output(["bash", RAY_JOB, *arguments], env=variables, text=True).splitlines()
    printed = subprocess.check_output(join(words), shell=True, env=variables, text=True).splitlines()
    assert printed == [str(shared), "doctor", str(shared), "train", *arguments]
