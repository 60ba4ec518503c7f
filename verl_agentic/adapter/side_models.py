"""Side models that every process of a run shares: on its pools, or in a named actor that the first caller starts."""

import hashlib
import os
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from verl_agentic.adapter.cluster import node_affinity, nodes_with
from verl_agentic.adapter.cpu import PLATFORM
from verl_agentic.adapter.pools import find_pool
from verl_agentic.errors import InfrastructureError, InputError
from verl_agentic.side_models.host import Host, ModelConfig

_actors: dict[str, Any] = {}
_pooled: dict[ModelConfig, Host | None] = {}


class SideModelActor:
    def __init__(self, model: ModelConfig) -> None:
        from verl_agentic.side_models.local import LocalModel

        self._host = LocalModel(model)

    async def call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        return await self._host.call(method, arguments)


def is_connected() -> bool:
    return ray.is_initialized()


async def call(model: ModelConfig, method: str, arguments: tuple[Any, ...]) -> Any:
    if model.replicas:
        if host := await _pooled_host(model):
            return await host.call(method, arguments)
        model = ModelConfig(path=model.path, dtype=model.dtype)
    return await _call_actor(model, method, arguments)


async def _pooled_host(model: ModelConfig) -> Host | None:
    """This process's client of the model's pool. None on the cpu backend, which starts no pool."""
    if model in _pooled:
        return _pooled[model]
    if (pool := find_pool(model)) is None:
        if os.environ.get("VERL_PLATFORM") != PLATFORM["VERL_PLATFORM"]:
            raise InputError(f"the {model} has no servers. A run starts those that its plugins' parameters name")
        return _pooled.setdefault(model, None)
    from verl_agentic.side_models.pooled import PooledModel

    try:
        urls = await pool.urls.remote()
    except RayError as error:
        raise InfrastructureError(f"the servers of the {model} failed: {error}") from error
    if model not in _pooled:  # Other calls have waited too.
        _pooled[model] = PooledModel(model, urls)
    return _pooled[model]


async def _call_actor(model: ModelConfig, method: str, arguments: tuple[Any, ...]) -> Any:
    """Ray ends an actor with the process that started it. The call is then made once more, on a new one."""
    name = _name(model)
    for _ in range(2):
        if name not in _actors:
            _actors[name] = _find_or_start(name, model)
        actor = _actors[name]
        try:
            return await actor.call.remote(method, arguments)
        except RayTaskError as error:
            raise error.cause from None
        except RayError as error:
            failure = error
            if _actors.get(name) is actor:
                del _actors[name]
    raise InfrastructureError(f"the {model} failed: {failure}") from failure


def _name(model: ModelConfig) -> str:
    digest = hashlib.blake2b(model.model_dump_json().encode(), digest_size=8).hexdigest()
    return f"side_model_{ray.get_runtime_context().get_job_id()}_{digest}"


def _find_or_start(name: str, model: ModelConfig) -> Any:
    if model.gpus and ray.available_resources().get("GPU", 0) < model.gpus:
        try:
            return ray.get_actor(name)
        except ValueError:  # Ray would wait for a free GPU without end.
            cause = "the trainer has taken every GPU. Lower trainer.n_gpus_per_node, or set gpus: 0"
            raise InputError(f"the {model} asks for a GPU, but {cause}") from None
    actor = ray.remote(num_cpus=0, num_gpus=model.gpus, max_restarts=-1, max_task_retries=1, max_concurrency=10**6)
    placement = {} if model.gpus else _with_threads()
    return actor(SideModelActor).options(name=name, get_if_exists=True, **placement).remote(model)


def _with_threads() -> dict[str, Any]:
    """Half of the largest node's CPUs, unless the run sets a number. Ray gives one to an actor that reserves none."""
    node = max(nodes_with("CPU"), key=lambda node: node["Resources"]["CPU"])
    half = max(1, int(node["Resources"]["CPU"]) // 2)
    threads = ray.get_runtime_context().runtime_env.env_vars().get("OMP_NUM_THREADS", str(half))
    return node_affinity(node["NodeID"]) | {"runtime_env": {"env_vars": {"OMP_NUM_THREADS": threads}}}
