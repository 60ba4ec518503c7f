"""The run folder's files, and who may write them."""

import io
import json

import numpy as np
import pytest
from rich.console import Console

from tests.kit.scripted import TASK, grow_groups
from verl_agentic import InputError, Strategy, Task
from verl_agentic.errors import TrainingError
from verl_agentic.runs import claim as claiming
from verl_agentic.runs.claim import claim
from verl_agentic.runs.display import Display
from verl_agentic.runs.episodes import encode_group, plain, read_groups, write_groups
from verl_agentic.runs.folder import RunFolder
from verl_agentic.runs.journal import Journal
from verl_agentic.runs.state import decode_states, encode_states


class ForkOnce(Strategy):
    name = "fork_once"

    async def grow(self, tree, size):
        root = await tree.start(labels={"path": "root"}).finish()
        return [root, root.fork(turns=1)]


@pytest.fixture
def group():
    def script(text, rng):
        return "\x1b[31m[/bold]<answer>5</answer>" if "<result>5" in text else "<calculator>2+3</calculator>"

    keys = {"tools": [{"name": "calculator"}], "rewards": [{"name": "exact_match"}]}
    (group,) = grow_groups(script, strategy=ForkOnce(), **keys)
    group.episodes[0].advantages = np.linspace(0, 1, group.episodes[0].action_tokens)
    group.episodes[1].advantages = np.float64(-0.5)
    return group


def as_json(group):
    return json.dumps(encode_group(group), default=plain)


def test_a_tree_comes_back_whole_with_its_segments_shared(group, tmp_path):
    write_groups(tmp_path / "trees.jsonl", [group], step=3)
    (read,) = read_groups(tmp_path / "trees.jsonl")
    root, fork = read.episodes
    assert as_json(read) == as_json(group) and read.task == TASK
    assert fork.turns[0].action[0] is root.turns[0].action[0] and fork.turns[1].action[0] is not root.turns[1].action[0]
    assert (fork.parent, fork.stop, fork.reward) == (group.episodes[1].parent, "answer", 1)
    assert root.turns[0].calls == group.episodes[0].turns[0].calls and root.messages() == group.episodes[0].messages()
    assert root.advantages.tolist() == group.episodes[0].advantages.tolist() and set(fork.advantages) == {-0.5}


@pytest.mark.parametrize(
    ("line", "cause"),
    [('{"version": 2}', "needs a newer verl-agentic"), ('{"version": 1', "not an episode tree"), ("[]", "not an")],
)
def test_a_bad_episode_file_names_its_line(tmp_path, line, cause):
    (tmp_path / "trees.jsonl").write_text(f"\n{line}\n")
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        list(read_groups(tmp_path / "trees.jsonl"))


def test_state_comes_back_equal_or_is_refused(group):
    state = {"counts": {("a", 1): 2.5, 7: None}, "$type": [np.float32(0.5), (1, "x")], "task": TASK}
    saved = json.dumps(encode_states({"m": state, "n": {"best": group.episodes[0]}}))
    loaded = decode_states(json.loads(saved))
    assert loaded["m"] == state and loaded["n"]["best"].messages() == group.episodes[0].messages()
    with pytest.raises(TrainingError, match="the state of 'm' holds a set"):
        encode_states({"m": {"seen": {1}}})


def test_only_a_marked_checkpoint_counts_and_rewinding_drops_what_followed(group, tmp_path):
    folder = RunFolder(tmp_path)
    for step in (9, 10, 11):
        folder.add_metrics(step, {"x": np.float32(step), "y": float("nan")})
        folder.add_episodes([group], step, validating=False)
        folder.checkpoint(step).mkdir(parents=True)
    folder.commit_checkpoint(9, {}, keep=1)
    folder.commit_checkpoint(10, {}, keep=1)
    assert folder.latest_checkpoint() == folder.checkpoint(10) and not folder.checkpoint(9).exists()
    folder.rewind(10)
    assert folder.read_metrics() == [{"step": 9, "x": 9, "y": None}, {"step": 10, "x": 10, "y": None}]
    assert sorted(file.name for file in folder.episodes.iterdir()) == ["train-000009.jsonl", "train-000010.jsonl"]


RECIPE = "trainer: {total_training_steps: 2}\nagentic: {loss: {name: ppo_clip}, seed: 0}\n"


def take(folder, recipe=RECIPE, tasks=(TASK,)):
    with claim(folder, recipe, tasks):
        return folder.recipe.read_text()


@pytest.fixture
def used(tmp_path):
    folder = RunFolder(tmp_path / "run")
    take(folder)
    folder.add_metrics(1, {})
    return folder


@pytest.mark.parametrize(
    ("recipe", "tasks", "cause"),
    [
        (RECIPE.replace("seed: 0", "seed: 1"), [TASK], "agentic.seed: 0 -> 1"),
        (RECIPE.replace("ppo_clip", "ppo_clip, clip_high: 1"), [TASK], "agentic.loss.clip_high: None -> 1"),
        (RECIPE, [Task("other", [])], "the training tasks differ"),
    ],
)
def test_another_recipe_is_refused_and_nothing_is_lost(used, recipe, tasks, cause):
    with pytest.raises(InputError, match=f"(?s){cause}.*may change only: trainer.total_training_steps"):
        take(used, recipe, tasks)
    assert used.recipe.read_text() == RECIPE and len(used.read_metrics()) == 1


def test_a_run_may_be_extended_and_one_that_never_stepped_replaced(used, tmp_path):
    assert "steps: 5" in take(used, RECIPE.replace("steps: 2", "steps: 5"))
    take(fresh := RunFolder(tmp_path / "fresh"))
    assert "seed: 1" in take(fresh, RECIPE.replace("seed: 0", "seed: 1"))


def test_a_users_own_files_are_not_taken_for_a_run(tmp_path):
    (tmp_path / "recipe.yaml").write_text("mine")
    with pytest.raises(InputError, match="is not a run folder"):
        take(RunFolder(tmp_path))
    assert (tmp_path / "recipe.yaml").read_text() == "mine"


def test_two_runs_cannot_share_a_folder(used, monkeypatch):
    monkeypatch.setattr(claiming, "_LOCK_SECONDS", 0)
    with claim(used, RECIPE, [TASK]), pytest.raises(InputError, match="another run is using"):
        take(used)


def test_the_summary_shows_the_models_text_as_text(group, tmp_path):
    folder, screen = RunFolder(tmp_path), io.StringIO()
    folder.add_metrics(0, {"eval/accuracy": 0.125})
    folder.add_metrics(4, {"eval/accuracy": 1})
    folder.add_episodes([group], 4, validating=True)
    Display(folder, Console(file=screen, width=200)).summarize()
    assert "<calculator>2+3</calculator><result>5</result>\ufffd[31m[/bold]<answer>5</answer>" in screen.getvalue()
    assert "Held-out accuracy: 0.12 at step 0 -> 1.00 at step 4" in screen.getvalue()


def test_a_checkpoint_is_not_marked_complete_unless_its_trees_were_written(tmp_path):
    journal = Journal(RunFolder(tmp_path), None, None, print)
    journal.save_trees([], 1)
    journal.commit(1, None)
    assert journal.folder.episode_steps(validating=False) == [1]
    journal.folder.episode_file(2, validating=False).mkdir()
    journal.save_trees([], 2)
    with pytest.raises(IsADirectoryError):
        journal.commit(2, None)
    assert journal.folder.latest_checkpoint().name == "global_step_1"
