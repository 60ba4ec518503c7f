"""The run folder's files, and who may write them."""

import io
import json

import numpy as np
import pytest
from rich.console import Console

from tests.kit.scripted import TASK, grow_groups
from verl_agentic import InputError, Strategy
from verl_agentic.errors import TrainingError
from verl_agentic.runs.display import Display
from verl_agentic.runs.episodes import encode_group, plain, read_groups, write_groups
from verl_agentic.runs.folder import RunFolder
from verl_agentic.runs.journal import Journal
from verl_agentic.runs.marker import Marker, decode_states, encode_states, read_marker, write_marker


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
    [
        ('{"version": 3}', "needs a newer verl-agentic"),
        ('{"version": 1', "not an episode tree"),
        ("[]", "not an"),
        ('{"version": "1"}', "expected a number"),
    ],
)
def test_a_bad_episode_file_names_its_line(tmp_path, line, cause):
    (tmp_path / "trees.jsonl").write_text(f"\n{line}\n")
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        list(read_groups(tmp_path / "trees.jsonl"))


def test_a_reward_that_is_not_finite_comes_back_as_nan_and_text_in_its_place_is_refused(group, tmp_path):
    group.episodes[0].turns[0].reward = float("inf")
    write_groups(file := tmp_path / "trees.jsonl", [group], step=1)
    assert np.isnan(next(read_groups(file)).episodes[0].total_reward)
    file.write_text(file.read_text().replace('"reward":null', '"reward":"n/a"'))
    with pytest.raises(InputError, match=r"line 1: .*'n/a'"):
        list(read_groups(file))


def test_a_turn_whose_segment_is_missing_is_not_read_without_it(group, tmp_path):
    record = json.loads(as_json(group))
    record["episodes"][0]["turns"][0]["observation"] = len(record["segments"])
    (tmp_path / "trees.jsonl").write_text(json.dumps(record))
    with pytest.raises(InputError, match="line 1: not an episode tree"):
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
    folder.commit_checkpoint(Marker(9), keep=1)
    folder.commit_checkpoint(Marker(10), keep=1)
    assert folder.latest_checkpoint() == folder.checkpoint(10) and not folder.checkpoint(9).exists()
    folder.rewind(10)
    assert folder.read_metrics() == [{"step": 9, "x": 9, "y": None}, {"step": 10, "x": 10, "y": None}]
    assert sorted(file.name for file in folder.episodes.iterdir()) == ["train-000009.jsonl", "train-000010.jsonl"]


@pytest.mark.parametrize("keep", [None, 0, -1])
def test_without_a_positive_limit_every_checkpoint_is_kept(tmp_path, keep):
    folder = RunFolder(tmp_path)
    for step in (1, 2, 3):
        folder.commit_checkpoint(Marker(step), keep)
    assert folder.checkpoint_steps() == [1, 2, 3]


def test_a_copy_of_a_checkpoint_under_another_name_is_neither_resumed_nor_pruned(tmp_path):
    folder = RunFolder(tmp_path)
    for name in ("global_step_1_0", "global_step_9 (best)"):
        write_marker(folder.checkpoints / name, Marker(1))
    folder.commit_checkpoint(Marker(2), keep=1)
    assert folder.latest_checkpoint() == folder.checkpoint(2) and len(list(folder.checkpoints.iterdir())) == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"version": 2, "anything": []}', "needs a newer verl-agentic"),
        ('{"version": 1, "sta', "not a checkpoint's state"),
        ('{"version": 1, "step": 1, "untrained_tasks": [], "states": {"m": {"$type": "set"}}}', "unknown type 'set'"),
    ],
)
def test_a_bad_marker_is_named(tmp_path, text, cause):
    (tmp_path / "agentic.json").write_text(text)
    with pytest.raises(InputError, match=f"agentic.json: .*{cause}"):
        read_marker(tmp_path)


def test_a_marker_tells_its_step_wherever_it_lies_and_a_stock_checkpoint_by_its_name(tmp_path):
    write_marker(tmp_path / "exported", marker := Marker(7, {"m": {"task": TASK}}, 0.25, [TASK]))
    assert read_marker(tmp_path / "exported") == marker and read_marker(tmp_path / "global_step_3") == Marker(3)


def test_a_run_records_its_length_when_it_begins(tmp_path):
    (folder := RunFolder(tmp_path)).write_manifest("digest")
    Journal(folder, None, None, print).begin(0, 5)
    assert folder.read_manifest() == {"version": 1, "tasks_digest": "digest", "total_steps": 5}


def test_two_runs_cannot_share_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("verl_agentic.runs.folder._LOCK_SECONDS", 0)
    folder = RunFolder(tmp_path)
    with folder.locked(), pytest.raises(InputError, match="another run is using"), folder.locked():
        pass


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
    journal.commit(Marker(1))
    assert journal.folder.episode_steps(validating=False) == [1]
    journal.folder.episode_file(2, validating=False).mkdir()
    journal.save_trees([], 2)
    with pytest.raises(IsADirectoryError):
        journal.commit(Marker(2))
    assert journal.folder.latest_checkpoint().name == "global_step_1"
