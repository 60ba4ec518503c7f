"""Starts verl's vLLM servers for a side model, on GPUs that were reserved for them."""

import asyncio
from collections.abc import Sequence
from typing import Any

import ray
from omegaconf import OmegaConf
from verl.single_controller.base import Worker
from verl.single_controller.ray import RayClassWithInitArgs, RayResourcePool
from verl.workers.config import RolloutConfig
from verl.workers.rollout.vllm_rollout.utils import vLLMColocateWorkerExtension

from verl_agentic.adapter.vllm_server import VllmReplica
from verl_agentic.recipe.gpu_settings import SCORED_AT_ONCE
from verl_agentic.side_models.host import ModelConfig

MEMORY_SHARE = 0.85
"""The rest is for the log-probabilities of a scored prompt, which vLLM leaves no room for."""


class WorkerExtension(vLLMColocateWorkerExtension):
    def monkey_patch_model(self, *args: Any, **kwargs: Any) -> None:
        """verl masks the logits of every model that it serves, and an encoder has none."""
        if self.model_runner.model_config.runner_type == "generate":
            super().monkey_patch_model(*args, **kwargs)


class PoolReplica(VllmReplica):
    def get_ray_class_with_init_args(self) -> RayClassWithInitArgs:
        """Its workers only hold the GPUs. verl's would also load a tokenizer and join a group, to receive weights."""
        return RayClassWithInitArgs(ray.remote(Worker))


async def start_replicas(
    model: ModelConfig, groups: Sequence[Sequence[Any]], suffix: str, is_teacher: bool
) -> list[VllmReplica]:
    """`groups` has each replica's placement groups, one for each of its nodes. `suffix` ends their actors' names."""
    weights = OmegaConf.create({"_target_": "verl.workers.config.HFModelConfig", "path": model.path})

    async def start(rank: int, own: Sequence[Any]) -> VllmReplica:
        gpus = model.gpus_per_replica // len(own)
        replica = PoolReplica(rank, _config(model, is_teacher), weights, gpus, is_reward_model=True, name_suffix=suffix)
        pool = RayResourcePool([gpus] * len(own), max_colocate_count=1)
        pool.pgs = list(own)
        await replica.init_colocated(pool)
        return replica

    return await asyncio.gather(*(start(rank, own) for rank, own in enumerate(groups)))


def _config(model: ModelConfig, is_teacher: bool) -> RolloutConfig:
    """verl's defaults are for a policy, whose weights come from the trainer and whose replies are short."""
    arguments = {
        "served_model_name": model.path,
        "worker_extension_cls": f"{__name__}.{WorkerExtension.__name__}",
        "max_model_len": "auto",  # As much of its context as the cache can hold.
        "generation_config": "vllm",
        "override_generation_config": "{}",
        "max_num_batched_tokens": SCORED_AT_ONCE if is_teacher else RolloutConfig.max_num_batched_tokens,
    }
    return RolloutConfig(
        name="vllm",
        load_format="auto",
        dtype="bfloat16" if model.dtype == "auto" else model.dtype,
        tensor_model_parallel_size=model.gpus_per_replica,
        gpu_memory_utilization=MEMORY_SHARE,
        enable_chunked_prefill=None,  # vLLM knows which models can have these two.
        enable_prefix_caching=None,
        engine_kwargs={"vllm": arguments | model.engine_kwargs},
    )
