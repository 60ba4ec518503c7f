"""`compare` around its training, for which a stand-in writes metrics."""

import json
import shutil
import signal
from pathlib import Path

import pytest

from tests.end_to_end.runs import TOY
from tests.kit.quick_recipes import quick_interpolations  # noqa: F401
from verl_agentic.adapter.launch.shared_workers import by_shared_workers
from verl_agentic.cli.main import main
from verl_agentic.comparison.plan import TrainingBudget, plan_runs, read_variants
from verl_agentic.comparison.results import VariantOutcome
from verl_agentic.episode import Group, Task
from verl_agentic.errors import InputError, TrainingError
from verl_agentic.runs.folder import RunFolder

LR = "actor_rollout_ref.actor.optim.lr"


@pytest.fixture
def common(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "config.json").write_text("{}")
    return [f"actor_rollout_ref.model.path={tmp_path}/model", "trainer.save_freq=-1"]


@pytest.fixture
def compare(tmp_path, common, monkeypatch):
    def launch(recipes, report, lock):
        for job in recipes:
            if job is not recipes[0]:
                report("next", None)
            job.folder.rewind(None)
            seed, name = job.seed, "/".join(job.folder.path.parts[-2:])
            for step in range(job.config.trainer.total_training_steps + 1):
                accuracy = step * (0.1 * seed + 0.2 * ("rloo" in name))
                trained = {"reward/mean": step, "tokens/generated": 10} if step else {}
                job.folder.add_metrics(step, {"eval/accuracy": accuracy} | trained)
                if step and (error := command.failures.pop(name, None)):
                    raise error
            command.trained.append(name)

    def command(*arguments, seeds="0"):
        return main(["compare", *arguments, *common, "--out", str(command.out), "--seeds", *seeds])

    command.trained, command.failures, command.out = [], {}, tmp_path / "it's ${out}, here"
    monkeypatch.setattr("verl_agentic.comparison.running.launch", launch)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return command


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["demo"], ["demo"]),
        (["a/x.yaml", "eapo", "agentic.max_turns=2"], ["x", "eapo"]),
        (["a/x.yaml", "b/x.yaml"], ["a/x.yaml", "b/x.yaml"]),
        (["demo", "method=grpo,eapo", f"{LR}=0.1,1"], ["grpo lr=0.1", "grpo lr=1", "eapo lr=0.1", "eapo lr=1"]),
        (["demo", "agentic.rewards=[f1],[f1,format]", "~a.b"], ["rewards=[f1]", "rewards=[f1,format]"]),
        (["demo", "agentic.rewards=[f1,format]", "agentic.system_prompt='Be brief, please'"], ["demo"]),
    ],
)
def test_a_variant_is_named_by_what_sets_it_apart(arguments, names):
    assert [variant.name for variant in read_variants(arguments)] == names


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["method=grpo,eapo"], "at least one recipe"),
        (["demo", "method=grpo,grpo"], "share the folder"),
        (["demo", "agentic.seed=1,2"], "--seeds"),
        (["demo", "agentic.run_dir=x"], "--out"),
        (["demo", f"{LR}=interval(0,1)"], "list the values"),
    ],
)
def test_wrong_arguments_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        read_variants(arguments)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("actor_rollout_ref.rollout.n=4,8", "n=4: 2 steps x 4 tasks x 4 episodes = 32\n  n=8: 2 steps x 4 tasks x 8"),
        ("trainer.total_training_steps=null", "set trainer.total_training_steps"),
        ("data.val_max_samples=2,3", "different held-out tasks"),
        ("method=grpo,rlooo", "rlooo: "),
        ("trainer.default_local_dir=shared", "share one folder"),
    ],
)
def test_an_unfair_or_wrong_comparison_is_refused_before_anything_is_written(compare, capsys, override, message):
    assert compare(TOY, override, seeds="01") == 2
    assert message in capsys.readouterr().err and not compare.out.exists()


@pytest.mark.slow
def test_held_out_games_that_differ_in_a_column_alone_are_not_the_same(compare, capsys, tmp_path):
    for level in (1, 2):
        (tmp_path / f"{level}.csv").write_text(f"question,answer,level\nPlay.,7,{level}\n")
    assert compare(TOY, f"data.val_files={tmp_path}/1.csv,{tmp_path}/2.csv", seeds="0") == 2
    assert "different held-out tasks" in capsys.readouterr().err


