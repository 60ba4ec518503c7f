"""The overhead benchmark's ranks. They answer at once, but all that the driver does for real ranks is done."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import ray
import torch
from verl.protocol import BatchData
from verl.utils import tensordict_utils as tu

try:
    from verl_agentic.adapter.engine.outputs import for_driver
except ImportError:

    def for_driver(output: Any | None, data: Any) -> Any | None:
        """The baseline's ranks hand verl's output on as it is."""
        return output


@dataclass
class Ranks:
    count: int
    seconds: float = 0.0
    """The CPU time of standing in for ranks, which is not the driver's."""
    unpacking_s: float = 0.0
    """One rank's time to make tensors of its shares. All ranks do that at once, while their GPUs wait."""
    digests: list[str] = field(default_factory=list)
    """Of the first rank's tensors in each call."""
    _random: torch.Generator = field(default_factory=lambda: torch.Generator().manual_seed(0))

    def forward(self, data: Any) -> Any:
        return BatchData([ray.get(self._answer(share)) for share in self._sent(data)]).concat()

    def update(self, data: Any) -> Any:
        return tu.get_tensordict({}, {"metrics": {"shares": [1 for _ in self._sent(data)]}})

    def _sent(self, data: Any) -> Iterator[Any]:
        """What verl's dispatch does in the driver: each rank's share goes into Ray's object store."""
        for rank, share in enumerate(BatchData(data).chunk(chunks=self.count)):
            stored = ray.put(share)
            if rank == 0:
                self._unpack(stored)
            yield share

    def _unpack(self, stored: Any) -> None:
        with self._as_a_rank():
            start = time.process_time()
            data = ray.get(stored).get()
            self.unpacking_s += time.process_time() - start
            digest = hashlib.sha256()
            for name, value in sorted(data.items()):
                if isinstance(value, torch.Tensor):
                    digest.update(name.encode() + (value.values() if value.is_nested else value).numpy().tobytes())
            self.digests.append(digest.hexdigest())

    def _answer(self, share: Any) -> Any:
        """As `ModelWorker.infer_batch` gives it."""
        with self._as_a_rank():
            data, jagged = share.get(), torch.nested.nested_tensor_from_jagged
            ids = data["input_ids"]
            numbers = {
                name: -torch.rand(len(ids.values()), generator=self._random) for name in ("log_probs", "entropy")
            }
            output = tu.get_tensordict({name: jagged(values, ids.offsets()) for name, values in numbers.items()})
            return ray.put(for_driver(output, data))

    @contextmanager
    def _as_a_rank(self) -> Iterator[None]:
        start = time.process_time()
        yield
        self.seconds += time.process_time() - start
