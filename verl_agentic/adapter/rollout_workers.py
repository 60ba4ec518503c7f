"""The Ray actors that grow trees. They import no verl unless their generator does, so they start quickly."""

import asyncio
import gc
import itertools
import math
import pickle
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import ray

from verl_agentic.adapter.cluster import node_affinity, nodes_with
from verl_agentic.episode import Group, Task
from verl_agentic.errors import TrainingError
from verl_agentic.plugin.base import Context, Preview
from verl_agentic.recipe.recipe import Recipe, load_chat
from verl_agentic.redaction import add_secrets, known_secrets
from verl_agentic.rollout.barrier import Barrier, BarrierHost, LocalBarrier
from verl_agentic.rollout.generator import Generator
from verl_agentic.rollout.layout import keep_layouts
from verl_agentic.rollout.runner import RolloutRunner
from verl_agentic.rollout.scope import Scope, together

RETRIES = 3
"""How often a tree is grown again because its worker died."""
_FETCHED_AT_ONCE = 64
_TYPES = {"ids": "i", "logprobs": "d", "entropies": "d"}

Ticket = tuple[int, int]
"""A dispatch's number, and a task's."""


@dataclass(frozen=True)
class Dispatch:
    """The arguments that a batch of tasks shares."""

    context: Context
    generator: Generator
    barrier: Barrier


class RolloutWorker:
    """Grows trees. All that it needs comes with its constructor or a call, so Ray can restart it and call again."""

    def __init__(self, pickled_recipe: bytes, secrets: dict[str, str]) -> None:
        _collect_garbage_less_often()
        add_secrets(secrets)
        self._pickled_recipe = pickled_recipe
        self._starting: asyncio.Task[RolloutRunner] | None = None
        self._dispatches: WeakValueDictionary[Any, asyncio.Future[Dispatch]] = WeakValueDictionary()
        self._scope = Scope()

    async def prompt_lengths(self, tasks: Sequence[Task]) -> list[int]:
        runner = await self._runner()
        return [await runner.prompt_length(task) for task in tasks]

    async def previews(self, generator: Generator, tasks: Sequence[Task], context: Context) -> list[Preview]:
        runner = await self._runner()
        return await together(runner.preview(generator, task, context) for task in tasks)

    async def grow(self, tasks: dict[int, Task], stored: list[Any]) -> list[Group]:
        """`stored` holds a reference to the dispatch. Were it not in a list, Ray would unpickle it for every call."""
        (reference,) = stored
        if (loading := self._dispatches.get(reference)) is None:
            loading = self._dispatches[reference] = asyncio.ensure_future(reference)
        dispatch, runner = await loading, await self._runner()
        grow = partial(runner.grow, dispatch.generator, context=dispatch.context, barrier=dispatch.barrier)
        with self._scope.working():
            groups = await together(grow(task, index) for index, task in tasks.items())
        return [compact(group) for group in groups]

    async def close(self) -> None:
        """Ends the trees that are still growing, and then the tools."""
        await self._scope.close()
        if self._starting:
            await (await self._starting).__aexit__()

    async def _runner(self) -> RolloutRunner:
        if self._starting is None:
            # Unpickling builds the plugins. In the constructor, an error would only kill the actor.
            recipe = pickle.loads(self._pickled_recipe)
            runner = RolloutRunner(recipe, load_chat(recipe.config))
            self._starting = asyncio.create_task(runner.__aenter__())
        return await self._starting


