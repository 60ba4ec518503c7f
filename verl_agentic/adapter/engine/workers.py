"""verl's workers, for a trainer that sends each mini-batch in a call of its own."""

import gc
import importlib
import math
import os
from contextlib import ExitStack
from typing import Any

from omegaconf import DictConfig
from tensordict import TensorDict
from verl.single_controller.base.decorator import Dispatch, make_nd_compute_dataproto_dispatch_fn, register
from verl.utils import tensordict_utils as tu
from verl.utils.config import omega_conf_to_dataclass
from verl.workers.config import TrainingWorkerConfig
from verl.workers.engine_workers import ActorRolloutRefWorker, TrainingWorker

from verl_agentic.adapter.engine import VENDOR, vision
from verl_agentic.adapter.engine.adapters import Adapters
from verl_agentic.adapter.engine.noise import NoisyWeights
from verl_agentic.adapter.engine.outputs import for_driver
from verl_agentic.recipe.verl_keys import first_replica
from verl_agentic.training.searcher import Noise


class ModelWorker(TrainingWorker):
    """Holds a rank's share of one model: the policy, the reference or the critic."""

    def __init__(self, config: TrainingWorkerConfig) -> None:
        # verl's `external_lib` would not do: a critic's config is built in the driver, and imports nothing here.
        if os.environ.get("VERL_ENGINE_VENDOR") == VENDOR:
            engines = "megatron.engine" if config.engine_config.strategy == "megatron" else "cuda"
            importlib.import_module(f"verl_agentic.adapter.packed.{engines}")
        super().__init__(config)
        self._updating: ExitStack | None = None
        self.noisy = NoisyWeights()

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def reset(self) -> None:
        super().reset()
        self._towers = vision.TowerSchedule(self.engine.module, self.model_config.hf_config.model_type)
        if self.model_config.hf_config.model_type == "glm4v":
            self.flops_counter = None  # It looks for the language model's sizes at the top of the config.

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def data_parallel_size(self) -> int:
        return self.engine.get_data_parallel_size()

    @register(dispatch_mode=make_nd_compute_dataproto_dispatch_fn(mesh_name="train"), blocking=False)
    def infer_batch(self, data: TensorDict) -> TensorDict:
        output = super().infer_batch(self._prepared(data, self.engine_config.infer_max_token_len_per_gpu))
        return for_driver(output, data)

    @register(dispatch_mode=make_nd_compute_dataproto_dispatch_fn(mesh_name="train"), blocking=False)
    def train_mini_batch(self, data: TensorDict) -> TensorDict:
        """An offloaded model stays on the device for all of a step's updates, where verl would move it for each."""
        if self._updating is None:
            self._updating = ExitStack()
            self._updating.enter_context(self.engine.train_mode())
        output = super().train_mini_batch(self._prepared(data, self.engine_config.max_token_len_per_gpu))
        if tu.get(data, "ends_step"):
            self.end_updates()
        return output

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def end_updates(self) -> None:
        if self._updating is not None:
            self._updating.close()
            self._updating = None

    @register(dispatch_mode=make_nd_compute_dataproto_dispatch_fn(mesh_name="train"), blocking=False)
    def train_batch(self, data: TensorDict) -> TensorDict:
        """verl would advance the learning rate after every call, and it must advance once a step."""
        tu.assign_non_tensor(data, update_lr_scheduler=tu.get(data, "ends_step"))
        return super().train_batch(data)

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def restart(self, optimizer: DictConfig) -> None:
        """Goes back to the model's first weights, with a new optimiser and schedule."""
        engine = self.engine
        engine.optimizer_config = self.optimizer_config = omega_conf_to_dataclass(optimizer)
        # Otherwise memory would have to hold the old ones beside the new.
        engine.module = engine.optimizer = engine.lr_scheduler = engine.checkpoint_manager = None
        gc.collect()
        self.reset()

    def _prepared(self, data: TensorDict, budget: int | None) -> TensorDict:
        tu.assign_non_tensor(data, disable_auto_offload=self._updating is not None)
        if budget:
            # A rebuilt context may outgrow the recipe's prompt and response lengths, and verl would stop at it.
            # So would a packed pass that falls back to verl's.
            config = self.engine_config
            ranks = config.get("ulysses_sequence_parallel_size") or config.get("context_parallel_size") or 1
            longest = math.ceil(int(data["input_ids"].offsets().diff().max()) / ranks)
            tu.assign_non_tensor(data, max_token_len_per_gpu=max(budget, longest))
        self._towers.vision = tu.get(data, "vision")
        vision.add_inputs(data, self.model_config.hf_config.model_type)
        return data


class PolicyWorker(ActorRolloutRefWorker):
    actor_worker_cls = ref_worker_cls = ModelWorker
    rollout: Any

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def init_model(self) -> None:
        super().init_model()
        self._freeze_tower()
        self._adapters = Adapters(self)
        if first_replica(self.config.rollout):
            self.rollout = self._rollout_for(self.config.rollout)

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def add_adapter(self, name: str, config: DictConfig) -> None:
        self._adapters.add(name, config, self._rollout_for(config.rollout))

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def use_adapter(self, name: str) -> None:
        """Every later call is that adapter's."""
        self.actor.end_updates()
        self._adapters.use(name)

    def _rollout_for(self, config: DictConfig) -> Any:
        """verl finds a rank's vLLM server by a number, which it would start at 0 for every model."""
        old = self.rollout
        rank = {"replica_rank": first_replica(config) + old.replica_rank} if config.name == "vllm" else {}
        return type(old)(omega_conf_to_dataclass(config), old.model_config, old.device_mesh, **rank)

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def data_parallel_sizes(self) -> tuple[int, int]:
        """The policy's, and that of the model that serves as the reference."""
        return self.actor.data_parallel_size(), (self.ref or self.actor).data_parallel_size()

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def restart(self, optimizer: DictConfig) -> None:
        self.actor.restart(optimizer)
        self._freeze_tower()

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def shift_weights(self, noise: Noise, keep: bool) -> None:
        self.actor.noisy.shift(self.actor.engine.module, noise, keep)

    def _freeze_tower(self) -> None:
        """verl has the key, but no code for it."""
        for tower in vision.towers(self.actor.engine.module) if self.config.actor.freeze_vision_tower else ():
            tower.requires_grad_(False)
