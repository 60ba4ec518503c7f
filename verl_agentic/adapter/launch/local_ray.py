"""Starts the cpu backend's own Ray quickly: it comes up while verl is imported, and its workers are then forked.

Importing torch and verl is most of a start. Left alone, Ray would have the driver and each worker do that in turn.
"""

import importlib
import multiprocessing
import os
import sys
import threading
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from omegaconf import DictConfig, OmegaConf

from verl_agentic.adapter.cluster import address_to_join, connect, set_environment
from verl_agentic.adapter.launch.fork_server import close_all, preloading, start_fork_server
from verl_agentic.plugin.registry import Registry
from verl_agentic.recipe.nested import leaves

SHARED_MODULES = (
    "verl_agentic.adapter.launch.one_run",
    "verl_agentic.adapter.trainer",
    "verl_agentic.adapter.cpu.engine",
    "verl_agentic.cpu_inference",
)


def can_fork_workers(backend: str, config: DictConfig) -> bool:
    """CUDA and macOS's libraries do not survive a fork, and a recipe's own options may change what a worker imports."""
    options: Any = OmegaConf.to_container(config.ray_kwargs.ray_init)
    given = {key for key, value in leaves(options) if value is not None}
    is_local = backend == "cpu" and not address_to_join(backend, config)
    return is_local and sys.platform == "linux" and given <= {"num_cpus"}


def connect_with_forks(config: DictConfig, scratch: str, private: Sequence[int]) -> None:
    """Does what `connect` does. What it starts closes the `private` descriptors, and ends with standard input."""
    set_environment("cpu", config, config.agentic.pack_trees)
    answers, answer = multiprocessing.Pipe(duplex=False)
    if os.fork() == 0:
        close_all(private)
        _keep_ray(config, scratch, answer)
    answer.close()
    threads = threading.active_count()
    with preloading():
        Registry()  # First, as pydantic searches all imported modules for each plugin's source.
        for name in SHARED_MODULES:
            importlib.import_module(name)
    # An installed plugin may start a thread when it is imported, which a fork would lack.
    python = start_fork_server(f"{scratch}/fork", private) if threading.active_count() <= threads else None
    address, failure = answers.recv()
    if failure:
        raise RuntimeError(f"Ray did not start: {failure}")
    joining = config.copy()
    joining.ray_kwargs.ray_init = {"address": address, "runtime_env": {"py_executable": python}}
    connect("cpu", joining, config.agentic.pack_trees)


def _keep_ray(config: DictConfig, scratch: str, answer: Connection) -> NoReturn:
    """Ray's threads would not survive a fork, so this process starts it. Ray ends when this process does."""
    try:
        connect("cpu", config, config.agentic.pack_trees, scratch)
        import ray

        answer.send((ray.get_runtime_context().gcs_address, None))
        os.read(sys.stdin.fileno(), 1)
    except Exception as error:
        traceback.print_exc()
        answer.send((None, f"{type(error).__name__}: {error}"))
    finally:
        os._exit(1)