class RolloutWorkers:
    """The trainer's handle on all rollout workers. Nodes get workers in turn, and workers get tasks in turn."""

    def __init__(self, recipe: Recipe) -> None:
        _collect_garbage_less_often()
        # Ray frees a large argument once an actor has started, and restarting the actor needs it again.
        self._recipe = ray.put(pickle.dumps(recipe.model_copy(update={"train_tasks": (), "val_tasks": ()})))
        count = recipe.config.actor_rollout_ref.rollout.agent.num_workers
        # At a barrier, a call that Ray held back would stop all the others.
        worker = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=RETRIES, max_concurrency=10**6)(RolloutWorker)
        self.actors = [
            worker.options(**node_affinity(node["NodeID"])).remote(self._recipe, known_secrets())
            for node in itertools.islice(itertools.cycle(nodes_with("CPU")), count)
        ]
        self._turns = itertools.cycle(self.actors)
        self._dispatches = itertools.count()
        self._calls: dict[Ticket, Any] = {}
        self._barriers: Any = None

    def measure_prompts(self, tasks: Sequence[Task]) -> list[Any]:
        """References to each worker's part of the prompts' lengths, in order. This also starts the tools."""
        size = math.ceil(len(tasks) / len(self.actors))
        return [actor.prompt_lengths.remote(tasks[i * size : (i + 1) * size]) for i, actor in enumerate(self.actors)]

    def preview(self, generator: Generator, tasks: Sequence[Task], context: Context) -> list[Preview]:
        return ray.get(next(self._turns).previews.remote(generator, tasks, context))

    def grow(self, generator: Generator, tasks: Sequence[Task], context: Context) -> list[Group]:
        """Waits for these tasks' groups."""
        if len(self.actors) == 1:  # Ray repeats this one call whole, so its barrier may die with the worker.
            stored = [ray.put(Dispatch(context, generator, LocalBarrier(len(tasks))))]
            return _groups([self.actors[0].grow.remote(dict(enumerate(tasks)), stored)])
        tickets, groups = self.start(generator, tasks, context), dict[Ticket, Group]()
        while growing := [ticket for ticket in tickets if ticket not in groups]:
            groups |= self.collect(growing, wait=True)
        return [groups[ticket] for ticket in tickets]

    def start(self, generator: Generator, tasks: Sequence[Task], context: Context, first: int = 0) -> list[Ticket]:
        """Dispatches tasks, numbered from `first`. Each is a call, so its tree comes back as soon as it is grown."""
        if self._barriers is None:
            host = ray.remote(num_cpus=0, max_concurrency=10**6)(BarrierHost)
            self._barriers = host.options(**node_affinity(ray.get_runtime_context().get_node_id())).remote()
        number, indices = next(self._dispatches), range(first, first + len(tasks))
        stored = [ray.put(Dispatch(context, generator, SharedBarrier(self._barriers, number, indices)))]
        for index, task in zip(indices, tasks, strict=True):
            self._calls[number, index] = next(self._turns).grow.remote({index: task}, stored)
        return [(number, index) for index in indices]

    def collect(self, tickets: Sequence[Ticket], wait: bool) -> dict[Ticket, Group]:
        """The groups of those tickets that have finished, each given out once. `wait` waits for the first."""
        calls = {self._calls[ticket]: ticket for ticket in tickets}
        if not calls:
            return {}
        if wait:
            ray.wait(list(calls), fetch_local=False)
        ready, _ = ray.wait(list(calls), num_returns=len(calls), timeout=0, fetch_local=False)
        # Ray keeps all that is fetched at once in this node's object store.
        batches = (ready[start : start + _FETCHED_AT_ONCE] for start in range(0, len(ready), _FETCHED_AT_ONCE))
        groups = {calls[call]: group for batch in batches for call, group in zip(batch, _groups(batch), strict=True)}
        for ticket in groups:
            del self._calls[ticket]
        for ended in {dispatch for dispatch, _ in groups} - {dispatch for dispatch, _ in self._calls}:
            self._barriers.end.remote(ended)
        return groups

    def close(self) -> None:
        ray.wait([actor.close.remote() for actor in self.actors], num_returns=len(self.actors), timeout=10)
        for actor in filter(None, [*self.actors, self._barriers]):
            ray.kill(actor)


def _collect_garbage_less_often() -> None:
    """A large step's trees are millions of objects, which Python would walk again and again as they arrive."""
    gc.set_threshold(20_000)


def _groups(calls: list[Any]) -> list[Group]:
    """Their rows are laid out at once, while the generator still has other trees to grow."""
    try:
        groups = list(itertools.chain.from_iterable(ray.get(calls)))
    except ray.exceptions.RayTaskError:
        raise
    except ray.exceptions.RayActorError as error:
        raise TrainingError(
            f"a rollout worker died, and again on each of {RETRIES} retries. A tool or a verifier may be crashing its "
            f"process or using up the node's memory. Ray says: {error}"
        ) from error
    keep_layouts(groups)
    return groups


def compact(group: Group) -> Group:
    """Turns a tree's lists into arrays, which take a sixth of the memory, and are copied rather than parsed.

    It works in place, as episodes share their segments. No value changes, so a frozen one may be touched.
    """
    turns = (turn for episode in (*group.episodes, *group.failed) for turn in episode.turns)
    segments = {segment for turn in turns for segment in (turn.prompt, turn.trained_prompt, *turn.segments) if segment}
    for fields in map(vars, segments):
        for name, typecode in _TYPES.items():
            if type(fields[name]) is list:
                fields[name] = array(typecode, fields[name]) if fields[name] else ()
    return group


@dataclass(frozen=True)
class SharedBarrier:
    """A `Barrier` that spans the rollout workers, by way of a `BarrierHost` actor."""

    host: Any
    dispatch: int
    indices: range

    async def exchange(self, index: int, turn: int, value: Any) -> dict[int, Any]:
        return await self.host.call.remote(self.dispatch, self.indices, "exchange", index, turn, value)

    async def leave(self, index: int) -> None:
        await self.host.call.remote(self.dispatch, self.indices, "leave", index)
