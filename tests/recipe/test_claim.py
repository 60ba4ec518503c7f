"""Which recipes may go on in a run folder: after a change, after a move, and in a later release."""

import shutil
from pathlib import Path

import pytest
import yaml

from verl_agentic import InputError
from verl_agentic.recipe.claim import claim
from verl_agentic.recipe.load import load_recipe
from verl_agentic.runs.folder import RunFolder


def take(recipe):
    folder = RunFolder(recipe.parts.settings.run_dir)
    with claim(folder, recipe):
        return folder


@pytest.fixture
def used(project):
    """A run that has trained a step, in a folder beside its recipe."""
    folder = take(project.load(agentic={"run_dir": "${beside:run}"}))
    folder.add_metrics(1, {})
    return folder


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
    assert "max_turns: 3" in again(project, "agentic.max_turns=3").recipe.read_text()


def test_keys_and_parameters_that_a_later_release_adds_count_as_having_had_their_defaults(project, used):
    saved = yaml.safe_load(used.recipe.read_text())
    worker = saved["actor_rollout_ref"]
    assert "external_lib" not in worker["model"]
    del saved["agentic"]["max_turns"], worker["actor"]["entropy_coeff"], worker["rollout"]["seed"]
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
    original.add_metrics(1, {})
    copy = shutil.copytree(original.path, tmp_path / "copy")
    with pytest.raises(InputError, match=r"is a copy of .* both would write to .*scratch"):
        resume(copy)
    assert resume(copy, f"trainer.default_local_dir={tmp_path / 'other'}") == str(tmp_path / "other")
    assert resume(shutil.move(original.path, tmp_path / "moved")) == str(tmp_path / "scratch")


@pytest.mark.parametrize("name", ["./demo", "demo/", "./arpo"])
def test_a_path_to_a_run_folder_is_not_the_bundled_recipe_of_its_name(project, used, monkeypatch, name):
    folder = used.path.rename(project.folder / Path(name).name)
    monkeypatch.chdir(project.folder)
    assert load_recipe(name).parts.settings.run_dir == str(folder)


def test_a_server_may_have_another_address_but_not_another_model(project):
    def with_judge(path, port):
        judge = {"name": "judge", "model": {"path": path, "url": f"http://127.0.0.1:{port}"}}
        return take(project.load(agentic={"rewards": [judge]}))

    with_judge("big", 1).add_metrics(1, {})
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
