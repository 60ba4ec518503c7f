"""Which recipes may go on in a run folder: after a change, after a move, and in a later release."""

import shutil
from pathlib import Path

import pytest
import yaml

from tests.kit.quick_recipes import quick_interpolations  # noqa: F401
from verl_agentic import InputError
from verl_agentic.recipe.load import load_recipe
from verl_agentic.recipe.resume import claim
from verl_agentic.runs.folder import RunFolder
from verl_agentic.runs.marker import Marker


def take(recipe, **options):
    folder = RunFolder(recipe.run_dir)
    with claim(folder, recipe, **options):
        return folder


def train(folder, step=1):
    folder.add_metrics(step, {})
    folder.commit_checkpoint(Marker(step), keep=None)
    return folder


@pytest.fixture
def used(project):
    """A run that has trained a step, in a folder beside its recipe."""
    return train(take(project.load(agentic={"run_dir": "${beside:run}"})))


def again(project, *overrides):
    return take(load_recipe(str(project.folder / "mine.yaml"), overrides))


def test_another_recipe_is_refused_and_nothing_is_lost(project, used):
    before = used.recipe.read_text()
    shutil.copytree(project.folder / "model", other := project.folder / "other/model")
    changes = {
        "data.train_files=test.jsonl data.train_batch_size=2": "the training tasks differ",
        "agentic.max_turns=3": "agentic.max_turns: 8 -> 3",
        "agentic.loss.clip_high=1": "agentic.loss.clip_high: not set -> 1",
        "+trainer.note=mine": "trainer.note: not set -> 'mine'",
        f"actor_rollout_ref.model.path={other}": "actor_rollout_ref.model.path: ",
    }
    with pytest.raises(InputError, match=r"may change only: trainer\.total_training_steps") as caught:
        again(project, *" ".join(changes).split())
    assert [cause for cause in changes.values() if cause not in str(caught.value)] == []
    assert used.recipe.read_text() == before and len(used.read_metrics()) == 1


def test_a_run_may_be_extended_and_one_that_never_stepped_replaced(project, used):
    again(project, "trainer.total_training_steps=5", "trainer.logger=[console,tensorboard]")
    assert "total_training_steps: 5" in used.recipe.read_text()
    used.rewind(None)
    shutil.rmtree(used.checkpoints)
    assert "max_turns: 3" in again(project, "agentic.max_turns=3").recipe.read_text()


def test_keys_and_parameters_that_a_later_release_adds_count_as_having_had_their_defaults(project, used):
    saved = yaml.safe_load(used.recipe.read_text())
    worker = saved["actor_rollout_ref"]
    assert "external_lib" not in worker["model"]
    del saved["agentic"]["max_turns"], worker["actor"]["entropy_coeff"], worker["rollout"]["seed"]
    del saved["agentic"]["environment"]  # Release 0.1 had no such key.
    used.recipe.write_text(yaml.safe_dump(saved))
    with pytest.raises(InputError, match=r"recipe:\n  actor_rollout_ref.actor.entropy_coeff: 0(\.0)? -> 0.5\nChoose"):
        again(project, "actor_rollout_ref.actor.entropy_coeff=0.5")
    assert "clip_high: 0.2" in again(project, "agentic.loss.clip_high=0.2").recipe.read_text()


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
def test_a_project_goes_on_where_it_was_moved_or_copied_to(project, used, tmp_path, transfer):
    before, project.folder = project.folder, Path(transfer(project.folder, tmp_path / "elsewhere"))
    recipe = load_recipe(str(project.folder / "run/recipe.yaml"))
    assert recipe.config.trainer.default_local_dir == str(project.folder / "run/checkpoints")
    assert recipe.config.critic.model.path == str((before if before.exists() else project.folder) / "model")
    assert again(project).path == project.folder / "run"


def test_a_file_that_is_gone_may_be_named_at_its_new_place(project, used, tmp_path):
    model = shutil.move(project.folder / "model", tmp_path / "model")
    assert f"path: {model}\n" in again(project, f"actor_rollout_ref.model.path={model}").recipe.read_text()


def test_a_prompt_that_starts_like_a_path_may_not_change(project):
    take(project.load(agentic={"system_prompt": "/no_think Reply in <answer></answer>"})).add_metrics(1, {})
    with pytest.raises(InputError, match=r"agentic\.system_prompt: "):
        take(project.load(agentic={"system_prompt": "/think Reply in <answer></answer>"}))


def test_a_copy_may_not_write_to_the_originals_checkpoints(project, tmp_path):
    def resume(folder, *overrides):
        recipe = load_recipe(str(folder), overrides)
        with claim(RunFolder(folder, recipe.config.trainer.default_local_dir), recipe):
            return recipe.config.trainer.default_local_dir

    original = take(project.load(f"trainer.default_local_dir={tmp_path / 'scratch'}"))
    train(RunFolder(original.path, tmp_path / "scratch"))
    copy = shutil.copytree(original.path, tmp_path / "copy")
    with pytest.raises(InputError, match=r"is a copy of .* both would write to .*scratch"):
        resume(copy)
    assert resume(copy, f"trainer.default_local_dir={tmp_path / 'other'}") == str(tmp_path / "other")
    assert resume(shutil.move(original.path, tmp_path / "moved")) == str(tmp_path / "scratch")


