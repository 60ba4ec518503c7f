"""Checks and completes the keys of `trainer.v1.trainer_mode`: asynchronous training, and separate generators."""

import math

from omegaconf import DictConfig

from verl_agentic.recipe.compose import Draft
from verl_agentic.recipe.verl_keys import ACTOR, MODEL, ROLLOUT, STALENESS_KEYS, by_key

MODE = "trainer.v1.trainer_mode"
_CORRECTION = "algorithm.rollout_correction"
_TRANSFER = f"{ROLLOUT}.checkpoint_engine"
_HYBRID = "actor_rollout_ref.hybrid_engine"
_SYNC_STEP = "trainer.v1.separate_async.parameter_sync_step"
SERVER_LAYOUT = [f"{ROLLOUT}.{kind}_parallel_size" for kind in ("tensor_model", "data", "pipeline_model")]
"""Their product is the GPUs of one generator."""


def generator_pool(config: DictConfig) -> tuple[int, int]:
    """The nodes that generators run on, and the GPUs on each."""
    is_separate = config.trainer.v1.trainer_mode == "separate_async"
    pool = config.actor_rollout_ref.rollout if is_separate else config.trainer
    return pool.nnodes, pool.n_gpus_per_node


def resolve_trainer_mode(draft: Draft) -> None:
    _refuse_other_modes_keys(draft)
    if draft[MODE] == "sync":
        return
    if draft["agentic.deterministic"]:
        raise draft.error(MODE, "which trees a step trains depends on timing, so agentic.deterministic cannot hold")
    if not draft.is_set(f"{_CORRECTION}.rollout_is") and not draft[f"{_CORRECTION}.bypass_mode"]:
        draft[f"{_CORRECTION}.rollout_is"] = "token"
    if draft[MODE] == "separate_async":
        _resolve_generators(draft)
        _resolve_weight_sync(draft)


def _refuse_other_modes_keys(draft: Draft) -> None:
    modes = dict.fromkeys(by_key(STALENESS_KEYS), ("colocate_async", "separate_async")) | {
        "trainer.v1.colocate_async": ("colocate_async",),
        "trainer.v1.separate_async": ("separate_async",),
        _HYBRID: ("separate_async",),
    }
    for section, own in modes.items():
        for key in draft.changed(section) if draft[MODE] not in own else ():
            raise draft.error(key, f"not used: it needs {MODE}={' or '.join(own)}")


def _resolve_generators(draft: Draft) -> None:
    if any(not model.get("frozen") for model in draft["agentic.models"].values() if isinstance(model, dict)):
        raise draft.error(MODE, "only the policy can have separate generators. With agentic.models, use colocate_async")
    if draft.is_set(_HYBRID) and draft[_HYBRID]:
        raise draft.error(_HYBRID, "with separate_async, the trainer's GPUs never sample. Leave it unset")
    draft[_HYBRID] = False
    nodes, gpus = f"{ROLLOUT}.nnodes", f"{ROLLOUT}.n_gpus_per_node"
    if not draft.is_set(nodes):
        draft[nodes] = draft["trainer.nnodes"]
    for key in (nodes, gpus):
        if draft[key] < 1:
            raise draft.error(key, f"separate generators need at least 1, got {draft[key]}")
    each = math.prod(draft[key] for key in SERVER_LAYOUT)
    if (total := draft[nodes] * draft[gpus]) % each:
        raise draft.error(gpus, f"the generators have {total} GPU, and need a multiple of the {each} that each takes")


def _resolve_weight_sync(draft: Draft) -> None:
    updates = draft["data.train_batch_size"] // max(1, draft[f"{ACTOR}.ppo_mini_batch_size"])
    if draft.is_set(_SYNC_STEP) and not draft.is_saved(_SYNC_STEP) and draft[_SYNC_STEP] != updates:
        raise draft.error(_SYNC_STEP, f"weights are sent once a step, which has {updates} updates. Leave it unset")
    if not draft.is_set(backend := f"{_TRANSFER}.backend"):
        draft[backend] = "zmq" if draft.backend == "cpu" else "nccl"
    if draft[backend] == "naive":
        raise draft.error(backend, "`naive` reaches only a generator on the trainer's own GPU. Leave it unset")
    if draft[backend] == "zmq":
        module = "cpu.rollout" if draft.backend == "cpu" else "zmq_weights"  # The first also registers its generator.
        draft[f"{_TRANSFER}.custom_backend_module"] = f"verl_agentic.adapter.{module}"
    elif draft.backend == "cpu":
        raise draft.error(backend, "the cpu backend sends weights by `zmq`. Leave it unset")
    if any(draft[f"{MODEL}.{key}"] for key in ("lora_rank", "lora_adapter_path", "lora.rank", "lora.adapter_path")):
        # verl would send separate generators the base alone, and they would never learn.
        if draft.is_set(merge := f"{MODEL}.lora.merge") and not draft[merge]:
            raise draft.error(merge, "separate generators get an adapter only if it is merged. Leave it unset")
        draft[merge] = True
