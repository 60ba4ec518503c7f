"""One trained model on verl's trainer, which supplies its workers, inference servers, weight sync and checkpoints."""

from dataclasses import replace

import ray
from omegaconf import DictConfig
from verl.trainer.ppo.utils import Role
from verl.trainer.ppo.v1.trainer_base import PPOTrainer

from verl_agentic.adapter.engine.verl_engine import WorkerMethods
from verl_agentic.adapter.engine.workers import ModelWorker, PolicyWorker
from verl_agentic.adapter.server_generator import ServerGenerator
from verl_agentic.rollout.generator import Generator
from verl_agentic.training.searcher import Noise


class VerlModel(PPOTrainer):
    """verl's trainer without its loop. verl's `init` sets it up."""

    global_steps: int

    def __init__(self, config: DictConfig, generator: Generator | None) -> None:
        """Without a `generator`, it samples through verl's servers."""
        self._generator = generator
        super().__init__(config)
        # From here on verl reads this only to save and restore TransferQueue, which holds nothing of ours.
        self.trainer_mode = "sync"

    def generator(self, deterministic: bool) -> Generator:
        # verl's client for asynchronous modes would join the parts of an aborted sample, and drop their versions.
        seeded = deterministic or self.config.actor_rollout_ref.rollout.full_determinism
        return self._generator or ServerGenerator(self.llm_server_manager.get_client(), seeded)

    def worker_methods(self) -> WorkerMethods:
        policy = self.actor_rollout_wg
        ranks, reference_ranks = policy.data_parallel_sizes()[0]
        methods = WorkerMethods(
            ranks=ranks,
            set_loss=policy.set_loss_fn,
            policy_forward=policy.compute_log_prob,
            policy_update=policy.update_actor,
            reference_forward=policy.compute_log_prob if self.ref_in_actor else policy.compute_ref_log_prob,
            reference_is_base=self.ref_in_actor,
            reference_ranks=reference_ranks,
            pause_generator=self._pause_generator,
            sync_generator=self._sync_generator,
            shift_weights=self._shift_weights,
        )
        if not self.use_critic:
            return methods
        return replace(
            methods,
            critic_forward=self.critic_wg.infer_batch,
            critic_update=self.critic_wg.train_mini_batch,
            critic_ranks=self.critic_wg.data_parallel_size()[0],
            end_critic_updates=self.critic_wg.end_updates,
        )

    def _pause_generator(self) -> None:
        self.on_sample_end()

    def _sync_generator(self) -> None:
        self.on_step_end()

    def _shift_weights(self, noise: Noise, keep: bool) -> None:
        self.on_sample_end()
        self.actor_rollout_wg.shift_weights(noise, keep)
        self.on_step_end()

    # Our part in verl's `init`.

    def _init_tokenizer(self) -> None:
        """Only rollout workers turn text into tokens."""

    def _build_replay_buffer(self) -> None:
        """Trees come through Ray's object store."""

    def _init_resource_pool_mgr(self) -> None:
        super()._init_resource_pool_mgr()
        for role in self.role_worker_mapping:
            self.role_worker_mapping[role] = ray.remote(ModelWorker if role == Role.Critic else PolicyWorker)
