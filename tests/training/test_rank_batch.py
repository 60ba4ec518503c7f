"""Each rank makes its own tensors, which must be those that verl would have cut from the whole batch."""

import pickle
from functools import partial

import numpy as np
import pytest

from tests.kit.episodes import random_groups
from verl_agentic.training.mini_batch import MiniBatch
from verl_agentic.training.rows import rows_of

pytestmark = pytest.mark.slow


def contents(data):
    from verl.utils import tensordict_utils as tu

    values = {name: tu.get(data, name) for name in data.keys()}  # noqa: SIM118
    return {
        name: (value.dtype, [row.tolist() for row in value.unbind()]) if hasattr(value, "unbind") else value
        for name, value in values.items()
    }


@pytest.mark.parametrize("tasks", [0, 1, 5])
def test_a_share_that_has_travelled_is_verls_cut_of_the_tensors(tasks):
    from verl.protocol import BatchData

    from verl_agentic.adapter.engine.batch import EngineCalls

    parcel = EngineCalls(3, 2, True, 0.7).for_update(MiniBatch.of(random_groups(tasks=tasks)), ends_step=True)
    shares = [pickle.loads(pickle.dumps(share)).get() for share in BatchData(parcel).chunk(3)]
    for share, cut in zip(map(contents, shares), map(contents, BatchData(parcel.get()).chunk(3)), strict=True):
        names, all_names = share.pop("row_names"), cut.pop("row_names")
        assert share == cut
        assert names == {row: all_names[row] for row in share["row"][1] if tasks}


def test_a_rank_spreads_the_numbers_as_the_driver_would():
    from verl_agentic.adapter.engine.batch import LOSS_PREFIX, EngineCalls, padded

    groups = random_groups(rebuilt=True) + random_groups(1)
    for index, episode in enumerate(episode for group in groups for episode in group.episodes):
        episode.advantages = np.arange(episode.action_tokens) / 3 if index % 2 else 0.1 * index
    batch = MiniBatch.of(groups)
    (share,) = EngineCalls(1, 1, False, 1.0).for_update(batch).chunk(1)
    data, expected = pickle.loads(pickle.dumps(share)).get(), batch.padded()
    for name in ("advantages", "rollout_logprobs", "turn"):
        given = padded(data[LOSS_PREFIX + name])
        assert given.dtype == expected[name].dtype and given.equal(expected[name])


def test_outputs_as_arrays_give_each_row_what_tensors_do():
    from verl.protocol import BatchData
    from verl.utils import tensordict_utils as tu

    from verl_agentic.adapter.engine.batch import EngineCalls
    from verl_agentic.adapter.engine.outputs import for_driver

    def forward(answer, batch):
        shares = [share.get() for share in batch.chunk(5)]
        return BatchData([answer(tu.get_tensordict({"ids": data["input_ids"]}), data) for data in shares]).concat()

    rows = rows_of(random_groups())
    for answer in (for_driver, lambda output, data: output):
        outputs = EngineCalls(5, 2, True, 1.0).infer(partial(forward, answer), rows)["ids"]
        assert [own.tolist() for own in outputs] == [row.ids[row.prompt_length - 1 : -1].tolist() for row in rows]
