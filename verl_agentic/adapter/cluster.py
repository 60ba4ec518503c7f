"""Starts or joins a Ray cluster, and places actors on its nodes. A local one listens on loopback only."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from omegaconf import DictConfig, OmegaConf

from verl_agentic.adapter.cpu import PLATFORM
from verl_agentic.adapter.engine import VENDOR
from verl_agentic.errors import InputError

CPUS_PER_RANK = 3
"""What verl reserves of a node's Ray resources for each rank, beside a GPU."""

_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "HF_HUB_DISABLE_TELEMETRY": "1", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
_LOCAL = {
    # Despite its name, this is Ray's switch between loopback and the machine's address on every system.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if os.uname().sysname == "Darwin" else "lo",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_worker_niceness": "0",
    "RAY_raylet_start_wait_time_s": "120",
}


def address_to_join(backend: str, config: DictConfig) -> str | None:
    """The cluster to join, or None if the run starts its own Ray. On the cpu backend, that may have several nodes."""
    address = config.ray_kwargs.ray_init.get("address") or os.environ.get("RAY_ADDRESS")
    if address not in (None, "", "local"):
        return address
    return "auto" if config.trainer.nnodes > 1 and backend != "cpu" else None


def pools(config: DictConfig) -> list[tuple[int, int]]:
    """For each model with workers of its own, and for separate generators, its nodes and its ranks on each."""
    nodes, ranks = config.trainer.nnodes, config.trainer.n_gpus_per_node
    models: list[Any] = [{}, *OmegaConf.select(config, "agentic.models", default={}).values()]
    models = [own for own in models if not (own.get("frozen") or own.get("shares_base"))]
    if OmegaConf.select(config, "trainer.v1.trainer_mode") == "separate_async":
        models.append(config.actor_rollout_ref.rollout)
    return [(own.get("nnodes") or nodes, own.get("n_gpus_per_node") or ranks) for own in models]


def _ranks_per_node(config: DictConfig) -> int:
    return sum(math.ceil(nodes / config.trainer.nnodes) * ranks for nodes, ranks in pools(config))


def worker_environment(backend: str, config: DictConfig, pack_trees: bool) -> dict[str, str]:
    """What verl must find in the environment of every process, this one included, when it is imported."""
    if backend != "cpu":
        variables = {"VERL_ENGINE_VENDOR": VENDOR} if pack_trees else {}
        if (rollout := config.actor_rollout_ref.rollout).full_determinism:  # Only verl's own command sets these.
            variables |= {
                "VERL_FULL_DETERMINISM": "1",
                "VLLM_BATCH_INVARIANT": "1",
                "PYTHONHASHSEED": str(rollout.seed),
            }
        return variables
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    nodes_here = 1 if address_to_join(backend, config) else config.trainer.nnodes
    threads = max(1, cores // (_ranks_per_node(config) * nodes_here))
    modules = "VERL_USE_EXTERNAL_MODULES"
    return PLATFORM | {
        modules: ",".join(filter(None, [PLATFORM[modules], os.environ.get(modules)])),
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(threads)),
        "TOKENIZERS_PARALLELISM": "false",
    }


def set_environment(backend: str, config: DictConfig, pack_trees: bool) -> None:
    """Sets what Ray and verl read when this process imports them."""
    address = address_to_join(backend, config)
    os.environ.update(_QUIET | worker_environment(backend, config, pack_trees) | ({} if address else _LOCAL))
    if not address and os.environ.get("CUDA_VISIBLE_DEVICES"):
        os.environ.pop("ROCR_VISIBLE_DEVICES", None)  # Slurm may set both, which verl's workers refuse.


def connect(
    backend: str, config: DictConfig, pack_trees: bool, scratch: str | None = None, key_variables: Iterable[str] = ()
) -> None:
    """Call it before Ray and verl are imported: both read the environment then.

    The workers of a cluster that it joins get this process's `key_variables` and HF_TOKEN.
    """
    address, variables = address_to_join(backend, config), worker_environment(backend, config, pack_trees)
    set_environment(backend, config, pack_trees)
    import ray

    options: dict[str, Any] = {"runtime_env": {"env_vars": variables}}
    if backend != "cpu":
        from verl.trainer.constants_ppo import get_ppo_ray_runtime_env

        options = _merged({"runtime_env": get_ppo_ray_runtime_env(config)}, options)
    given: Any = OmegaConf.to_container(config.ray_kwargs.ray_init)
    if address:
        if keys := {name: value for name in ("HF_TOKEN", *key_variables) if (value := os.environ.get(name))}:
            options["runtime_env"]["worker_process_setup_hook"] = _setting(keys)
        try:
            ray.init(**_merged(options, given) | {"address": address})
        except ConnectionError as error:
            raise InputError(f"no Ray cluster answers at '{address}'. Start one, or set RAY_ADDRESS: {error}") from None
        return
    if backend == "cpu":  # Both are only numbers to Ray.
        ranks = _ranks_per_node(config)
        options |= {"num_gpus": ranks, "num_cpus": CPUS_PER_RANK * ranks + 1, "object_store_memory": 2**28}
    options = _merged(options | {"include_dashboard": False, "_temp_dir": scratch}, given)
    with _without_dashboard():
        ray.init(**options | {"address": "local"})
        for _ in range(config.trainer.nnodes - 1):
            _add_local_node(options)


def nodes_with(resource: str) -> list[dict[str, Any]]:
    """Sorted by address, which is how verl gives out ranks. A head node that is kept free of work has no "CPU"."""
    import ray

    found = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get(resource)]
    return sorted(found, key=lambda node: (node["NodeManagerAddress"], node["NodeID"]))


def node_affinity(node_id: str) -> dict[str, Any]:
    """The options that place an actor on that node, or on another if it has died."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # Ray places an actor at random if it asks for no resource, so it asks for a byte.
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=True), "memory": 1}


def _setting(keys: dict[str, str]) -> Callable[[], None]:
    """Ray shows `env_vars` in its logs, its dashboard and its workers' command lines, but not what a hook holds."""

    def set_keys() -> None:
        os.environ.update(keys)

    return set_keys


def _add_local_node(options: dict[str, Any]) -> None:
    """Another node like the first, with its own scheduler, object store and workers."""
    import ray
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    parameters = RayParams(
        gcs_address=ray.get_runtime_context().gcs_address,
        temp_dir=options["_temp_dir"],
        include_log_monitor=False,
        dashboard_agent_listen_port=None,
        **{name: options.get(name) for name in ("num_cpus", "num_gpus", "object_store_memory")},
    )
    Node(parameters, head=False)


@contextmanager
def _without_dashboard() -> Iterator[None]:
    """Keeps Ray from starting its dashboard's process, its autoscaler and its agent for metrics.

    Ray has no setting for this. It starts them even with the dashboard and usage statistics off, and the first asks
    three cloud metadata services where it runs.
    """
    with (
        mock.patch("ray._private.node.Node.start_api_server"),
        mock.patch("ray._private.node.Node.start_monitor"),
        mock.patch("ray._private.utils.get_dashboard_dependency_error", return_value=ImportError("not wanted")),
    ):
        yield


def _merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Merges nested dicts. `over` wins, except where it has None."""
    merged = dict(base)
    for key, value in over.items():
        if value is not None:
            merged[key] = _merged(base.get(key) or {}, value) if isinstance(value, dict) else value
    return merged
