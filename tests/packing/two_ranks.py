"""One of two ranks: prints what `test_two_ranks.py` checks. Arguments: the folders of a tied and an untied model."""

import json
import os
import sys

import psutil

from tests.kit.engines import batch_of, cpu_worker, gradient
from tests.packing.trees import PADDING_ROW, assert_same_outputs, gradient_error, random_rows, unshared_rows

RANK = int(os.environ["RANK"])


def gradient_errors(folder, **settings):
    worker = cpu_worker(folder, **settings)
    rows = random_rows(RANK, count=(12, 4)[RANK])
    worker.train_batch(batch_of(rows, pack_trees=True))
    # The second rank's only row cannot fill as many micro-batches as the first rank needs.
    uneven = (rows, [PADDING_ROW])[RANK]
    expected = gradient(worker, batch_of(uneven))
    packed = gradient(worker, batch_of(uneven, pack_trees=True, max_token_len_per_gpu=60))
    assert_same_outputs(worker, uneven, max_token_len_per_gpu=60)
    return [gradient_error(worker, rows, max_token_len_per_gpu=60), float((packed - expected).norm() / expected.norm())]


def counted_tokens(folder):
    rows = (random_rows(0), [PADDING_ROW])[RANK]
    batch = batch_of(rows, pack_trees=True, max_token_len_per_gpu=60, num_mini_batch=1)
    metrics = cpu_worker(folder).train_mini_batch(batch)["metrics"]
    return {"reported": metrics["row_tokens"][0], "own": batch["input_ids"].values().numel()}


def packs_if_only_one_rank_can(folder):
    batch = batch_of(random_rows(0), pack_trees=True, calculate_sum_pi_squared=RANK == 1, compute_loss=False)
    return "packed_tokens" in cpu_worker(folder, forward_only=True).infer_batch(batch)["metrics"]


def packs_if_only_one_rank_gains(folder):
    """Where the other rank has few tokens, and then where it has the most."""
    worker, unshared = cpu_worker(folder, forward_only=True), unshared_rows()
    worker.engine.least_shrink = 1.15
    cases = (unshared[:1] * 4, unshared[:1]), (unshared[:1] * 2, unshared)
    batches = (batch_of(rows[RANK], pack_trees=True, compute_loss=False) for rows in cases)
    return ["packed_tokens" in worker.infer_batch(batch)["metrics"] for batch in batches]


def merged_lora_dtypes(folder):
    weights, _ = cpu_worker(folder, lora_rank=4, lora={"merge": True}).engine.get_per_tensor_param()
    return sorted({str(weight.dtype) for _, weight in weights})


if __name__ == "__main__":
    tied, untied = sys.argv[1:]
    report = {
        "errors": {
            "tied": gradient_errors(tied),
            "untied, checkpointing": gradient_errors(untied, enable_gradient_checkpointing=True),
            "lora": gradient_errors(tied, lora_rank=4, enable_gradient_checkpointing=True),
        },
        "row_tokens": counted_tokens(tied),
        "packs_alone": packs_if_only_one_rank_can(tied),
        "packs_for_one": packs_if_only_one_rank_gains(tied),
        "merged_dtypes": merged_lora_dtypes(tied),
        "listens_on": [link.laddr.ip for link in psutil.Process().net_connections() if link.status == "LISTEN"],
    }
    print(json.dumps(report))
