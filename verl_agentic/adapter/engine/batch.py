"""Our rows as verl's batches: how the driver lays them out over the ranks, and how a rank reads our fields."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from tensordict import NonTensorData, NonTensorStack, TensorDict
from torch import Tensor
from verl.protocol import DataProtoFuture
from verl.utils import tensordict_utils as tu
from verl.utils.metric import reduce_metrics

from verl_agentic.adapter.engine.experts import ROUTED_EXPERTS, Experts
from verl_agentic.adapter.engine.outputs import AS_ARRAYS, output_rows
from verl_agentic.errors import TrainingError
from verl_agentic.training.loss import spread_table
from verl_agentic.training.mini_batch import MiniBatch
from verl_agentic.training.packing import split_evenly
from verl_agentic.training.rows import Row, Spread, is_array
from verl_agentic.vision.tokens import CANNOT_SEE, Images, Vision, keys_of

LOSS_PREFIX = "agentic/"
"""The prefix of the fields that only our loss reads."""
OBSERVED = f"{LOSS_PREFIX}observed"
TABLE_PREFIX = "agentic_table/"
"""The prefix of the episodes' tables, each flattened over its row's action tokens."""
CANDIDATE_IDS = "candidate_ids"
_INT64 = ("response_mask", "loss_mask", f"{LOSS_PREFIX}turn")


class RankBatch(DataProtoFuture):
    """A batch on its way to verl's ranks as flat arrays, which each rank makes into tensors.

    verl treats it as one of its futures: it calls `chunk` in the driver, and `get` in each rank. A TensorDict in its
    place would be copied five times in the driver, while every rank waits.
    """

    def __init__(
        self,
        ids: Sequence[np.ndarray],
        prompt_lengths: Sequence[int],
        per_token: Mapping[str, Sequence[np.ndarray]],
        per_action: Mapping[str, Sequence[Any]],
        per_row: Mapping[str, np.ndarray],
        settings: Mapping[str, Any],
        images: Sequence[tuple[str, ...]],
        experts: Experts | None,
    ) -> None:
        """The rank spreads `per_action` over the tokens that `per_token["actions"]` marks."""
        self._ids, self._prompt_lengths, self._images, self._experts = ids, prompt_lengths, images, experts
        self._per_token, self._per_action, self._per_row, self._settings = per_token, per_action, per_row, settings

    def chunk(self, chunks: int) -> list["RankBatch"]:
        size, left_over = divmod(len(self._ids), chunks)
        if left_over:
            raise ValueError(f"{len(self._ids)} rows cannot be shared evenly among {chunks} ranks")
        return [self._share(slice(rank * size, (rank + 1) * size)) for rank in range(chunks)]

    def get(self) -> TensorDict:
        rows = list(zip(self._ids, self._prompt_lengths, strict=True))
        fields = {
            "input_ids": _nested(self._ids, np.int64),
            "prompts": _nested([ids[:length] for ids, length in rows], np.int64),
            "responses": _nested([ids[length:] for ids, length in rows], np.int64),
            "position_ids": _nested([np.arange(len(ids)) for ids in self._ids]),
        }
        per_token = dict(self._per_token)
        actions = per_token.pop("actions", ())
        per_token |= {name: list(Spread(values, actions)) for name, values in self._per_action.items()}
        if self._experts:
            fields[ROUTED_EXPERTS] = _nested(self._experts.arrays(list(map(len, self._ids))))
            per_token |= _replay_masks(per_token, self._experts)
        for name, values in per_token.items():
            fields[name] = _nested(values, np.int64 if name in _INT64 else None)
        data = tu.get_tensordict(fields | {name: torch.tensor(values) for name, values in self._per_row.items()})
        if self._images:
            data["images"] = NonTensorStack(*map(NonTensorData, self._images))
        for name, value in self._settings.items():
            tu.assign_non_tensor_data(data, name, value)
        return data

    def __reduce__(self) -> tuple[Any, ...]:
        per_token = {name: _joined(values) for name, values in self._per_token.items()}
        per_action = {
            name: _joined([own if is_array(own) else [own] for own in values], np.float32)
            for name, values in self._per_action.items()
        }
        rest = self._per_row, self._settings, self._images, self._experts
        return _unpack, (_joined(self._ids, np.int32), self._prompt_lengths, per_token, per_action, *rest)

    def _share(self, rows: slice) -> "RankBatch":
        def cut(columns: Mapping[str, Any]) -> dict[str, Any]:
            return {name: values[rows] for name, values in columns.items()}

        settings, per_row = dict(self._settings), cut(self._per_row)
        if names := settings.get("row_names"):
            settings["row_names"] = {row: names[row] for row in per_row["row"].tolist()}
        experts = self._experts and replace(self._experts, rows=self._experts.rows[rows])
        ids, lengths, images = self._ids[rows], self._prompt_lengths[rows], self._images[rows]
        return RankBatch(ids, lengths, cut(self._per_token), cut(self._per_action), per_row, settings, images, experts)


def _replay_masks(per_token: Mapping[str, Sequence[np.ndarray]], experts: Experts) -> dict[str, Sequence[np.ndarray]]:
    """verl's R3 replays a row if its `response_mask` has any token, so our loss gets its mask under its own name."""
    rows = zip(per_token["loss_mask"], experts.rows, strict=True)
    trained = {f"{LOSS_PREFIX}mask": per_token["response_mask"]} if "response_mask" in per_token else {}
    return trained | {"response_mask": [np.full(len(mask), bool(parts)) for mask, parts in rows]}


