"""Checks on every node of a Ray cluster: before a run, and for `doctor`. Ray is imported only after `connect`."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from omegaconf import OmegaConf
from pydantic import BaseModel

from verl_agentic.adapter.cluster import CPUS_PER_RANK, connect, nodes_with, pools
from verl_agentic.adapter.doctor import Survey, survey_node
from verl_agentic.errors import InputError, TrainingError
from verl_agentic.plugin.base import instances_in
from verl_agentic.recipe.nested import all_leaves
from verl_agentic.recipe.recipe import Recipe

T = TypeVar("T")

_VERL_PATHS = (
    *(f"actor_rollout_ref.model.{name}" for name in ("path", "tokenizer_path", "lora_adapter_path")),
    "critic.model.path",
    "trainer.resume_from_path",
)
_DRIVER_ONLY = {"run_dir", "train_files", "val_files"}


def check_cluster(recipe: Recipe) -> None:
    """Refuses a cluster that cannot hold the run, before any model is loaded."""
    trainer = recipe.config.trainer
    _check_room(trainer.nnodes, trainer.n_gpus_per_node)
    _check_room_for_all(pools(recipe.config))
    _check_keys(key_variables(recipe))
    if len(nodes_with("memory")) == 1:
        return
    _check_files(_paths_that_workers_read(recipe), resource="CPU")
    if trainer.save_freq > 0:  # Each rank writes its own shard, and the driver marks the whole as complete.
        recipe.folder.checkpoints.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=recipe.folder.checkpoints, prefix=".probe-") as probe:
            _check_files({"trainer.default_local_dir": probe.name}, resource="GPU")


def key_variables(recipe: Recipe) -> list[str]:
    """The environment variables that its plugins and their side models name in `api_key_env`."""
    plugins = recipe.all_plugins()
    parts = [part for plugin in plugins for _, value in plugin for part in instances_in(value, BaseModel)]
    parts += [model.frozen for model in recipe.models.values() if model.frozen]
    return sorted({name for each in (*plugins, *parts) if (name := getattr(each, "api_key_env", None))})


def survey_cluster(address: str) -> dict[str, Survey]:
    """What `doctor` finds on each node of a running cluster."""
    options = {"address": address, "logging_level": logging.ERROR, "log_to_driver": False}
    config = {"ray_kwargs": {"ray_init": options}, "trainer": {"nnodes": 1, "n_gpus_per_node": 1}}
    try:  # Joining as the cpu backend imports no verl, which may be broken here.
        connect("cpu", OmegaConf.create(config), pack_trees=False)
    except RuntimeError as error:  # Ray refuses a driver with another Python or Ray.
        raise TrainingError(str(error)) from None
    import ray

    try:
        return _on_every_node(survey_node, resource="memory")  # Every node has that, a head without CPUs too.
    except ray.exceptions.RayError as error:
        raise TrainingError(f"a node could not be surveyed. Is verl-agentic installed on each? {error}") from None
    finally:
        ray.shutdown()


def _on_every_node(function: Callable[..., T], *arguments: Any, resource: str) -> dict[str, T]:
    """What the function returns on each node that has the resource, by the node's name."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    task = ray.remote(num_cpus=0, max_calls=1)(function)
    calls = {
        f"{node['NodeManagerAddress']} ({node['NodeID'][:8]})": task.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote(*arguments)
        for node in nodes_with(resource)
    }
    return dict(zip(calls, ray.get(list(calls.values())), strict=True))


def _check_room(wanted: int, ranks_each: int) -> None:
    """verl would wait for ever for ranks that fit on no node."""
    sizes = [(node["Resources"]["GPU"], node["Resources"].get("CPU", 0)) for node in nodes_with("GPU")]
    room = int(sum(min(gpus, cpus // CPUS_PER_RANK) // ranks_each for gpus, cpus in sizes))
    if room < wanted:
        raise InputError(
            f"trainer.nnodes is {wanted}, but the Ray cluster has room for {room}: trainer.n_gpus_per_node takes "
            f"{ranks_each} GPU and {CPUS_PER_RANK * ranks_each} CPU of a node's Ray resources. "
            "On the cpu backend both are only numbers: give them to `ray start` as --num-gpus and --num-cpus."
        )


def _check_room_for_all(wanted: list[tuple[int, int]]) -> None:
    """The trained models take their ranks in this order, the widest first."""
    resources = [node["Resources"] for node in nodes_with("GPU")]
    free = [int(min(own["GPU"], own.get("CPU", 0) // CPUS_PER_RANK)) for own in resources]
    widths, room = sorted((ranks for nodes, ranks in wanted for _ in range(nodes)), reverse=True), list(free)
    for ranks in widths:
        if max(free) < ranks:
            raise InputError(
                f"each trained model, and separate generators, have GPUs of their own. They take {widths} on a node "
                f"each, and the Ray cluster's nodes have room for {room}. Lower trainer.n_gpus_per_node, or theirs."
            )
        free[free.index(max(free))] -= ranks


def _check_keys(names: list[str]) -> None:
    """`connect` has forwarded those that are set here. Any other must be set where each node's Ray was started."""
    if not (unset := _unset(names)):
        return
    lacking = {node: own for node, own in _on_every_node(_unset, unset, resource="CPU").items() if own}
    if lacking:
        name = min(map(min, lacking.values()))
        nodes = ", ".join(node for node, own in lacking.items() if name in own)
        raise InputError(f"the environment variable {name}, which should hold a key, is not set here or on {nodes}")


def _unset(names: list[str]) -> list[str]:
    return [name for name in names if not os.environ.get(name, "").strip()]


def _paths_that_workers_read(recipe: Recipe) -> dict[str, str]:
    """The recipe's values that name a file or folder here, by their keys. Loading has made such paths absolute."""
    values = {key: own for key, own in all_leaves(recipe.source, "agentic") if _DRIVER_ONLY.isdisjoint(key.split("."))}
    values |= {key: OmegaConf.select(recipe.config, key) for key in _VERL_PATHS}
    return {key: value for key, value in values.items() if str(value).startswith("/") and os.access(value, os.F_OK)}


def _check_files(paths: Mapping[str, str], resource: str) -> None:
    """Refuses a run if a node lacks one of these paths, given by their recipe keys, or has other code there."""
    own = _fingerprints(paths)
    for node, theirs in _on_every_node(_fingerprints, paths, resource=resource).items():
        for key, path in paths.items():
            if theirs[key] != own[key]:
                raise InputError(
                    f"{key}: {path} {'is missing' if theirs[key] is None else 'differs'} on node {node}. Every node "
                    "must see the same there: use a shared file system, or install plugins as a package."
                )


def _fingerprints(paths: Mapping[str, str]) -> dict[str, str | None]:
    """None for a path that cannot be read. Only Python files are hashed, as a model or a corpus may be huge."""

    def fingerprint(path: Path) -> str | None:
        if not os.access(path, os.R_OK):
            return None
        return hashlib.sha256(path.read_bytes()).hexdigest() if path.suffix == ".py" and path.is_file() else ""

    return {key: fingerprint(Path(path)) for key, path in paths.items()}
