"""The models of `agentic.models` on verl: with workers of their own, on the policy's, or as its snapshots."""

import random
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from omegaconf import DictConfig
from verl.checkpoint_engine import CheckpointEngineManager
from verl.trainer.ppo.v1.trainer_colocate_async import PPOTrainerColocateAsync
from verl.trainer.ppo.v1.trainer_sync import PPOTrainerSync
from verl.workers.rollout.llm_server import LLMServerManager

from verl_agentic.adapter.verl_model import VerlModel
from verl_agentic.plugin.base import derive_seed
from verl_agentic.recipe.named_model import FOLDER, Snapshots
from verl_agentic.recipe.recipe import Recipe
from verl_agentic.rollout.generator import POLICY, Generator
from verl_agentic.runs.marker import step_of


class FurtherModel(VerlModel):
    """A trained model with a pool of its own, and a folder in each of the run's checkpoints."""

    def __init__(self, name: str, recipe: Recipe, config: DictConfig, generator: Generator | None) -> None:
        super().__init__(config, generator)
        self._name, self._recipe, self.curr_step_profile = name, recipe, False
        self._start = recipe.phase.start if recipe.phase else 0

    def begin_step(self, step: int, saves: bool) -> None:
        self.global_steps, self._saves, self.timing_raw = step, saves, dict[str, float]()

    def _sync_generator(self) -> None:
        trainer, step = self.config.trainer, self._start + self.global_steps
        for part, workers in self._parts().items() if self._saves else ():
            place = f"global_step_{step}/{FOLDER}/{self._name}/{part}"
            remote = trainer.default_hdfs_dir and f"{trainer.default_hdfs_dir}/{place}"
            workers.save_checkpoint(f"{trainer.default_local_dir}/{place}", remote, step)
        self.on_step_end()

    def _load_checkpoint(self) -> None:
        self.global_steps = self._resumed_step()
        for part, workers in self._parts().items() if self.global_steps else ():
            workers.load_checkpoint(local_path=f"{self.config.trainer.resume_from_path}/{FOLDER}/{self._name}/{part}")

    def _resumed_step(self) -> int:
        return max(0, (step_of(Path(self.config.trainer.resume_from_path or "")) or 0) - self._start)

    def _parts(self) -> dict[str, Any]:
        return {"actor": self.actor_rollout_wg} | ({"critic": self.critic_wg} if self.use_critic else {})

    def _init_dataloader(self) -> None:
        """The policy's trainer picks the tasks."""

    def _init_resource_pool_mgr(self) -> None:
        """Ray wants another name for each pool."""
        super()._init_resource_pool_mgr()
        pools, name = self.resource_pool_manager, f"model_{self._name}_"
        pools.resource_pool_spec = {name: pools.resource_pool_spec["global_pool"]}
        pools.mapping = dict.fromkeys(pools.mapping, name)


class AdapterModel(FurtherModel):
    """A LoRA adapter in the policy's workers. Only its generator is its own."""

    def join(self, policy: VerlModel) -> None:
        """The part of verl's `init` that starts no worker."""
        self.actor_rollout_wg, self.ref_in_actor = (workers := policy.actor_rollout_wg), True
        workers.add_adapter(self._name, self.config.actor_rollout_ref)
        workers.use_adapter(self._name)
        servers = self.llm_server_manager = LLMServerManager.create(config=self.config, worker_group=workers)
        self.checkpoint_manager = CheckpointEngineManager(
            policy.checkpoint_manager.config, workers, servers.get_replicas()
        )
        self.checkpoint_manager.sleep_replicas()
        self._load_checkpoint()
        self.on_init_end()
        workers.use_adapter(POLICY)


class SnapshotModel(FurtherModel):
    """A model that is never updated. For each step it loads one of the policy's snapshots."""

    def take(self, workers: Any, step: int) -> None:
        """Saves a snapshot if one is due, and removes those that neither this step nor a resume can draw."""
        if step % self._settings.every:
            return
        shutil.rmtree(folder := self._folder / str(step), ignore_errors=True)
        workers.save_checkpoint(str(folder), None, step)
        for moments in folder.glob("optim*"):
            shutil.rmtree(moments) if moments.is_dir() else moments.unlink()
        oldest = self._settings.pool(min([step, *self._recipe.folder.checkpoint_steps()]))[0]
        for old in (each for each in self._folder.iterdir() if each.name.isdecimal() and int(each.name) < oldest):
            shutil.rmtree(old)

    def draw(self, step: int) -> None:
        """Gives the generator the snapshot for the step after this one, with its step as the weights' version."""
        self.on_sample_end()
        self._load(step)
        self.on_step_end()

    def _load_checkpoint(self) -> None:
        if not (step := self._resumed_step()):
            self.take(self.actor_rollout_wg, 0)
        self._load(step)

    def _load(self, step: int) -> None:
        rng = random.Random(derive_seed(self._recipe.seed, self._name, step))
        self.global_steps = rng.choice(self._settings.pool(step))
        self.actor_rollout_wg.load_checkpoint(local_path=str(self._folder / str(self.global_steps)))

    @property
    def _settings(self) -> Snapshots:
        return self._recipe.models[self._name].snapshots or Snapshots()

    @property
    def _folder(self) -> Path:
        return self._recipe.folder.checkpoints / "snapshots" / self._name


def further_model(name: str, recipe: Recipe, config: DictConfig, generator: Generator | None) -> FurtherModel:
    model = recipe.models[name]
    kind = AdapterModel if model.shares_base else SnapshotModel if model.snapshots else FurtherModel
    mode = PPOTrainerSync if config.trainer.v1.trainer_mode == "sync" else PPOTrainerColocateAsync
    return type(kind.__name__, (kind, mode), {})(name, recipe, config, generator)


def taking_turns(workers: Any, adapters: set[str]) -> Callable[[str], Any]:
    """For `Engines.using`: the policy and these adapters have the policy's workers one at a time."""
    lock = threading.Lock()

    @contextmanager
    def using(name: str) -> Iterator[None]:
        if not adapters or name not in (POLICY, *adapters):
            yield
            return
        with lock:
            workers.use_adapter(name)
            yield

    return using
