"""Two trained models through the real trainer, and then `eval` and `export-model`."""

import json
import os
import string
from pathlib import Path

import psutil
import pytest

from tests.end_to_end.runs import Run, sampled_ids
from verl_agentic.cli.main import main
from verl_agentic.runs.episodes import read_groups
from verl_agentic.runs.folder import RunFolder

RECIPE = str(Path(__file__).with_name("two_models.yaml"))

LORA = ("actor_rollout_ref.model.lora_rank=8", "agentic.models.second.shares_base=true")

pytestmark = pytest.mark.slow
on_request = pytest.mark.skipif(not os.environ.get("SLOW_MODELS"), reason="it takes minutes. Set SLOW_MODELS=1")


def killed_and_resumed(tmp_path, model, *overrides):
    """Step 6 repeats only if both models' weights came back, and step 7 only if their optimisers did."""
    hung = tmp_path / "hung"
    run = Run(tmp_path / "run", model, f"agentic.rewards.0.hang_once={hung}", *overrides, recipe=RECIPE)
    with run.started() as cli:
        run.watch_until(hung.exists)
        cli.kill()
        psutil.wait_procs(run.survivors(), timeout=20)
        assert not run.survivors()
    assert "Resuming after step 5" in run.finish().output
    killed = RunFolder(run.folder.earlier / "1")
    assert sampled_ids(run.groups(6)) == sampled_ids(read_groups(killed.episode_file(6, validating=False)))
    for name in ("actor/grad_norm", "models/second/actor/grad_norm"):
        assert run.metrics[7][name] == killed.read_metrics()[7][name] > 0
    assert_generators_follow(run)
    return run


def assert_generators_follow(run):
    for prefix in ("", "models/second/"):
        assert all(line[f"{prefix}training/rollout_probs_diff_max"] < 1e-5 for line in run.metrics[1:8])


def test_two_models_learn_what_one_cannot_and_survive_a_kill(tmp_path, tiny_model_path, capsys):
    run = killed_and_resumed(tmp_path, tiny_model_path)
    # One model would say the same twice, for at most 0.5.
    assert run.metrics[0]["eval/accuracy"] <= 0.5 and run.metrics[-1]["eval/accuracy"] == 1

    def accuracy(*arguments):
        capsys.readouterr()
        assert main(["eval", str(run.folder.path), "--json", *arguments]) == 0
        return json.loads(capsys.readouterr().out)["results"][0]["metrics"]["accuracy"]["mean"]

    assert main(["export-model", str(run.folder.path), "--out", out := str(tmp_path / "out")]) == 0
    assert accuracy() == accuracy("--checkpoint", out) == 1
    assert accuracy("--checkpoint", out, "~agentic.models.second") == 0.5
    assert main(["eval", str(run.folder.path), "--checkpoint", f"{out}/models/second"]) == 2
    assert "has no weights of the model 'second'" in capsys.readouterr().err


@on_request
def test_adapters_on_one_base_and_snapshots_survive_a_kill(tmp_path, tiny_model_path):
    past = ["agentic.agent.roles.past=''", "agentic.models.past.snapshots={every: 2, keep: 3, current: 0}"]
    run = killed_and_resumed(tmp_path, tiny_model_path, *LORA, "actor_rollout_ref.model.lora_alpha=32", *past)

    def turns(step, index):
        return [episode.turns[index] for group in run.groups(step) for episode in group.episodes]

    def digits(step, index):
        return sum(turn.text in list(string.digits) for turn in turns(step, index)) / len(turns(step, index))

    assert digits(8, 0) > digits(1, 0) + 0.25
    drawn = {step: turns(step, 2)[0].action[0].weight_version for step in range(1, 9)}
    assert len(set(drawn.values())) > 2 and not any(turn.action_tokens for turn in turns(8, 2))
    for step, snapshot in drawn.items():  # A snapshot plays as the policy did when it was taken.
        assert step - 7 < snapshot < step and digits(step, 2) == pytest.approx(digits(snapshot + 1, 0), abs=0.25)
    kept = run.folder.checkpoints / "snapshots" / "past"
    assert sorted(each.name for each in kept.iterdir()) == list("02468") and not list(kept.glob("*/optim*"))


@on_request
def test_an_adapter_on_two_ranks_keeps_its_weights_while_the_other_learns(tmp_path, tiny_model_path):
    settings = ["trainer.n_gpus_per_node=2", "agentic.models.second.lr=0", "actor_rollout_ref.actor.use_kl_loss=true"]
    run = Run(tmp_path / "run", tiny_model_path, *LORA, *settings, recipe=RECIPE).finish()
    assert_generators_follow(run)
    assert run.metrics[-1]["actor/kl_loss"] > 1e-2 and run.metrics[-1]["models/second/actor/kl_loss"] < 1e-8
