"""The nodes of the Ray cluster: where actors go, and whether every node has what a run needs."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from verl_agentic.adapter.cluster import CPUS_PER_RANK
from verl_agentic.errors import InputError

T = TypeVar("T")
Node = Mapping[str, Any]


def nodes_with(resource: str) -> list[Node]:
    """Sorted by address, which is how verl gives out ranks. A head node that is kept free of work has no "CPU"."""
    found = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get(resource)]
    return sorted(found, key=lambda node: (node["NodeManagerAddress"], node["NodeID"]))


def near(node_id: str) -> dict[str, Any]:
    """The options that place an actor on that node, or on another if it has died."""
    # Ray places an actor at random if it asks for no resource, so it asks for a byte.
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=True), "memory": 1}


def on_every_node(function: Callable[..., T], *arguments: Any, resource: str = "CPU") -> dict[str, T]:
    """What the function returns on each node that has the resource, by the node's name."""
    task = ray.remote(num_cpus=0, max_calls=1)(function)
    calls = {
        f"{node['NodeManagerAddress']} ({node['NodeID'][:8]})": task.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote(*arguments)
        for node in nodes_with(resource)
    }
    return dict(zip(calls, ray.get(list(calls.values())), strict=True))


def check_room(nodes: Sequence[Node], wanted: int, ranks_each: int) -> None:
    """verl would wait for ever for ranks that fit on no node."""
    sizes = [(node["Resources"].get("GPU", 0), node["Resources"].get("CPU", 0)) for node in nodes]
    room = int(sum(min(gpus, cpus // CPUS_PER_RANK) // ranks_each for gpus, cpus in sizes))
    if room < wanted:
        raise InputError(
            f"trainer.nnodes is {wanted}, but the Ray cluster has room for {room}: trainer.n_gpus_per_node takes "
            f"{ranks_each} GPU and {CPUS_PER_RANK * ranks_each} CPU of a node's Ray resources. "
            "On the cpu backend both are only numbers: give them to `ray start` as --num-gpus and --num-cpus."
        )


def check_files(paths: Mapping[str, str], resource: str = "CPU") -> None:
    """Refuses a run if a node lacks one of these paths, given by their recipe keys, or has other code there."""
    own = _fingerprints(paths)
    for node, theirs in on_every_node(_fingerprints, paths, resource=resource).items():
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
