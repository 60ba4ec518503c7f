"""Trees travel with their numbers as arrays, which must change nothing that the trainer computes or writes."""

import copy
import json
import pickle
from array import array

import numpy as np
import pytest

from tests.kit.mocks import ADD, ANSWER, adder
from tests.kit.scripted import grow_groups
from verl_agentic.adapter.rollout_workers import compact
from verl_agentic.runs.episodes import encode_group, plain, write_groups
from verl_agentic.runs.metrics import summarize
from verl_agentic.training.mini_batch import MiniBatch


@pytest.mark.parametrize("label", [{1: np.float32(0.5)}, "\ud800", 2**70])
def test_a_compact_tree_has_the_same_rows_metrics_and_file(tmp_path, label):
    def script(text, rng):
        return rng.choice([ADD, ADD, ANSWER])

    (lists,) = grow_groups(script, size=8, tools=[adder()], strategy={"name": "arpo"})
    lists.episodes[0].labels["odd"] = label
    arrays = pickle.loads(pickle.dumps(compact(copy.deepcopy(lists))))
    action = arrays.episodes[0].turns[0].action[0]
    assert {type(numbers) for numbers in (action.ids, action.logprobs, action.entropies)} == {array}
    assert any(episode.parent for episode in arrays.episodes)

    before, after = MiniBatch.of([lists]), MiniBatch.of([arrays])
    for name, values in before.per_token.items():
        np.testing.assert_equal(list(after.per_token[name]), list(values))
    np.testing.assert_equal([row.ids for row in after.rows], [row.ids for row in before.rows])
    assert summarize([arrays], ["default"]) == summarize([lists], ["default"])
    write_groups(tmp_path / "trees.jsonl", [arrays], 1)
    expected = json.loads(json.dumps(encode_group(lists), default=plain))
    assert json.loads((tmp_path / "trees.jsonl").read_text()) == {"version": 1, "step": 1, **expected}
