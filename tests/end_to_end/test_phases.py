"""A supervised phase and then RL, on verl's trainer."""

import json

import psutil
import pytest
from safetensors.torch import load_file
from typer.testing import CliRunner

from tests.end_to_end.runs import Run
from verl_agentic.cli.main import app
from verl_agentic.viewer.run import open_runs

pytestmark = pytest.mark.slow

SETTINGS = ("trainer.save_freq=1", "actor_rollout_ref.actor.use_kl_loss=true", "actor_rollout_ref.rollout.n=4")


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_a_run_that_is_killed_in_its_second_phase_resumes_there(tmp_path, tiny_model_path):
    rows = [{"question": f"shown {number}", "response": "6789"[number % 4]} for number in range(8)]
    (shown := tmp_path / "shown.jsonl").write_text("\n".join(map(json.dumps, rows)))
    phases = [{"name": "warm", "demonstrations": str(shown), "epochs": 2}, {"name": "rl"}]
    run = Run(tmp_path / "run", tiny_model_path, *SETTINGS, f"agentic.phases={json.dumps(phases)}")
    folder, endless = run.folder, "trainer.total_training_steps=1000"
    run.command.append(endless)
    with run.started() as cli:
        run.watch_until(lambda: max(folder.checkpoint_steps(), default=0) > 4, seconds=900)
        cli.kill()
        psutil.wait_procs(run.survivors(), timeout=20)
    saved, before = max(folder.checkpoint_steps()), run.metrics

    run.command[4:] = [str(folder.recipe), f"trainer.total_training_steps={saved - 4 + 1}"]
    assert f"Resuming after step {saved}." in run.finish().output and "Phase 1" not in run.output
    assert [(line["step"], line["phase"]) for line in run.metrics] == [
        (step, 1 + (step > 4)) for step in range(saved + 2)
    ]
    assert run.metrics[: saved + 1] == before[: saved + 1]
    assert run.metrics[4]["actor/loss/sft"] < run.metrics[1]["actor/loss/sft"]
    # The reference policy is the one that the supervised phase left.
    assert run.metrics[5]["actor/kl_loss"] == pytest.approx(0, abs=1e-7) and run.metrics[-1]["actor/kl_loss"] > 1e-7
    first, handed = (
        load_file(f"{path}/model.safetensors") for path in (tiny_model_path, folder.checkpoints / "after_warm")
    )
    assert not all(handed[name].equal(first[name]) for name in first)

    (reader,) = open_runs([str(folder.path)])
    assert not reader.overview()["problems"] and "problem" not in reader.tree("train", 1, 0)
    assert "problem" not in reader.tasks("train", 1, 0)["items"][0]
    report = json.loads(command("eval", folder.path, "--json"))
    assert report["results"][0]["metrics"]["accuracy"]["mean"] == pytest.approx(run.metrics[-1]["eval/accuracy"])
    command("export-model", folder.path, "--out", tmp_path / "model")
    exported, last = load_file(tmp_path / "model" / "model.safetensors"), run.weights(saved + 1)
    assert all(exported[name].equal(last[name]) for name in exported)
    assert f"budget is {(saved - 3) * 16} episodes" in command("compare", folder.path, "--out", tmp_path / "report")
