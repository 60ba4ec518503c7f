"""Random trees of rows, and how far packed results are from those of verl's own rows."""

import numpy as np

from tests.kit.engines import batch_of, gradient

PADDING_ROW = {
    "prompts": [0],
    "responses": [0],
    "response_mask": [0],
    "old_log_probs": [0.0],
    "advantages": [0.0],
}


def random_rows(seed, count=12, longest_branch=20):
    """Each row forks an earlier one anywhere, or repeats it, or stops short of its end, or shares nothing."""
    random = np.random.default_rng(seed)
    sequences = [random.integers(256, size=2 * longest_branch)]
    while len(sequences) < count:
        parent = sequences[random.integers(len(sequences))]
        kept = random.choice([0, len(parent), *random.integers(2, len(parent) + 1, size=4)])
        added = random.integers(2, longest_branch) if kept == 0 or random.random() < 0.8 else 0
        sequences.append(np.concatenate([parent[:kept], random.integers(256, size=added)]))
    return [_row(sequence, random) for sequence in sequences]


def unshared_rows():
    """No two begin alike, and each ends with a trained token."""
    response = {"response_mask": [1] * 5, "old_log_probs": [-6.0] * 5, "advantages": [1.0] * 5}
    return [{"prompts": np.arange(30) + first, "responses": np.arange(5) + first} | response for first in range(4)]


def _row(sequence, random):
    prompt = random.integers(1, len(sequence))
    size = len(sequence) - prompt
    return {
        "prompts": sequence[:prompt],
        "responses": sequence[prompt:],
        "response_mask": (random.random(size) < 0.7).astype(np.int64),
        "old_log_probs": random.normal(-6, 0.3, size).astype(np.float32),
        "advantages": random.normal(size=size).astype(np.float32),
    }


def gradient_error(worker, rows, **fields):
    """The packed gradient's distance from the unpacked one, relative to the length of that."""
    expected = gradient(worker, batch_of(rows, **fields | {"max_token_len_per_gpu": 4096}))
    packed = gradient(worker, batch_of(rows, pack_trees=True, **fields))
    return float((packed - expected).norm() / expected.norm())


def assert_same_outputs(worker, rows, tolerance=2e-5, **fields):
    """Packed outputs equal verl's at trained tokens and are zero elsewhere. Returns the packed pass's metrics."""
    import torch

    fields["compute_loss"] = False
    expected = worker.infer_batch(batch_of(rows, **fields | {"max_token_len_per_gpu": 4096}))
    packed = worker.infer_batch(batch_of(rows, pack_trees=True, **fields))
    assert set(packed.keys()) == set(expected.keys())
    assert "packed_tokens" in packed["metrics"]
    for name in set(expected.keys()) - {"metrics"}:
        for row, ours, theirs in zip(rows, packed[name].unbind(), expected[name].unbind(), strict=True):
            trained = torch.tensor([0] * (len(row["prompts"]) - 1) + list(row["response_mask"]) + [0])
            torch.testing.assert_close(ours.float(), theirs.float() * trained, atol=tolerance, rtol=tolerance)
            assert not ours[trained == 0].any()
    return packed["metrics"]