@dataclass(frozen=True)
class EngineCalls:
    """Calls a worker group's methods on any number of rows."""

    ranks: int
    row_multiple: int
    """Each rank's number of rows must be a multiple of this, as when micro-batches are counted in rows."""
    pack_trees: bool
    temperature: float
    vision: Callable[[], Vision | None] = lambda: None
    """It is asked only for rows with images."""

    def infer(
        self, method: Callable[..., Any], rows: Sequence[Row], experts: Experts | None = None, **settings: Any
    ) -> dict[str, list[np.ndarray]]:
        """Each output of a forward pass over each row's response, and any experts that it recorded over the row."""
        slots = self._slots(rows)
        settings = {"compute_loss": False, AS_ARRAYS: True, **settings}
        data = self._batch(rows, slots, {"loss_mask": [row.actions for row in rows]}, {}, settings, experts)
        lengths = [2 if index is None else len(rows[index].ids) for index in slots]
        places = {index: place for place, index in enumerate(slots)}
        outputs = {}
        for name, whole in output_rows(_result(method(data)), lengths).items():
            if name == ROUTED_EXPERTS:
                outputs[name] = [whole[places[index]] for index in range(len(rows))]
            else:  # The output at a position belongs to the token after it.
                outputs[name] = [whole[places[i]][row.prompt_length - 1 : -1] for i, row in enumerate(rows)]
        return outputs

    def train(
        self, method: Callable[..., Any], batch: MiniBatch, experts: Experts | None = None, **settings: Any
    ) -> dict[str, float]:
        """One optimiser step, and its metrics."""
        return reduce_metrics(tu.get(_result(method(self.for_update(batch, experts, **settings))), "metrics"))

    def for_update(self, batch: MiniBatch, experts: Experts | None = None, **settings: Any) -> RankBatch:
        """In verl's terms, `loss_mask` marks the tokens that are scored, and `response_mask` the trained ones."""
        slots = self._slots(batch.rows)
        ours = dict(batch.per_token)
        scored = [actions | observed for actions, observed in zip(ours.pop("actions"), ours["observed"], strict=True)]
        per_token = {"response_mask": ours.pop("mask"), "loss_mask": scored}
        # verl's critic loss reads these by its own names.
        per_token |= {name: ours[name] for name in ("values", "returns") if name in ours}
        per_token |= {LOSS_PREFIX + name: values for name, values in ours.items()}
        # verl's slicing of a batch is safe only for nested tensors with one axis.
        tables = batch.tables if batch.rows else {}
        per_token |= {TABLE_PREFIX + name: [row.ravel() for row in rows] for name, rows in tables.items()}
        per_row = {LOSS_PREFIX + name: values for name, values in batch.per_row.items()} | {
            "row": np.arange(len(batch.rows))
        }
        settings |= {
            "num_mini_batch": 1,
            "global_batch_size": int(batch.totals["episodes"]),
            "table_shapes": {name: rows[0].shape[1:] for name, rows in tables.items()},
            "totals": batch.totals,
            "row_names": dict(enumerate(batch.names)),
        }
        if CANDIDATE_IDS in tables:
            settings["distillation_use_topk"] = True  # With this, verl's own pass shows its logits to the loss.
        return self._batch(batch.rows, slots, per_token, per_row, settings, experts)

    def _slots(self, rows: Sequence[Row]) -> list[int | None]:
        """Row indices, rank after rank. verl gives each rank equally many, so None stands for a filler."""
        if self.pack_trees:
            shares = split_evenly(keys_of([row.ids for row in rows], self._images(rows))[0], self.ranks)
        else:
            by_length = sorted(range(len(rows)), key=lambda index: -len(rows[index].ids))
            shares = [sorted(by_length[rank :: self.ranks]) for rank in range(self.ranks)]
        size = math.ceil(max(1, *map(len, shares)) / self.row_multiple) * self.row_multiple
        return [index for share in shares for index in [*share, *[None] * (size - len(share))]]

    def _images(self, rows: Sequence[Row]) -> list[Images | None]:
        vision = self.vision() if any(row.images for row in rows) else None
        if not vision and (row := next((row for row in rows if row.images), None)):
            raise TrainingError(f"episode {row.episode.id} holds images, but {CANNOT_SEE}")
        return [Images(vision, row.images) if vision and row.images else None for row in rows]

    def _batch(
        self,
        rows: Sequence[Row],
        slots: Sequence[int | None],
        per_token: Mapping[str, Sequence[np.ndarray]],
        per_row: Mapping[str, np.ndarray],
        settings: Mapping[str, Any],
        experts: Experts | None,
    ) -> RankBatch:
        """A filler is a prompt of one token and a response of one, with zeros throughout."""

        def placed(values: Sequence[np.ndarray], filler_length: int, dtype: Any = None) -> list[np.ndarray]:
            filler = np.zeros(filler_length, dtype or np.result_type(*{own.dtype for own in values} or [np.float32]))
            return [filler if index is None else np.asarray(values[index], filler.dtype) for index in slots]

        indices = [-1 if index is None else index for index in slots]  # A filler reads the zero that is appended below.
        vision = next((own.vision for own in self._images(rows) if own), None)
        per_action = {name: values.values for name, values in per_token.items() if isinstance(values, Spread)}
        per_token = {name: values for name, values in per_token.items() if name not in per_action}
        if per_action:
            per_token["actions"] = [row.actions for row in rows]
        return RankBatch(
            placed([row.ids for row in rows], 2, np.int64),
            [1 if index is None else rows[index].prompt_length for index in slots],
            {name: placed(values, 1, bool if name == "actions" else None) for name, values in per_token.items()},
            {name: [0.0 if i is None else values[i] for i in slots] for name, values in per_action.items()},
            {name: np.append(values, np.zeros(1, values.dtype))[indices] for name, values in per_row.items()},
            {"temperature": self.temperature, "pack_trees": self.pack_trees, "vision": vision, **settings},
            [() if index is None else rows[index].images for index in slots] if vision else (),
            experts and experts.placed(slots),
        )


