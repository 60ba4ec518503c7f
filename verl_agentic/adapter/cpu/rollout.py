"""Registers the rollout "cpu" with verl: a replica that starts the generator, and the adapter that sends it weights."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import ray
import torch
from verl.workers.rollout import base
from verl.workers.rollout.replica import RolloutReplica, RolloutReplicaRegistry

from verl_agentic.adapter.cpu.server import server_name, start_server

# Small buckets keep Ray's object store, which never gives memory back, small.
BUCKET_BYTES = 2**25


class CpuReplica(RolloutReplica):
    async def launch_servers(self) -> None:
        self._server_handle = start_server(self.replica_rank, self.model_config, self.config)
        self._server_address = server_name(self.replica_rank, self.config)
        self.servers = [self._server_handle]


class CpuRollout(base.BaseRollout):
    """Sends a rank's weights to its generator."""

    async def update_weights(
        self,
        weights: Iterable[tuple[str, torch.Tensor]],
        peft_config: dict[str, Any] | None = None,
        base_sync_done: bool = True,
        global_steps: int | None = None,
        **_: Any,
    ) -> None:
        server = ray.get_actor(server_name(torch.distributed.get_rank(), self.config))
        for bucket in _buckets(weights):
            await server.load.remote(bucket, peft_config if base_sync_done else None, global_steps or 0)

    async def resume(self, tags: list[str]) -> None:
        """The generator keeps its weights while it sleeps."""

    async def release(self) -> None:
        """The replica's `sleep` frees the cache."""


def _buckets(weights: Iterable[tuple[str, torch.Tensor]]) -> Iterator[dict[str, np.ndarray]]:
    bucket: dict[str, np.ndarray] = {}
    size = 0
    for name, tensor in weights:
        bucket[name] = tensor.detach().float().numpy()
        size += bucket[name].nbytes
        if size >= BUCKET_BYTES:
            yield bucket
            bucket, size = {}, 0
    if bucket:
        yield bucket


RolloutReplicaRegistry.register("cpu", lambda: CpuReplica)
base._ROLLOUT_REGISTRY["cpu", "async"] = f"{__name__}.{CpuRollout.__name__}"
