"""One training run, in a process that is connected to Ray."""

import importlib
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import ray
from omegaconf import DictConfig, OmegaConf

from verl_agentic.adapter.cluster import address_to_join, node_affinity, nodes_with
from verl_agentic.adapter.cpu import server
from verl_agentic.adapter.launch.supervisor import Report
from verl_agentic.adapter.node_checks import check_cluster
from verl_agentic.adapter.rollout_workers import RolloutWorkers
from verl_agentic.adapter.server_generator import prepare_servers
from verl_agentic.errors import InputError
from verl_agentic.recipe.recipe import Recipe
from verl_agentic.recipe.trainer_mode import generator_pool
from verl_agentic.recipe.translate import config_for_verl, model_configs, share_gpu_memory
from verl_agentic.rollout.runner import without_long_prompts
from verl_agentic.runs.journal import Journal

Start = Callable[[Any], None]
"""Gives a new trainer its workers, in place of its own `init`, which would start new ones."""


def train(recipe: Recipe, report: Report, start: Start | None = None) -> None:
    if (nodes := recipe.config.trainer.nnodes) > 1 and not address_to_join(recipe.backend, recipe.config):
        report("notice", f"All {nodes} Ray nodes are on this machine. To join a cluster, set RAY_ADDRESS.")
    check_cluster(recipe)
    workers = RolloutWorkers(recipe)
    try:
        build_trainer(recipe, workers, report, start).train()
    finally:
        workers.close()


def build_trainer(recipe: Recipe, workers: RolloutWorkers, report: Report, start: Start | None = None) -> Any:
    """A trainer that is ready to `train`."""
    checkpoint = recipe.checkpoint_to_resume()
    config = config_for_verl(recipe, checkpoint)
    journal = Journal(recipe.folder, checkpoint, recipe.config.trainer.max_actor_ckpt_to_keep, report, recipe.phase)
    # Two things load at a time, as a laptop may have two cores: first the rollout workers and this process's verl.
    lengths = workers.measure_prompts([*recipe.train_tasks, *recipe.val_tasks])
    report("status", "Loading verl")
    from verl.trainer.ppo.utils import need_critic, need_reference_policy
    from verl.utils.config import validate_config

    from verl_agentic.adapter.further_models import further_model
    from verl_agentic.adapter.trainer import TRAINERS

    if recipe.backend != "cpu":
        prepare_servers()
    others = model_configs(recipe.model_copy(update={"config": config}), snapshots=True)
    share_gpu_memory(recipe, config, others)
    try:
        for own in (config, *others.values()):
            validate_config(own, use_reference_policy=need_reference_policy(own), use_critic=need_critic(own))
    except (AssertionError, ValueError) as error:
        raise InputError(f"verl refuses this recipe: {error}") from None
    recipe = _without_long_prompts(recipe, list(chain.from_iterable(ray.get(lengths))), report)
    report("status", "Loading the model")
    # Then the generator and verl's workers.
    servers, mode = partial(_start_cpu_servers, recipe), config.trainer.v1.trainer_mode
    further = {name: further_model(name, recipe, own, servers(own)) for name, own in others.items()}
    trainer = TRAINERS[mode](recipe.model_copy(update={"config": config}), workers, journal, servers(config), further)
    (start or type(trainer).init)(trainer)
    return trainer


def _start_cpu_servers(recipe: Recipe, config: DictConfig) -> server.CpuServers | None:
    """Those of the model that has this config. On GPUs, verl starts its own."""
    if recipe.backend != "cpu":
        return None
    worker: Any = OmegaConf.to_container(config.actor_rollout_ref)
    (count, ranks), nodes, deterministic = generator_pool(config), nodes_with("GPU"), recipe.deterministic
    servers = []
    for rank in range(count * ranks):
        placement = node_affinity(nodes[rank // ranks % len(nodes)]["NodeID"])
        servers.append(server.start_server(rank, worker["model"], worker["rollout"], deterministic, **placement))
    for handle in servers:
        handle.wake_up.remote()  # Its first call makes it load the model.
    importlib.import_module("verl_agentic.adapter.cpu.rollout")  # This registers the rollout "cpu" with verl.
    return server.CpuServers(servers)


def _without_long_prompts(recipe: Recipe, lengths: list[int], report: Report) -> Recipe:
    limit, count = recipe.config.data.max_prompt_length, len(recipe.train_tasks)
    warn = partial(report, "notice") if recipe.config.data.filter_overlong_prompts else None
    train = without_long_prompts(recipe.train_tasks, lengths[:count], limit, "training prompts", warn)
    val = without_long_prompts(recipe.val_tasks, lengths[count:], limit, "held-out prompts", warn)
    return recipe.model_copy(update={"train_tasks": train, "val_tasks": val})
