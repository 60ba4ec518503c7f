"""One training step, from picking tasks to updating the weights and the plugins' state."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from verl_agentic.episode import Group, Task
from verl_agentic.errors import TrainingError
from verl_agentic.plugin.base import Context, Need, Plugin, State
from verl_agentic.rollout.scoring import lower_crashed_scores
from verl_agentic.runs.cost import cost_metrics
from verl_agentic.runs.metrics import summarize
from verl_agentic.training import passes
from verl_agentic.training.advantage import assign_advantages
from verl_agentic.training.checks import check_numbers
from verl_agentic.training.config import TrainingConfig
from verl_agentic.training.demonstration import Demonstration
from verl_agentic.training.engine import Engine, Metrics
from verl_agentic.training.engines import for_each_model
from verl_agentic.training.loss import Loss
from verl_agentic.training.mini_batch import mini_batches
from verl_agentic.training.plugin_state import for_workers, has_unstarted, started_states, updated_states
from verl_agentic.training.rollout_queue import staleness
from verl_agentic.training.run import Run
from verl_agentic.training.search import search
from verl_agentic.training.selector import keep_groups, pick_tasks, repeat_groups
from verl_agentic.training.shaper import apply_shapers
from verl_agentic.training.updates import UpdateLog, prepare_update


def train_step(run: Run, step: int) -> tuple[list[Group], Metrics]:
    """Trains one step, and returns every group that it rolled out, with its metrics."""
    recipe, options, engine = run.recipe, run.recipe.training, run.engine
    begun = prepare_tasks(run, step)
    context, needs, metrics = replace(run.context(step), metrics=begun), recipe.needs(), Metrics()
    timed = partial(_timed, metrics)

    # 1. Pick tasks, grow their trees and shape the rewards. Refill what the selectors drop.
    with timed("gen"):
        if recipe.searcher:
            rolled_out, groups = search(run, recipe.searcher, context, finish_rewards)
            context = replace(context, states=run.states)
        else:
            rolled_out, groups = _collect(run, context)
        engine.pause_generator()
    metrics["groups/kept"] = len(groups)
    if not recipe.loss:  # Nothing is learnt by gradient, so the engine gets no row and makes no update.
        groups = []

    # 2. Run the engine over the rows, for what advantages and losses read.
    with timed("old_log_prob"):
        metrics |= passes.add_old_logprobs(run, groups)
    if Need.REFERENCE in needs or options.kl_in_reward or options.kl_loss_coef is not None:
        with timed("ref"):
            passes.add_reference_logprobs(engine, groups)
    if Need.CRITIC in needs:
        with timed("values"):
            passes.add_values(engine, groups)

    # 3. Give each sampled token its advantage.
    with timed("adv"):
        if any(episode.action_tokens for group in groups for episode in group.episodes):
            for signal in recipe.signals:
                signal.measure_step(groups, context)
                check_numbers(groups, signal)
            if options.kl_in_reward:
                metrics |= passes.add_kl_penalty(engine, groups)
            assign_advantages(recipe.advantage, groups, context)
            groups = repeat_groups(recipe.selectors, groups, context)
            for term in recipe.loss:
                if type(term).annotate is not Loss.annotate:
                    term.annotate(groups, context)
                    check_numbers(groups, term)
        else:
            groups = []

    # 4. Update each model, on the turns of its own roles.
    if recipe.loss:
        metrics |= for_each_model(engine, groups, partial(_update, run, context))

    # 5. Hand the generator the new weights, and let the plugins remember the step.
    engine.sync_generator()
    _update_states(run, rolled_out, context)
    if run.queue:
        metrics |= staleness(rolled_out, step)
    return rolled_out, metrics | summarize(rolled_out, list(recipe.environments)) | context.metrics


def _collect(run: Run, context: Context) -> tuple[list[Group], list[Group]]:
    """All the groups that were rolled out, and those that the selectors kept."""
    selectors, wanted = run.recipe.selectors, run.recipe.training.tasks_per_step
    rolled_out: list[Group] = []
    groups: list[Group] = []
    for _ in range(1 + max((selector.refill_rounds() for selector in selectors), default=0)):
        grown = roll_out(run, pick_tasks(selectors, run.tasks, wanted - len(groups), context), context)
        rolled_out += grown
        groups += keep_groups(selectors, grown, context)
        if len(groups) >= wanted:
            break
    return rolled_out, groups


def _update(run: Run, context: Context, engine: Engine, groups: Sequence[Group]) -> Metrics:
    """Takes an optimiser step of one model, and of any critic of its, on each mini-batch of whole groups."""
    options, metrics = run.recipe.training, Metrics()
    log = UpdateLog(options.policy.epochs)
    if Need.CRITIC in run.recipe.needs():
        with _timed(metrics, "update_critic"):
            for batch, last in mini_batches(groups, options.critic, context):
                if batch.rows:
                    log.add_critic(engine.update_critic(batch, ends_step=last))
    if context.step >= options.critic_warmup:
        with _timed(metrics, "update_actor"):
            for index, (batch, last) in enumerate(mini_batches(groups, options.policy, context)):
                if batch.rows or not run.recipe.only_imitates:
                    needed = prepare_update(run, engine, batch, weights_changed=index > 0)
                    log.add_policy(engine.update_policy(needed, ends_step=last), batch, needed)
    return metrics | log.metrics()


def prepare_tasks(run: Run, step: int) -> Metrics:
    """Runs `before_training` if that is still to do, and lets the step draw the tasks that have been made."""
    context = run.context(step)
    if has_unstarted(run.recipe, run.states):
        run.states = started_states(run.recipe, _for_hooks(run, context)) | run.made.as_state()
    run.tasks.set_made(run.made.trained)
    if not len(run.tasks):
        raise TrainingError("there is no task to train on: the recipe has no training file, and no plugin made one")
    return context.metrics


def validate(run: Run, tasks: Sequence[Task], step: int) -> tuple[list[Group], Metrics]:
    """The first and last stage of a step alone, on held-out tasks. `step` is how many have been trained."""
    context = run.context(step, validating=True)
    groups = roll_out(run, tasks, context)
    _update_states(run, groups, context)
    metrics = summarize(groups, list(run.recipe.environments)) | cost_metrics(groups, run.recipe.prices)
    return groups, metrics | context.metrics


def roll_out(run: Run, tasks: Sequence[Task], context: Context) -> list[Group]:
    """Groups with their final rewards. A queue starts these tasks, and gives as many that have finished."""
    if written := [task.group() for task in tasks if isinstance(task, Demonstration)]:
        return written
    if run.queue and not context.validating:
        groups = run.queue.trade(tasks, context)
    else:
        groups = run.workers.grow(run.generator, tasks, for_workers(context))
    run.faults.observe(groups, decisive=not context.validating)
    finish_rewards(run.recipe, groups, context)
    return groups


def finish_rewards(recipe: TrainingConfig, groups: Sequence[Group], context: Context) -> None:
    """The part of scoring that needs all the groups: the scores of crashes, and the shapers."""
    check_numbers(groups, "rollout")
    groups = [group for group in groups if group.episodes]
    shaping = not context.validating or recipe.validation.shapers
    for name, environment in recipe.environments.items():
        if own := [group for group in groups if group.task.environment == name]:
            lower_crashed_scores(own, environment.verifiers, environment.agent)
            apply_shapers(environment.shapers if shaping else (), own, context)
    apply_shapers(recipe.shapers if shaping else (), groups, context)


def _update_states(run: Run, groups: Sequence[Group], context: Context) -> None:
    run.states = updated_states(run.recipe, groups, _for_hooks(run, context)) | run.made.as_state()


def _for_hooks(run: Run, context: Context) -> Context:
    """The context of the hooks that write state. The generator must be awake, as plugins may probe."""

    def probe(plugin: Plugin, state: State, tasks: Sequence[Task]) -> list[Group]:
        states = {**context.states, plugin.name: state}
        probing = replace(context, validating=True, probing=True, states=states, metrics={})
        probed = roll_out(run, tasks, probing) if tasks else []
        tokens = sum(group.generated_tokens for group in probed)
        context.metrics["tokens/probed"] = context.metrics.get("tokens/probed", 0) + tokens
        return probed

    return replace(
        context,
        probe=probe,
        training_tasks=run.tasks.tasks,
        add_tasks=partial(run.made.add, context),
        preview=lambda task: run.preview([task], context)[0],
    )


@contextmanager
def _timed(metrics: Metrics, stage: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    metrics[f"time/{stage}"] = time.perf_counter() - start