@pytest.mark.slow
def test_it_resumes_and_reports_intervals_over_seeds(compare, capsys):
    compare.failures = {"rloo/seed-0": KeyboardInterrupt(), "grpo/seed-1": TrainingError("no memory")}
    assert [compare(TOY, "method=grpo,rloo", seeds="01") for _ in range(3)] == [130, 1, 0]
    assert compare.trained == ["grpo/seed-0", "rloo/seed-0", "grpo/seed-1", "rloo/seed-1"]

    printed, table = capsys.readouterr(), (compare.out / "table.md").read_text()
    assert "grpo, seed 1: no memory" in printed.err and table in printed.out
    cells = [cell.strip() for cell in table.splitlines()[-1].split("|")[1:-1]]
    assert cells == ["rloo", "2", "0.500 ± 1.271", "1.500 ± 0.000", "20", "0"]
    grpo, _ = json.loads((compare.out / "results.json").read_text())["variants"]
    assert grpo["metrics"]["eval/accuracy"]["seeds"] == {"0": 0, "1": 0.2}
    assert (compare.out / "curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_finished_runs_are_not_passed_off_as_others(compare, capsys):
    assert compare(TOY) == 0
    for argument, message in [
        (f"{LR}=0.5", "another recipe"),
        ("trainer.total_training_steps=1", "more than the budget"),
        ("data.val_files=[]", "other held-out tasks"),
        ("--metrics=eval/acuracy", "Did you mean 'eval/accuracy'"),
    ]:
        assert compare(TOY, argument) == 2 and message in capsys.readouterr().err
    assert compare.trained == ["toy/seed-0"]


@pytest.mark.slow
def test_a_comparison_that_was_copied_without_its_checkpoints_trains_nothing_again(compare, common, tmp_path):
    common.remove("trainer.save_freq=-1")
    assert compare(TOY) == 0
    compare.out = shutil.copytree(compare.out, tmp_path / "copy")
    assert compare(TOY) == 0 and compare.trained == ["toy/seed-0"]


@pytest.mark.slow
def test_a_finished_runs_table_leaves_its_recipes_comparison_alone(compare, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert compare(TOY) == 0 and main(["compare", str(compare.out / "toy")]) == 0
    assert [folder.name for folder in (tmp_path / "runs").iterdir()] == ["report-toy"]


def test_finished_runs_are_compared_as_they_are(compare, capsys, tmp_path):
    assert compare(TOY, "method=grpo,rloo", seeds="01") == 0
    first, second = compare.out / "grpo/seed-1", compare.out / "rloo/seed-1"

    def printed(*arguments):
        capsys.readouterr()
        status = main(["compare", *map(str, arguments), "--out", str(tmp_path / "again")])
        return status, "".join(capsys.readouterr())

    assert (compare.out / "table.md").read_text() in printed(compare.out)[1]
    assert (tmp_path / "again/results.json").read_text() == (compare.out / "results.json").read_text()
    status, text = printed(first, second)
    assert status == 0 and "no intervals" in text and "±" not in text and "| rloo/seed-1 | 1     | 0.600 " in text
    assert "--seeds" in printed(first, "--seeds", 1)[1]
    for path, question in [(first, "One?"), (second, "Another?")]:
        RunFolder(path).add_episodes([Group(Task("1", [{"role": "user", "content": question}]), [])], 2, True)
    assert "different held-out tasks" in printed(first, second)[1]
    RunFolder(second).add_metrics(3, {})
    assert "the budgets are unequal" in printed(first, second)[1]
    RunFolder(second).rewind(1)
    assert "is not finished: it has trained 1 steps" in printed(first, second)[1] and len(compare.trained) == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "sizes"),
    [
        (["method=grpo,arpo,gae,tree_grpo"], [2, 1, 1]),
        (["method=grpo,tree_grpo", "actor_rollout_ref.model.lora_rank=4"], [2]),
        (["agentic.deterministic=true,false"], [1, 1]),
        (["backend=fsdp", f"{LR}=0.1,0.2"], [1, 1]),
    ],
)
def test_runs_share_workers_only_if_they_would_start_the_same(common, overrides, sizes):
    runs = plan_runs(read_variants([TOY, *common, *overrides]), [0], Path("unused"))
    assert [len(recipes) for recipes in by_shared_workers([run.recipe for run in runs])] == sizes


def test_a_score_from_before_training_is_not_passed_off_as_the_result():
    before, trained = {"step": 0, "eval/accuracy": 0.25}, {"step": 1, "accuracy": 1.0}
    outcome = VariantOutcome(
        "grpo", TrainingBudget(1, 1, 1), {0: [before, trained], 1: [before, trained | {"eval/accuracy": 0.75}]}
    )
    assert outcome.scores("eval/accuracy") == {1: 0.75}


def test_a_run_that_died_is_not_taken_for_a_finished_one(compare, capsys, tmp_path):
    compare.failures = {"toy/seed-0": TrainingError("no memory")}
    assert compare(TOY) == 1
    assert compare(TOY, "trainer.total_training_steps=1") == 2 and "stopped at step 1 of 2" in capsys.readouterr().err
    folder = RunFolder(compare.out / "toy/seed-0")
    by_epochs = folder.recipe.read_text().replace("\n  total_training_steps: 2", "\n  total_training_steps: null")
    folder.recipe.write_text(by_epochs)
    for recorded, status in [(None, 2), (2, 2), (1, 0)]:
        folder.update_manifest(total_steps=recorded)
        assert main(["compare", str(folder.path), "--out", str(tmp_path / "report")]) == status
        assert ("is not finished" in capsys.readouterr().err) == bool(status)
