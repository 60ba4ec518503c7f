"""`verl-agentic gpu-check`: its runs are valid on every backend, and it reports what it finds."""

import pytest

from tests.kit.tiny_vision import save_vision_model
from verl_agentic.adapter.gpu_check import RECIPE, CheckFailed, Skipped, findings, runs
from verl_agentic.adapter.gpu_check.runs import RUNS, Check, Run
from verl_agentic.cli import gpu_check
from verl_agentic.cli.main import main
from verl_agentic.recipe.load import load_recipe
from verl_agentic.recipe.models import pooled_models
from verl_agentic.runs.folder import RunFolder
from verl_agentic.vision.images import images_in

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(runs, "local_gpus", lambda: 0)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return gpu_check._save_random_model(tmp_path_factory.mktemp("check") / "a model, café")


@pytest.fixture(scope="module")
def vision_model(tmp_path_factory):
    return save_vision_model(tmp_path_factory.mktemp("vision"), "qwen3_vl")


@pytest.mark.parametrize("backend", ["fsdp", "megatron"])
@pytest.mark.parametrize("name", RUNS)
def test_each_run_is_a_valid_recipe_that_sets_its_trap(name, backend, model, vision_model, tmp_path):
    if (name, backend) == ("adapters", "megatron"):
        pytest.skip("only FSDP2 shares a base")
    check = Check(backend, model, tmp_path, gpus=2, vision_model=vision_model)
    recipe = load_recipe(RECIPE, check.keys(name, RUNS[name](check)))
    config, policy = recipe.config, recipe.config.actor_rollout_ref
    assert (recipe.backend, policy.model.path) == (backend, vision_model if name == "vision" else model)
    assert name in gpu_check.RUN_NAMES
    assert config.critic.enable == (name in ("critic", "parallel"))
    if name == "long-rows":
        assert policy.actor.ppo_max_token_len_per_gpu > runs.LONG_PROMPT > findings.DEFAULT_BUDGET
    assert len(pooled_models(recipe)) == (name == "pool")
    assert all(images_in(task.prompt) for task in recipe.train_tasks) == (name == "vision")
    if name == "async":
        assert config.data.train_batch_size * policy.rollout.n > 2000 and config.trainer.n_gpus_per_node == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "torch finds no GPU"),
        ("--only critc", "'critc' is not basic, critic"),
        ("--minutes nan", "--minutes must be above 0"),
        ("--gpus 0", "--gpus must be at least 1"),
        ("backend=tpu", "'tpu' is not cpu"),
        ("backend=cpu --out /", "is not an empty folder"),
    ],
)
def test_wrong_input_is_refused_before_any_run(arguments, cause, capsys):
    assert main(["gpu-check", *arguments.split()]) == 2
    assert cause in capsys.readouterr().err


def test_it_names_what_failed_and_what_it_skipped(model, tmp_path, capsys):
    only = ["--only=critic", "--only=parallel", "--only=vision"]
    assert main(["gpu-check", "--gpus=1", f"--model={model}", f"--out={tmp_path}", *only, "trainer.nope=1"]) == 1
    out = capsys.readouterr().out
    assert "FAILED  fsdp critic: " in out and "nope" in out and str(tmp_path / "fsdp/critic.train.log") in out
    assert "skipped fsdp parallel: sequence and tensor parallelism need two GPUs" in out
    assert "skipped fsdp vision" in out and "skipped megatron" in out and "0 passed, 1 failed, 3 skipped" in out


def test_a_run_that_hangs_is_stopped(model, tmp_path):
    ((verdict, _, text),) = Check("cpu", model, tmp_path, gpus=0, minutes=1e-5).outcomes("critic")
    assert verdict == "FAILED" and "did not end in" in text


def test_a_finding_that_fails_does_not_stop_the_next(model, tmp_path, monkeypatch):
    monkeypatch.setattr(Check, "_python", lambda *arguments: "")
    monkeypatch.setitem(RUNS, "basic", lambda check: Run([], [findings.critic, findings.steps]))
    folder = RunFolder(tmp_path / "basic")
    folder.path.mkdir()
    for step in (1, 2):
        folder.add_metrics(step, {"actor/grad_norm": 0.5, "critic/grad_norm": float("nan")})
    assert [each[0] for each in Check("cpu", model, tmp_path, gpus=0).outcomes("basic")] == ["ok", "FAILED", "ok"]


def test_slurm_is_checked_only_where_it_sets_both_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.delenv("ROCR_VISIBLE_DEVICES", raising=False)
    with pytest.raises(Skipped):
        findings.slurm_variables(RunFolder(tmp_path))
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "0")
    with pytest.raises(CheckFailed):
        findings.slurm_variables(RunFolder(tmp_path))
