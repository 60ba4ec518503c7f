"""Several LoRA adapters that take turns on one base model, in a rank of verl's FSDP2 engine."""

from dataclasses import dataclass
from typing import Any

import torch
from omegaconf import DictConfig
from torch import Tensor
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor
from verl.utils.config import omega_conf_to_dataclass

from verl_agentic.rollout.generator import POLICY


@dataclass
class _Adapter:
    """All that verl's worker holds for one adapter."""

    weights: list[Tensor]
    optimizer: Any
    schedule: Any
    rollout: Any
    """What sends its weights to its generator."""
    base_sync_done: bool


class Adapters:
    """The model has one adapter's parameters. Each adapter's values are copied in for its turn, and out after it."""

    def __init__(self, worker: Any) -> None:
        self._worker, self._current = worker, POLICY
        self._waiting: dict[str, _Adapter] = {}

    def add(self, name: str, config: DictConfig, rollout: Any) -> None:
        """It starts as the current adapter is. `config` is its own `actor_rollout_ref`."""
        engine, weights = self._worker.actor.engine, self._copy()
        policys, engine.optimizer_config = engine.optimizer_config, omega_conf_to_dataclass(config.actor.optim)
        optimizer = engine._build_optimizer(engine.module)
        has_base = "dummy" not in config.rollout.load_format
        self._waiting[name] = _Adapter(weights, optimizer, engine._build_lr_scheduler(optimizer), rollout, has_base)
        engine.optimizer_config = policys

    @torch.no_grad()
    def use(self, name: str) -> None:
        if name == self._current:
            return
        worker, engine, new = self._worker, self._worker.actor.engine, self._waiting.pop(name)
        old = _Adapter(self._copy(), engine.optimizer, engine.lr_scheduler, worker.rollout, worker.base_sync_done)
        self._waiting[self._current], self._current = old, name
        for shard, values in zip(self._shards(), new.weights, strict=True):
            shard.copy_(values)
        for holder in (engine, engine.checkpoint_manager):
            holder.optimizer, holder.lr_scheduler = new.optimizer, new.schedule
        worker.rollout, worker.base_sync_done = new.rollout, new.base_sync_done

    def _copy(self) -> list[Tensor]:
        return [shard.to("cpu", copy=True) for shard in self._shards()]

    def _shards(self) -> list[Tensor]:
        """This rank's part of each trained parameter. FSDP must first drop the whole copies that a pass has left."""
        model = self._worker.actor.engine.module
        for module in model.modules():
            if isinstance(module, FSDPModule):
                module.reshard()
        trained = [parameter.detach() for parameter in model.parameters() if parameter.requires_grad]
        return [each.to_local() if isinstance(each, DTensor) else each for each in trained]
