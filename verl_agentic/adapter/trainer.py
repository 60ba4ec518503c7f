"""Runs our training step on verl's trainer, which supplies the workers, weight sync, checkpoints and loggers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from verl.trainer.ppo.v1.trainer_colocate_async import PPOTrainerColocateAsync
from verl.trainer.ppo.v1.trainer_sync import PPOTrainerSync
from verl.utils.debug import marked_timer
from verl.utils.tracking import Tracking, ValidationGenerationsLogger

from verl_agentic.adapter.engine.verl_engine import VerlEngine
from verl_agentic.adapter.further_models import AdapterModel, FurtherModel, SnapshotModel, taking_turns
from verl_agentic.adapter.rollout_workers import RolloutWorkers
from verl_agentic.adapter.separate_generators import SeparateGenerators
from verl_agentic.adapter.verl_model import VerlModel
from verl_agentic.episode import Group
from verl_agentic.recipe.named_model import joined, model_of_role, trained
from verl_agentic.recipe.recipe import Recipe
from verl_agentic.recipe.searcher import write_found
from verl_agentic.rollout.generator import POLICY, Generator
from verl_agentic.rollout.overrides import OVERRIDES
from verl_agentic.runs.journal import Journal
from verl_agentic.runs.marker import Marker
from verl_agentic.training.engine import Engine, Metrics
from verl_agentic.training.engines import Engines
from verl_agentic.training.plugin_state import for_workers
from verl_agentic.training.rollout_queue import RolloutQueue
from verl_agentic.training.run import Run
from verl_agentic.training.selector import pick_tasks
from verl_agentic.training.step import prepare_tasks, train_step, validate
from verl_agentic.training.task_order import TaskOrder
from verl_agentic.training.trained_model import Origin, TrainedModels


class _Trainer(VerlModel):
    """The policy's trainer, with our loop: `train` takes the place of verl's `fit`."""

    def __init__(
        self,
        recipe: Recipe,
        workers: RolloutWorkers,
        journal: Journal,
        generator: Generator | None,
        further: Mapping[str, FurtherModel] = {},
    ) -> None:
        self._recipe, self._workers, self._journal, self._further = recipe, workers, journal, further
        self._trained_models = TrainedModels(recipe.all_plugins())
        super().__init__(recipe.config, generator)
        self._snapshots = [model for model in further.values() if isinstance(model, SnapshotModel)]

    def train(self) -> None:
        trainer, journal, run = self.config.trainer, self._journal, self._build_run()
        names = {"project_name": trainer.project_name, "experiment_name": trainer.experiment_name}
        # Some loggers upload the config, so they get it without secrets.
        logger = Tracking(**names, default_backend=trainer.logger, config=self._recipe.concealed)
        self.validation_generations_logger = ValidationGenerationsLogger(**names)
        journal.begin(self.global_steps, self.total_training_steps)
        # verl's `_stop_profiling` moves these on. A resumed run has no profile open, whatever its last step did.
        self.prev_step_profile = False
        self.curr_step_profile = self.global_steps + 1 in (self.config.global_profiler.steps or ())
        try:
            if trainer.val_before_train:
                metrics = self._held_out_metrics(run)
                journal.record(self.global_steps, metrics)
                logger.log(data=metrics, step=self.global_steps)
            while self.global_steps < self.total_training_steps and not trainer.val_only:
                self.global_steps += 1
                logger.log(data=self._train_step(run), step=journal.start + self.global_steps)
        finally:
            journal.flush()
        logger.finish()

    def _train_step(self, run: Run) -> Metrics:
        """A step with what is due after it: validation, its records, and marking its checkpoint complete."""
        step, journal = self.global_steps, self._journal
        self.timing_raw: dict[str, float] = {}
        for model in self._further.values():
            model.begin_step(step, saves=self._is_due(self.config.trainer.save_freq))
        with marked_timer("step", self.timing_raw):
            self._start_profiling()
            groups, metrics = train_step(run, step)
        if self._is_due(self.config.trainer.test_freq):
            with marked_timer("testing", self.timing_raw):
                metrics |= self._held_out_metrics(run)
        metrics |= {f"time/{name}": seconds for name, seconds in self.timing_raw.items()}
        metrics["epoch"] = (step - 1) // self.steps_per_epoch
        journal.save_trees(groups[: self._recipe.max_saved_trees], step)
        if run.recipe.searcher:
            write_found(self._recipe, run.states[OVERRIDES])
        journal.record(step, metrics)
        if self._is_due(self.config.trainer.save_freq):
            self._trained_models.save(journal.folder.checkpoint(journal.start + step))
            kl_coefficient = self.kl_ctrl_in_reward.value if run.recipe.training.kl_in_reward else None
            journal.commit(Marker(step, run.states, kl_coefficient, run.queue.tasks if run.queue else []))
        return metrics

    def _held_out_metrics(self, run: Run) -> Metrics:
        groups, metrics = validate(run, self._recipe.val_tasks, self.global_steps)
        self._journal.save_held_out(groups, self.global_steps)
        self._log_samples(groups)
        return {f"eval/{name}": value for name, value in metrics.items()}

    def _log_samples(self, groups: Sequence[Group]) -> None:
        pairs = [(group.task, episode) for group in groups for episode in group.counted]
        self._maybe_log_val_generations(
            inputs=[task.prompt[-1]["content"] if task.prompt else task.id for task, _ in pairs],
            outputs=["\n".join(turn.text for turn in episode.turns) for _, episode in pairs],
            scores=[episode.total_reward for _, episode in pairs],
        )

    def _is_due(self, frequency: int) -> bool:
        step = self.global_steps
        return frequency > 0 and (step % frequency == 0 or step == self.total_training_steps)

    # What the step is given.

    def _build_run(self) -> Run:
        config, recipe, resumed = self.config, self._recipe, self._journal.resumed
        recipe.training = replace(recipe.training, total_steps=self.total_training_steps)
        controller = getattr(self, "kl_ctrl_in_reward", None)
        if controller and resumed.kl_coefficient is not None:
            controller.value = resumed.kl_coefficient
        engine = VerlEngine(recipe, self.worker_methods(), controller)
        model = config.actor_rollout_ref.model
        self._trained_models.start(
            Origin(model.path, engine.temperature, model.trust_remote_code), self._journal.checkpoint
        )
        models = {POLICY: self, **self._further}
        generator = joined(recipe.models, {name: each.generator(recipe.deterministic) for name, each in models.items()})
        tasks, notify = self.train_dataloader, self._journal.notify
        run = Run(recipe, tasks, self._engine(engine), generator, self._workers, states=resumed.states, notify=notify)
        # A phase starts with no state, so it would write over the tasks of an earlier one.
        run.task_folder = self._journal.folder.made_tasks / (recipe.phase.name if recipe.phase else "")
        return run

    def _engine(self, policy: VerlEngine) -> Engine | Engines:
        if not (models := trained(self._recipe.models)):
            return policy
        others = {name: VerlEngine(self._recipe, self._further[name].worker_methods()) for name in models}
        using = taking_turns(self.actor_rollout_wg, {name for name, model in models.items() if model.shares_base})
        return Engines({POLICY: policy, **others}, model_of_role(self._recipe.models), using)

    def _pause_generator(self) -> None:
        self._journal.flush()  # A plugin may have kept episodes of the last step, and now have them trained again.
        # With no loss the weights stay as they are, so the generator runs on unless they are to be saved.
        idle = not (self._recipe.loss or self.curr_step_profile or self._is_due(self.config.trainer.save_freq))
        self._paused = not idle or isinstance(self, _AsyncTrainer)
        if self._paused:
            self.on_sample_end()

    def _sync_generator(self) -> None:
        self._stop_profiling()
        # Saving brings offloaded weights back to the device, so it must come before the generator takes its memory.
        if self._is_due(self.config.trainer.save_freq):
            with marked_timer("save_checkpoint", self.timing_raw):
                self._save_checkpoint()
        for model in self._snapshots:
            model.take(self.actor_rollout_wg, self.global_steps)
            model.draw(self.global_steps)
        if self._paused:
            self.on_step_end()

    # A phase counts its steps from 1, and names its checkpoints by the run's.

    def _save_checkpoint(self) -> None:
        self.global_steps += self._journal.start
        super()._save_checkpoint()
        self.global_steps -= self._journal.start

    def _load_checkpoint(self) -> None:
        super()._load_checkpoint()
        self.global_steps = max(0, self.global_steps - self._journal.start)

    # Our part in verl's `init`.

    def init(self) -> None:
        if not self._further:
            return super().init()
        self._init_dataloader()
        # The widest takes its GPUs first, as the others might leave it no node that has enough.
        for model in sorted([self, *self._further.values()], key=lambda each: -each.config.trainer.n_gpus_per_node):
            optimizers = model.config.actor_rollout_ref.actor.optim, model.config.critic.optim
            optimizers[0].total_training_steps = optimizers[1].total_training_steps = self.total_training_steps
            model.join(self) if isinstance(model, AdapterModel) else VerlModel.init(model)

    def _init_dataloader(self) -> None:
        config, environments = self.config, self._recipe.environments
        tasks = {name: [task for task in self._recipe.train_tasks if task.environment == name] for name in environments}
        weights = {name: environment.weight for name, environment in environments.items()}
        self.train_dataloader = TaskOrder(tasks, weights, self._recipe.seed, config.data.shuffle)
        self.steps_per_epoch = max(1, len(self.train_dataloader) // config.data.train_batch_size)
        total = config.trainer.total_training_steps or self.steps_per_epoch * config.trainer.total_epochs
        self.total_training_steps = total
        config.actor_rollout_ref.actor.optim.total_training_steps = config.critic.optim.total_training_steps = total


class SyncTrainer(_Trainer, PPOTrainerSync):
    """The synchronous trainer: a step trains the trees that it grew."""


class _AsyncTrainer(_Trainer):
    """An asynchronous trainer: a step trains the first trees to finish, and the rest go on with the new weights."""

    def _build_run(self) -> Run:
        run, settings = super()._build_run(), self.config.trainer.v1
        start = partial(self._workers.start, run.generator)
        run.queue = RolloutQueue(
            start=lambda tasks, context, first: start(tasks, for_workers(context), first),
            collect=self._workers.collect,
            pick=partial(pick_tasks, run.recipe.selectors, run.tasks),
            max_age=settings.sampler.max_off_policy_threshold,
            drops=settings.sampler.max_off_policy_strategy == "drop",
        )
        self._warm = False
        return run

    def _train_step(self, run: Run) -> Metrics:
        if run.queue and not self._warm:
            self._warm, batch = True, run.recipe.training.tasks_per_step
            # The checkpoint may be another recipe's.
            untrained = self._journal.resumed.untrained_tasks
            restored = [task for task in untrained if task.environment in run.recipe.environments]
            modes = self.config.trainer.v1
            size = int(modes[modes.trainer_mode].num_warmup_batches * batch)
            prepare_tasks(run, self.global_steps)
            run.queue.warm_up(restored, size, batch, run.context(self.global_steps))
        return super()._train_step(run)


class ColocatedAsyncTrainer(_AsyncTrainer, PPOTrainerColocateAsync):
    """Its generators share the trainer's GPUs, so they pause for each update."""


class SeparateAsyncTrainer(_AsyncTrainer, SeparateGenerators):
    """Its generators pause only to take new weights."""


TRAINERS: dict[str, type[_Trainer]] = {
    "sync": SyncTrainer,
    "colocate_async": ColocatedAsyncTrainer,
    "separate_async": SeparateAsyncTrainer,
}
