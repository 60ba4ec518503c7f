"""verl's trainer with generators on GPUs of their own, which sample on during an update."""

from dataclasses import replace

import ray
from verl.checkpoint_engine import CheckpointEngineManager
from verl.single_controller.base.decorator import Dispatch, register
from verl.trainer.ppo.utils import Role
from verl.utils.config import omega_conf_to_dataclass
from verl.utils.debug import marked_timer
from verl.workers.engine_workers import ActorRolloutRefWorker
from verl.workers.rollout.llm_server import LLMServerManager

from verl_agentic.adapter.engine.verl_engine import WorkerMethods
from verl_agentic.adapter.engine.workers import ModelWorker
from verl_agentic.adapter.verl_model import VerlModel


class ReferenceWorker(ActorRolloutRefWorker):
    """The reference, which verl puts in a worker of its own if the policy's has no generator."""

    ref_worker_cls = ModelWorker

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def data_parallel_size(self) -> int:
        return self.ref.data_parallel_size()


class SeparateGenerators(VerlModel):
    """Not verl's `PPOTrainerSeparateAsync`, which mostly serves to sample anew for each update of a step."""

    _enable_hybrid_replicas = False

    def worker_methods(self) -> WorkerMethods:
        methods = super().worker_methods()
        if Role.RefPolicy not in self.role_worker_mapping:
            return methods
        reference = self.ref_policy_wg
        ranks = reference.data_parallel_size()[0]
        return replace(methods, reference_forward=reference.compute_ref_log_prob, reference_ranks=ranks)

    def on_init_end(self) -> None:
        self.llm_server_manager = LLMServerManager.create(config=self.config)
        transfer = omega_conf_to_dataclass(self.config.actor_rollout_ref.rollout.checkpoint_engine)
        replicas = self.llm_server_manager.get_replicas()
        self.checkpoint_manager = CheckpointEngineManager(transfer, self.actor_rollout_wg, replicas)
        self.checkpoint_manager.update_weights(self.global_steps)

    def on_sample_end(self) -> None:
        """The generators go on."""

    def on_step_end(self) -> None:
        if self.prev_step_profile:
            self.llm_server_manager.stop_profile()
        with marked_timer("update_weights", self.timing_raw):  # This cuts the samples under way, which then go on.
            self.checkpoint_manager.update_weights(self.global_steps)

    def _init_resource_pool_mgr(self) -> None:
        super()._init_resource_pool_mgr()
        if Role.RefPolicy in self.role_worker_mapping:
            self.role_worker_mapping[Role.RefPolicy] = ray.remote(ReferenceWorker)
