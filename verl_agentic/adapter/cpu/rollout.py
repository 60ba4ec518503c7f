"""Registers the rollout "cpu" with verl: a replica that starts the generator, and the adapter that sends it weights."""

from collections.abc import AsyncIterable, Iterable
from typing import Any

import ray
import torch
from verl.workers.rollout import base
from verl.workers.rollout.replica import RolloutReplica, RolloutReplicaRegistry

from verl_agentic.adapter.cpu.platform import join_process_group
from verl_agentic.adapter.cpu.server import server_name, start_server
from verl_agentic.adapter.zmq_weights import buckets


class CpuReplica(RolloutReplica):
    async def launch_servers(self) -> None:
        self._server_handle = start_server(self.replica_rank, self.model_config, self.config)
        self._server_address = server_name(self.replica_rank, self.config)
        self.servers = [self._server_handle]


class CpuRollout(base.BaseRollout):
    """Sends a rank's weights to its generator."""

    def __init__(self, *args: Any, replica_rank: int | None = None, **kwargs: Any) -> None:
        """A separate generator has a `replica_rank`, and a rank of its own that receives the trainer's weights."""
        super().__init__(*args, **kwargs)
        join_process_group()  # verl is about to start that rank's, which would listen on every interface.
        self._replica = torch.distributed.get_rank() if replica_rank is None else replica_rank

    async def update_weights(
        self,
        weights: Iterable[tuple[str, torch.Tensor]] | AsyncIterable[tuple[str, torch.Tensor]],
        peft_config: dict[str, Any] | None = None,
        base_sync_done: bool = True,
        global_steps: int | None = None,
        **_: Any,
    ) -> None:
        server = ray.get_actor(server_name(self._replica, self.config))
        async for bucket in buckets(weights):
            arrays = {name: tensor.detach().float().numpy() for name, tensor in bucket.items()}
            await server.load.remote(arrays, peft_config if base_sync_done else None, global_steps or 0)

    async def resume(self, tags: list[str]) -> None:
        """The generator keeps its weights while it sleeps."""

    async def release(self) -> None:
        """The replica's `sleep` frees the cache."""


RolloutReplicaRegistry.register("cpu", lambda: CpuReplica)
base._ROLLOUT_REGISTRY["cpu", "async"] = f"{__name__}.{CpuRollout.__name__}"
