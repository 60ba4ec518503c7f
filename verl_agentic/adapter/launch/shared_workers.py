"""Reuses verl's workers, which are slow to start, for several runs in a row. It imports neither verl nor Ray."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from omegaconf import OmegaConf

from verl_agentic.plugin.base import Need
from verl_agentic.recipe.nested import leaves
from verl_agentic.recipe.recipe import Recipe

_PER_RUN = (
    "agentic.*",
    "algorithm.*",
    "data.*",
    "trainer.*",
    "*.optim.*",
    "*.clip_ratio*",
    "*.data_loader_seed",
    "*.entropy_coeff",
    "*.experiment_name",
    "*.kl_loss_*",
    "*.loss_agg_mode",
    "*.loss_scale_factor",
    "*.ppo_epochs",
    "*.ppo_mini_batch_size",
    "*.rollout_n",
    "*.shuffle",
    "*.temperature",
    "*.use_kl_loss",
    "actor_rollout_ref.actor.policy_loss.*",
    "actor_rollout_ref.rollout.agent.*",
    "actor_rollout_ref.rollout.n",
    "actor_rollout_ref.rollout.seed",
    "actor_rollout_ref.rollout.top_?",
    "actor_rollout_ref.rollout.val_kwargs.*",
)
"""Keys that reach the workers with each run or each call, if at all. Any other key gets workers of its own."""
_EXCEPT = ("agentic.deterministic", "agentic.pack_trees", "trainer.device", "trainer.n_gpus_per_node", "trainer.nnodes")
"""These match a pattern above, but the workers read them when they start."""
_STARTED = (
    "actor_rollout_wg",
    "checkpoint_manager",
    "critic_wg",
    "distillation_config",
    "llm_server_manager",
    "ref_in_actor",
    "ref_policy_wg",
    "resource_pool_manager",
    "reward_loop_manager",
    "teacher_model_manager",
)
"""What verl's trainer starts when it sets itself up."""


def by_shared_workers(recipes: Sequence[Recipe]) -> list[list[Recipe]]:
    """The recipes in lists that can share workers, in the order of their first members."""
    together: dict[object, list[Recipe]] = {}
    for index, recipe in enumerate(recipes):
        restartable = recipe.backend == "cpu" and recipe.config.trainer.v1.trainer_mode == "sync"
        is_plain = not (recipe.models or recipe.phases)
        together.setdefault(_workers_of(recipe) if restartable and is_plain else index, []).append(recipe)
    return list(together.values())


def _workers_of(recipe: Recipe) -> tuple[str, bool]:
    """A key that is equal for recipes whose workers would be the same."""
    config: Any = OmegaConf.to_container(recipe.config)
    fixed = [
        (key, value)
        for key, value in leaves(config)
        if key in _EXCEPT or not any(fnmatchcase(key, pattern) for pattern in _PER_RUN)
    ]
    return repr(sorted(fixed)), _loads_reference(recipe)


def _loads_reference(recipe: Recipe) -> bool:
    worker = recipe.config.actor_rollout_ref
    if worker.model.lora_rank > 0 or worker.model.lora_adapter_path:  # The policy without its adapter serves.
        return False
    penalized = worker.actor.use_kl_loss or recipe.config.algorithm.use_kl_in_reward
    return penalized or Need.REFERENCE in recipe.needs()


class SharedWorkers:
    """Keeps verl's workers between runs. The first run calls `start`, and each later one `restart`."""

    def start(self, trainer: Any) -> None:
        """Starts verl's workers, and keeps them."""
        trainer.init()
        self._started = {name: getattr(trainer, name) for name in _STARTED if hasattr(trainer, name)}
        # Ray ends a server with the handle that started it. Later runs find it by name, which keeps nothing alive.
        self._servers = trainer.generator(deterministic=False)

    def restart(self, trainer: Any) -> None:
        """Does what the trainer's `init` does, but with the workers that were kept."""
        vars(trainer).update(self._started)
        trainer._init_dataloader()
        self.reset_models(trainer)
        trainer.checkpoint_manager.sleep_replicas()
        trainer._load_checkpoint()
        trainer.on_init_end()

    def reset_models(self, trainer: Any) -> None:
        """They go back to their first weights, and get this run's optimisers."""
        trainer.actor_rollout_wg.restart(trainer.config.actor_rollout_ref.actor.optim)
        if trainer.use_critic:
            trainer.critic_wg.restart(trainer.config.critic.optim)