def _result(output: Any) -> TensorDict:
    """The critic's methods return a future."""
    return output if isinstance(output, TensorDict) else output.get()


def _nested(arrays: Sequence[np.ndarray], dtype: Any = None) -> Tensor:
    values = np.concatenate(arrays, dtype=dtype, casting="unsafe")
    offsets = np.cumsum([0, *map(len, arrays)])
    return torch.nested.nested_tensor_from_jagged(torch.from_numpy(values), torch.from_numpy(offsets))


def _joined(arrays: Sequence[Any], dtype: Any = None) -> tuple[np.ndarray, np.ndarray, bool]:
    """The arguments of `_split` that undo it. Masks take a bit a token."""
    values, ends = np.concatenate(arrays, dtype=dtype, casting="unsafe"), np.cumsum(list(map(len, arrays)))
    return (np.packbits(values), ends, True) if values.dtype == bool else (values, ends, False)


def _split(values: np.ndarray, ends: np.ndarray, is_mask: bool) -> list[np.ndarray]:
    return np.split(np.unpackbits(values, count=ends[-1]).view(bool) if is_mask else values, ends[:-1])


def _unpack(ids: Any, prompt_lengths: Sequence[int], per_token: Any, per_action: Any, *rest: Any) -> RankBatch:
    per_token, per_action = ({name: _split(*own[name]) for name in own} for own in (per_token, per_action))
    return RankBatch(_split(*ids), prompt_lengths, per_token, per_action, *rest)


def split_rows(tensor: Any) -> list[np.ndarray]:
    """The rows of a nested or a padded tensor, as arrays."""
    if not tensor.is_nested:
        return list(tensor.cpu().numpy())
    return np.split(tensor.values().cpu().numpy(), tensor.offsets()[1:-1].cpu().numpy())


def read_images(data: TensorDict) -> list[Images | None]:
    """Each row's."""
    if not (vision := tu.get(data, "vision")):
        return [None] * len(data)
    return [Images(vision, tuple(urls)) if urls else None for urls in tu.get(data, "images")]


def padded(nested: Tensor) -> Tensor:
    return torch.nn.utils.rnn.pad_sequence(list(nested.unbind()), batch_first=True)


def read_actions(data: TensorDict) -> Tensor:
    """The sampled tokens of each response. verl's loss mask has the predicted observation tokens too."""
    return padded(data["loss_mask"]).bool() & ~padded(data[OBSERVED]).bool()


def has_candidates(data: TensorDict) -> bool:
    return TABLE_PREFIX + CANDIDATE_IDS in data.keys()  # noqa: SIM118


def read_table(data: TensorDict, name: str) -> Tensor:
    """Over the action tokens of all rows, end to end."""
    shape, counts = tu.get(data, "table_shapes")[name], read_actions(data).sum(1).tolist()
    # A filler row holds a number, but no action token.
    rows = [
        row[: count * math.prod(shape)] for row, count in zip(data[TABLE_PREFIX + name].unbind(), counts, strict=True)
    ]
    return torch.cat(rows).view(sum(counts), *shape)


def set_candidate_logprobs(data: TensorDict, logprobs: Tensor) -> None:
    """Leaves them in the micro-batch for the loss, as verl's model outputs hold only one number a token."""
    actions, shape = read_actions(data), tu.get(data, "table_shapes")[CANDIDATE_IDS]
    data[f"{LOSS_PREFIX}candidate_logprobs"] = spread_table(logprobs.view(int(actions.sum()), *shape), actions)