@pytest.mark.parametrize("name", ["./demo", "demo/", "./arpo"])
def test_a_path_to_a_run_folder_is_not_the_bundled_recipe_of_its_name(project, used, monkeypatch, name):
    folder = used.path.rename(project.folder / Path(name).name)
    monkeypatch.chdir(project.folder)
    assert load_recipe(name).run_dir == str(folder)


def test_a_server_may_have_another_address_but_not_another_model(project):
    def with_judge(path, port):
        judge = {"name": "judge", "model": {"path": path, "url": f"http://127.0.0.1:{port}"}}
        return take(project.load(agentic={"rewards": [judge]}))

    train(with_judge("big", 1))
    assert "127.0.0.1:2" in with_judge("big", 2).recipe.read_text()
    with pytest.raises(InputError, match=r"rewards\.0\.model\.path: 'big' -> 'small'"):
        with_judge("small", 2)


def test_a_later_releases_folder_is_left_alone(project, used):
    used.manifest.write_text('{"version": 2}')
    used.metrics.write_text("in another format\n")
    with pytest.raises(InputError, match=r"run\.json: format version 2 needs a newer verl-agentic"):
        again(project)
    assert used.manifest.read_text() == '{"version": 2}'


def test_a_users_own_files_are_not_taken_for_a_run(project):
    file = Path(project.write("run/recipe.yaml", "mine"))
    with pytest.raises(InputError, match="is not a run folder"):
        take(project.load(f"agentic.run_dir={file.parent}"))
    assert file.read_text() == "mine"


def contents(folder):
    return {file: file.read_bytes() for file in folder.path.rglob("*") if file.is_file()}


@pytest.mark.parametrize("length", ["trainer.total_training_steps=2", "trainer.total_epochs=1"])
@pytest.mark.parametrize("deleted", [".", "global_step_2"])
def test_a_finished_run_without_its_last_checkpoint_is_left_alone(project, length, deleted):
    folder = train(train(take(project.load(length, "data.val_files=test.jsonl"))), 2)
    shutil.rmtree(folder.checkpoints / deleted)
    before = contents(folder)
    for override in ("trainer.val_only=false", "trainer.val_only=true", "trainer.total_training_steps=9"):
        with pytest.raises(InputError, match="holds a finished run of 2 steps"):
            again(project, length, "data.val_files=test.jsonl", override)
    assert contents(folder) == before


def test_a_run_that_was_killed_while_saving_its_last_step_resumes(project):
    folder = train(take(project.load("trainer.total_training_steps=2")))
    folder.add_metrics(2, {"x": 1})
    folder.checkpoint(2).mkdir()
    assert again(project, "trainer.total_training_steps=2").steps_done() == 1
    assert RunFolder(folder.earlier / "1").read_metrics()[-1] == {"step": 2, "x": 1}


def test_an_unfinished_runs_results_are_set_aside_each_time_it_starts_over(project, caplog):
    folder = take(project.load("agentic.max_turns=2"))
    for number, step in enumerate([0, 3], 1):
        folder.add_metrics(step, {"attempt": number})
        folder.add_episodes([], step, validating=True)
        recipe = folder.recipe.read_text()
        again(project)
        aside = RunFolder(folder.earlier / str(number))
        assert aside.read_metrics() == [{"step": step, "attempt": number}] and aside.recipe.read_text() == recipe
        assert aside.episode_steps(validating=True) == [step] and str(aside.path) in caplog.text
        assert folder.read_metrics() == folder.episode_steps(validating=True) == []


@pytest.mark.parametrize(
    ("changed", "key"),
    [
        ("mine.py", "agentic.plugins.0"),
        ("reward.py", "agentic.rewards.0.path"),
        ("helpers/inner.py", "agentic.rewards.0.path"),
        ("model/model.safetensors", "actor_rollout_ref.model.path"),
        ("model/chat_template.jinja", "actor_rollout_ref.model.path"),
    ],
)
def test_a_resume_refuses_changed_code_or_weights_unless_it_is_told_to_go_on(project, changed, key):
    project.write("reward.py", "def compute_score(**_):\n    from helpers import outer\n")
    project.write("helpers/outer.py", "from . import inner\n")
    for name in ("helpers/inner.py", "model/model.safetensors"):
        project.write(name, "")
    recipe = project.load(agentic={"rewards": [{"name": "compute_score", "path": "reward.py"}]})
    train(take(recipe))
    project.write("model/README.md", "Notes change nothing.")
    take(recipe)
    project.write(changed, (project.folder / changed).read_text() + "\nchanged = True")
    with pytest.raises(InputError, match=f"files have changed .*\n  {key}: .*\n.*--allow-changed-files"):
        take(recipe)
    take(recipe, allow_changed_files=True)
    take(recipe)


def test_a_change_to_a_small_part_of_a_large_model_is_noticed(project):
    with (project.folder / "model/model.safetensors").open("wb", buffering=0) as file:
        file.truncate(2**28)
        train(take(recipe := project.load()))
        file.seek(10**8)
        file.write(b"\1" * 2**20)
    with pytest.raises(InputError, match="files have changed"):
        take(recipe)
