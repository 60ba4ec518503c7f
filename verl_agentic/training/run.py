"""What lasts from one training step to the next."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol, Self

from verl_agentic.episode import Group, Task
from verl_agentic.plugin.base import Context, Preview, State
from verl_agentic.rollout.chat import Chat
from verl_agentic.rollout.config import RolloutConfig
from verl_agentic.rollout.generator import Generator
from verl_agentic.rollout.layout import keep_layouts
from verl_agentic.rollout.runner import RolloutRunner
from verl_agentic.rollout.scope import together
from verl_agentic.training.config import TrainingConfig
from verl_agentic.training.engine import Engine
from verl_agentic.training.engines import Engines
from verl_agentic.training.fault_monitor import FaultMonitor
from verl_agentic.training.made_tasks import STATE, MadeTasks
from verl_agentic.training.plugin_state import for_workers
from verl_agentic.training.rollout_queue import RolloutQueue
from verl_agentic.training.task_order import TaskOrder


class Workers(Protocol):
    """Where trees grow: in Ray's actors, or in this process."""

    def grow(self, generator: Generator, tasks: Sequence[Task], context: Context) -> list[Group]: ...

    def preview(self, generator: Generator, tasks: Sequence[Task], context: Context) -> list[Preview]: ...


@dataclass
class Run:
    """A step's inputs, and the plugins' state that it leaves for the next."""

    recipe: TrainingConfig
    tasks: TaskOrder
    engine: Engine | Engines
    generator: Generator
    workers: Workers
    queue: RolloutQueue | None = None
    """In asynchronous training, the trees that grow ahead of their step."""
    states: dict[str, State] = field(default_factory=dict)
    notify: Callable[[str], None] = print
    """Tells the user of failures and exceptions in rollouts."""
    task_folder: Path | None = None
    """Where the tasks that plugins make are written."""

    def __post_init__(self) -> None:
        self.faults = FaultMonitor(self.recipe.max_failure_rate, self.notify)

    def context(self, step: int, validating: bool = False) -> Context:
        return Context(step, self.recipe.training.total_steps, self.recipe.seed, validating, self.states)

    @cached_property
    def made(self) -> MadeTasks:
        made = MadeTasks(self.recipe, self.tasks.file_tasks, self.preview, self.notify, self.task_folder)
        made.restore(self.states.get(STATE, {}))
        return made

    def preview(self, tasks: Sequence[Task], context: Context) -> list[Preview]:
        return self.workers.preview(self.generator, tasks, for_workers(context))


class LocalWorkers:
    """Grows trees in this process. Use it as a context manager, which starts and stops the tools."""

    def __init__(self, recipe: RolloutConfig, chat: Chat) -> None:
        self._loop = asyncio.Runner()
        self._runner = RolloutRunner(recipe, chat)

    def __enter__(self) -> Self:
        self._loop.run(self._runner.__aenter__())
        return self

    def __exit__(self, *_: object) -> None:
        with self._loop:
            self._loop.run(self._runner.__aexit__())

    def grow(self, generator: Generator, tasks: Sequence[Task], context: Context) -> list[Group]:
        groups: list[Group] = []

        async def grow() -> None:  # asyncio's Runner spells out a task's result, which takes as long as growing it.
            groups.extend(await self._runner.grow_all(generator, tasks, context))

        self._loop.run(grow())
        if not context.validating:
            keep_layouts(groups)
        return groups

    def preview(self, generator: Generator, tasks: Sequence[Task], context: Context) -> list[Preview]:
        return self._loop.run(together(self._runner.preview(generator, task, context) for task in tasks))
