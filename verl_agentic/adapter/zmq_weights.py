"""verl's checkpoint engine "zmq", which sends weights to separate generators over TCP. verl's own all need GPUs."""

from collections.abc import AsyncIterator, Iterable
from typing import Any

import ray
import zmq
from safetensors.torch import load, save
from torch import Tensor
from verl.checkpoint_engine.base import CheckpointEngine, CheckpointEngineRegistry
from verl.workers.rollout.utils import ensure_async_iterator

BUCKET_BYTES = 2**25
"""Small buckets keep Ray's object store, which never gives memory back, small."""
_END = b""


@CheckpointEngineRegistry.register("zmq")
class ZmqEngine(CheckpointEngine):
    """The trainer's first rank connects to each generator's rank, which listens only while weights are sent."""

    def __init__(self, bucket_size: int, is_master: bool | None = None) -> None:
        """verl gives `is_master` to the trainer's ranks alone."""
        self._bucket_size, self._receives = min(bucket_size, BUCKET_BYTES), is_master is None
        self._sockets: list[zmq.Socket] = []

    def prepare(self) -> str | None:
        if not self._receives:
            return None
        host = ray.util.get_node_ip_address()
        socket = self._open(zmq.PULL, ipv6=":" in host)
        socket.bind(f"tcp://[{host}]:*" if ":" in host else f"tcp://{host}:*")
        return socket.getsockopt_string(zmq.LAST_ENDPOINT)

    @classmethod
    def build_topology(cls, trainers: int, generators: int, addresses: list[str]) -> tuple[dict, dict]:
        return {"peers": [addresses[trainers:], *[[]] * (trainers - 1)]}, {"peers": [[]] * generators}

    def init_process_group(self, peers: list[str]) -> None:
        for address in peers:
            self._open(zmq.PUSH, ipv6="[" in address).connect(address)

    async def send_weights(self, weights: Iterable[tuple[str, Tensor]], global_steps: int | None = None) -> None:
        """Every rank goes through the weights, as they gather each one together."""
        async for bucket in buckets(weights, self._bucket_size):
            if self._sockets:
                self._send(save({name: tensor.to("cpu", copy=True).contiguous() for name, tensor in bucket.items()}))
        self._send(_END)

    async def receive_weights(self, global_steps: int | None = None) -> AsyncIterator[tuple[str, Tensor]]:
        for message in iter(self._sockets[0].recv, _END):
            for named in load(message).items():
                yield named

    def finalize(self) -> None:
        while self._sockets:
            self._sockets.pop().close()

    def _open(self, kind: int, ipv6: bool) -> zmq.Socket:
        self._sockets.append(socket := zmq.Context.instance().socket(kind))
        socket.hwm, socket.ipv6 = 2, ipv6  # A slow generator holds up the sender, rather than fill memory.
        return socket

    def _send(self, message: bytes) -> None:
        for socket in self._sockets:
            socket.send(message, copy=False)


async def buckets(weights: Any, size: int = BUCKET_BYTES) -> AsyncIterator[dict[str, Tensor]]:
    """Named tensors, from a plain or an asynchronous iterator, in dicts of about `size` bytes."""
    bucket, filled = {}, 0
    async for name, tensor in ensure_async_iterator(weights):
        bucket[name], filled = tensor, filled + tensor.nbytes
        if filled >= size:
            yield bucket
            bucket, filled = {}, 0
    if bucket:
        yield bucket
