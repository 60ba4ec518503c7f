"""The side models that a run serves itself: it reserves their GPUs, starts their servers, and ends them."""

import asyncio
import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from verl_agentic.adapter.cluster import CPUS_PER_RANK, pools
from verl_agentic.adapter.node_checks import replica_layout
from verl_agentic.errors import InputError, TrainingError
from verl_agentic.recipe.models import pool_settings, pooled_models
from verl_agentic.recipe.recipe import Recipe
from verl_agentic.side_models.host import ModelConfig

RESERVING_SECONDS = 60
"""Long enough for Ray to free the GPUs of a phase or a run that has just ended."""


class Pool:
    """The actor that starts a model's servers. Ray ends them with it."""

    def __init__(self, model: ModelConfig, groups: Sequence[Sequence[Any]], is_teacher: bool) -> None:
        self._arguments = model, groups, _digest(model), is_teacher
        self._starting: asyncio.Task[list[Any]] | None = None

    async def urls(self) -> list[str]:
        """The first call starts the servers, as a constructor's error would only kill the actor."""
        from verl_agentic.adapter.pool_servers import start_replicas

        self._starting = self._starting or asyncio.create_task(start_replicas(*self._arguments))
        return [f"http://{replica.server_address}/v1" for replica in await asyncio.shield(self._starting)]


def find_pool(model: ModelConfig) -> Any:
    """The model's `Pool`, or None if this run has started none."""
    try:
        return ray.get_actor(f"side_pool_{_digest(model)}")
    except ValueError:
        return None


@contextmanager
def serving(recipe: Recipe) -> Iterator[Callable[[], None]]:
    """Starts the recipe's pools, which load while the trainer does. The function that it yields waits for them."""
    teachers = {_digest(model) for plugin in recipe.all_plugins() for model in plugin.teachers() if model.replicas}
    starting: dict[Any, ModelConfig] = {}
    with ExitStack() as stack:
        for model, groups in _reserve(recipe, stack).items():
            placement = PlacementGroupSchedulingStrategy(groups[0][0])  # A node without a GPU may lack vLLM.
            actor = ray.remote(num_cpus=0, max_concurrency=10**6, scheduling_strategy=placement)(Pool)
            pool = actor.options(name=f"side_pool_{_digest(model)}").remote(model, groups, _digest(model) in teachers)
            stack.callback(ray.kill, pool)
            starting[pool.urls.remote()] = model
        yield lambda: _wait(starting, recipe)


def _reserve(recipe: Recipe, stack: ExitStack) -> dict[ModelConfig, list[list[Any]]]:
    """For each replica of each model, a placement group on each of its nodes.

    The trained models' GPUs are held meanwhile, or the replicas might leave them no node that has enough.
    """
    reserved = {model: [list[Any]() for _ in range(model.replicas or 0)] for model in pooled_models(recipe)}
    if not reserved:
        return {}
    wanted: list[tuple[int, list[Any] | None]] = [
        (ranks, None) for nodes, ranks in pools(recipe.config) for _ in range(nodes)
    ]
    for model, replicas in reserved.items():
        nodes, gpus = replica_layout(model)
        wanted += [(gpus, groups) for groups in replicas for _ in range(nodes)]
    with ExitStack() as held:
        for gpus, groups in sorted(wanted, key=lambda each: -each[0]):
            bundle = {"GPU": 1, "CPU": CPUS_PER_RANK if groups is None else 1}
            group = ray.util.placement_group([bundle] * gpus, strategy="STRICT_PACK")
            (held if groups is None else stack).callback(ray.util.remove_placement_group, group)
            if not group.wait(RESERVING_SECONDS):
                raise InputError(
                    f"the trainer and the side models take {sum(each for each, _ in wanted)} GPUs, and no node of the "
                    f"Ray cluster has {gpus} more free. Another job may hold them: see `ray status`"
                )
            if groups is not None:
                groups.append(group)
    return reserved


def _wait(starting: dict[Any, ModelConfig], recipe: Recipe) -> None:
    calls = list(starting)
    while calls:
        (call,), calls = ray.wait(calls)
        try:
            ray.get(call)
        except RayError as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise TrainingError(
                f"vLLM could not serve the {starting[call]}: {cause}\nIts output is in {recipe.folder.log}."
            ) from error


def _digest(model: ModelConfig) -> str:
    """It is part of every name that Ray and verl know the pool by, so none clashes with the policy's servers."""
    text = json.dumps([ray.get_runtime_context().get_job_id(), pool_settings(model)])
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
