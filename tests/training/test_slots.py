"""The optional fields of segments, turns and episodes: in rows, in forks and in files."""

import json

import numpy as np
import pytest

from verl_agentic import Episode, Group, Segment, Task, Turn
from verl_agentic.errors import TrainingError
from verl_agentic.rollout.forks import first_tokens
from verl_agentic.runs.episodes import read_groups, write_groups
from verl_agentic.runs.marker import decode_states, encode_states
from verl_agentic.training.mini_batch import MiniBatch
from verl_agentic.training.rows import episode_rows

ROUTES = np.arange(12, dtype=np.uint8).reshape(2, 3, 2)


def episode(**fields):
    action = Segment("action", [4, 5], [-1.0, -2.0], extras={"routes": ROUTES})
    first = Turn(Segment("prompt", [1, 2, 3]), action=[action], trained_prompt=Segment("prompt", [1]))
    first.observation, first.predicted_positions = Segment("observation", [6, 7]), (1,)
    second = Turn(
        action=[Segment("action", [8], [-3.0])], observation=Segment("observation", [9, 10]), predicted_positions=(0,)
    )
    return Episode("0", [first, second], **fields)


def test_a_row_has_either_prompt_and_reaches_its_last_predicted_token():
    (trained,), (sampled,) = episode_rows(episode()), episode_rows(episode(), as_sampled=True)
    assert (trained.ids.tolist(), sampled.ids.tolist()) == ([1, 4, 5, 6, 7, 8, 9], [1, 2, 3, 4, 5, 6, 7, 8, 9])
    assert trained.observed.tolist() == [0, 0, 0, 1, 0, 1] and trained.trained.tolist() == [1, 1, 0, 0, 1, 0]
    assert next(episode_rows(episode(train_from=4))).observed.tolist() == [0, 0, 0, 0, 0, 1]
    assert not next(episode_rows(episode(trained=False))).observed.any()


def test_a_fork_keeps_the_trained_prompt_and_cuts_the_extras():
    _, begun = first_tokens(episode().turns, 1)
    assert begun.trained_prompt.ids == [1] and np.array_equal(begun.action[0].extras["routes"], ROUTES[:1])


def test_files_keep_everything_but_the_tables_and_state_keeps_those_too(tmp_path):
    written = episode(replayed=True, tables={"teacher": np.array([[0.5, -np.inf]] * 3, np.float32)})
    written.turns[0].prompt = Segment("prompt", [1], images=["cat.png"])
    write_groups(tmp_path / "trees.jsonl", [Group(Task("t", []), [written])], step=1)
    (from_file,) = next(read_groups(tmp_path / "trees.jsonl")).episodes
    from_state = decode_states(json.loads(json.dumps(encode_states({"x": {"e": written}}))))["x"]["e"]
    for read in (from_file, from_state):
        turn, routes = read.turns[0], read.turns[0].action[0].extras["routes"]
        assert read.replayed and (turn.trained_prompt.ids, turn.predicted_positions, turn.prompt.images) == (
            [1],
            (1,),
            ["cat.png"],
        )
        assert np.array_equal(routes, ROUTES) and routes.dtype == np.uint8
    assert from_file.tables == {} and np.array_equal(from_state.tables["teacher"], written.tables["teacher"])


def test_a_table_of_the_wrong_length_is_refused():
    with pytest.raises(TrainingError, match=r"table `x` of episode 0 has shape \(2, 4\), not \(3, 4\)"):
        MiniBatch.of([Group(Task("t", []), [episode(tables={"x": np.zeros((2, 4))})])])
