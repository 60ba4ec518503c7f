"""From verl's rows to a packed tree, and from the tree's scores back to rows."""

from dataclasses import dataclass

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from verl_agentic.adapter.engine.batch import CANDIDATE_IDS, OBSERVED, read_images, read_table, split_rows
from verl_agentic.training.packing import pack
from verl_agentic.vision.tokens import keys_of


@dataclass(frozen=True)
class RowToScore:
    """A row's tokens, and which of them need scores."""

    tokens: np.ndarray
    """Its `Images.keys`."""
    predictors: np.ndarray
    """The positions whose next token is trained."""
    positions: np.ndarray | None = None
    """In time, height and width, for a model that has those."""

    @property
    def context(self) -> np.ndarray:
        """The tokens that the model must read: none after the last predictor can change a result."""
        return self.tokens[: self.predictors[-1] + 1 if len(self.predictors) else 0]


def read_rows(data: TensorDict) -> tuple[list[RowToScore], list[str]]:
    """The rows, and the images that their keys number."""
    rows, (keys, urls) = [], keys_of(split_rows(data["input_ids"]), read_images(data))
    has_axes = data["position_ids"].dim() == 3
    axes = [row[1:].cpu().numpy() for row in data["position_ids"].unbind()] if has_axes else [None] * len(keys)
    for tokens, mask, positions in zip(keys, split_rows(data["loss_mask"].bool()), axes, strict=True):
        # verl's loss mask covers the response in RL and the whole row in supervised training.
        predictors = np.flatnonzero(mask) + len(tokens) - len(mask) - 1
        rows.append(RowToScore(tokens, predictors[predictors >= 0], positions))
    return rows, urls


def read_candidates(data: TensorDict) -> tuple[Tensor, Tensor]:
    """Which of the trained tokens were sampled, and the candidates' ids for each of those."""
    observed = data[OBSERVED].values()[data["loss_mask"].values().bool()]
    return ~observed.bool(), read_table(data, CANDIDATE_IDS).flatten(1)


class PackedBatch:
    """A micro-batch as the model takes it. `sources`, `targets` and `slots` have an entry for each trained token."""

    def __init__(self, rows: list[RowToScore], device: torch.device) -> None:
        def tensor(array: np.ndarray) -> Tensor:
            return torch.as_tensor(array, dtype=torch.int64).to(device, non_blocking=True)

        # With nothing to train, one token still passes through: FSDP's ranks gather each layer together.
        contexts = [row.context for row in rows]
        tree = pack(contexts if any(map(len, contexts)) else [rows[0].tokens[:1]] * len(rows))
        predictors = np.concatenate([path[row.predictors] for path, row in zip(tree.paths, rows, strict=True)])
        scored, sources = np.unique(predictors, return_inverse=True)
        offsets = np.cumsum([0, *(len(row.tokens) for row in rows)])
        slots = np.concatenate([start + row.predictors for start, row in zip(offsets[:-1], rows, strict=True)])
        positions = tree.positions
        if rows[0].positions is not None:
            positions = np.tile(positions, (3, 1))
            for path, row in zip(tree.paths, rows, strict=True):
                positions[:, path] = np.asarray(row.positions)[:, : len(path)]

        self.tokens = tensor(tree.tokens)
        self.positions = tensor(positions)
        self.subtree_ends = tensor(tree.subtree_ends)
        self.scored = tensor(scored if len(scored) else np.zeros(1))
        """The packed tokens that need logits."""
        self.sources = tensor(sources)
        """Which of `scored` predicts the trained token."""
        self.targets = tensor(np.concatenate([row.tokens for row in rows])[slots + 1])
        self.slots = tensor(slots)
        """Where verl expects the trained token's score: a position earlier, in the rows laid end to end."""
        self.row_tokens = int(offsets[-1])

    def add_candidates(self, wanted: Tensor, ids: Tensor) -> None:
        """Also scores a row of `ids` in the place of each `wanted` trained token. Their scores follow the others."""
        places = wanted.nonzero()[:, 0].repeat_interleave(ids.shape[1]).to(self.sources.device, non_blocking=True)
        self.sources = torch.cat([self.sources, self.sources[places]])
        self.targets = torch.cat([self.targets, ids.flatten().to(self.targets.device, non_blocking=True)])

    def unpack(self, scores: Tensor, offsets: Tensor) -> Tensor:
        """A nested tensor with a number for each token of each row."""
        values = scores.new_zeros(self.row_tokens).index_copy(0, self.slots, scores[: len(self.slots)])
        return torch.nested.nested_tensor_from_jagged(values, offsets)
