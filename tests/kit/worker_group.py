"""Runs a function on several gloo ranks, and stands in there for the Ray worker group that a driver calls."""

import multiprocessing
import os
import pickle
import socket
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tests.kit.engines import train_on
from tests.kit.episodes import random_groups


def on_ranks(count, function, *arguments):
    """What each rank returned. All are forked from one process, which has imported the function's module."""
    from torch.multiprocessing import start_processes

    multiprocessing.set_forkserver_preload([function.__module__])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        # As bytes, since multiprocessing would pass each tensor as a file descriptor.
        work = (count, port, Path(folder), pickle.dumps(partial(function, *arguments)))
        ranks = start_processes(_run_rank, work, count, join=False, daemon=True, start_method="forkserver")
        deadline = time.monotonic() + 300
        try:
            while not ranks.join(timeout=1):
                assert time.monotonic() < deadline, "the ranks wait for each other"
        finally:
            for process in ranks.processes:
                process.kill()
        return [pickle.loads((Path(folder) / str(rank)).read_bytes()) for rank in range(count)]


def _run_rank(rank, count, port, folder, work):
    from verl_agentic.adapter.cpu.platform import join_process_group

    os.environ.update(RANK=str(rank), WORLD_SIZE=str(count), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    join_process_group()
    (folder / str(rank)).write_bytes(pickle.dumps(pickle.loads(work)()))


def dispatched(worker, method):
    """The method as a driver sees it: verl cuts the batch by the model's data-parallel size, and joins the outputs."""
    import torch.distributed as dist
    from verl.protocol import BatchData

    def call(batch):
        engine = worker.engine
        share = BatchData(batch).chunk(engine.get_data_parallel_size())[engine.get_data_parallel_rank()]
        output, outputs = getattr(worker, method)(share.get()), [None] * dist.get_world_size()
        dist.all_gather_object(outputs, output if engine.is_mp_src_rank_with_outputs() else None)
        return BatchData([each for each in outputs if each is not None]).concat()

    return call


def step_on(groups, recipe, policy, reference=None, critic=None):
    """The metrics of a real step. Every rank runs the driver's part too, on the same groups."""
    from verl.utils.config import omega_conf_to_dataclass
    from verl.workers.utils.losses import value_loss

    from verl_agentic.adapter.engine.verl_engine import WorkerMethods

    forward, update = (partial(dispatched, method=name) for name in ("infer_batch", "train_mini_batch"))
    methods = WorkerMethods(policy.data_parallel_size(), policy.set_loss_fn, forward(policy), update(policy))
    if reference:
        methods = replace(methods, reference_forward=forward(reference), reference_ranks=reference.data_parallel_size())
    if critic:
        critic.set_loss_fn(partial(value_loss, config=omega_conf_to_dataclass(recipe.config.critic)))
        methods = replace(methods, critic_forward=forward(critic), critic_update=update(critic))
        methods = replace(methods, critic_ranks=critic.data_parallel_size(), end_critic_updates=critic.end_updates)
    return train_on(groups, recipe, methods)


def record_gradients(worker, read):
    """In place of an optimiser step, the worker appends `read()` to the list that this returns."""
    gradients = []
    worker.engine.optimizer_step = lambda: gradients.append(read()) or 0.0
    return gradients


def fsdp_gradient(worker):
    """By name, gathered from all ranks."""
    grads = {name: weight.grad for name, weight in worker.engine.module.named_parameters()}
    return {name: grad.full_tensor() if hasattr(grad, "full_tensor") else grad.clone() for name, grad in grads.items()}


def relative_error(given, wanted):
    """Of two gradients by name, over the names of the first."""
    import torch

    given, wanted = (torch.cat([each[name].flatten() for name in given]) for each in (given, wanted))
    return float((given - wanted).norm() / wanted.norm())


def taught_groups(**shape):
    """Random groups with two teachers' candidates for each sampled token, as `mad_opd` reads them."""
    groups, random = random_groups(**shape), np.random.default_rng(0)
    for episode in (episode for group in groups for episode in group.episodes):
        size = (episode.action_tokens, 2, 6)
        ids, logits = random.integers(256, size=size), random.normal(size=size)
        episode.tables = {"candidate_ids": ids, "teacher_logits": logits, "confidences": np.full(size[:2], np.nan)}
    return groups
