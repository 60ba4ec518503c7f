from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import Field

from verl_agentic import Call, Environment, InputError, Observation, Result, Setup, Task, Tool, ToolSpec, Turn
from verl_agentic_methods.environments._guests import verifiers
from verl_agentic_methods.environments._hosted import HostedBuilder, HostedEnvironment
from verl_agentic_methods.environments._keys import seed_of


class Verifiers(HostedBuilder):
    """An environment of the `verifiers` library, 0.4. Its own code runs the episode, its tools and its rewards.

    A task's `seed` is its position in the taskset. The policy sits in a plain chat loop, with no shell, and an episode
    that our limits cut off scores 0. An episode that `verifiers` counts as failed is left out.

    Its makers' cloud is never a default: a judge or a further agent needs its own `base_url`, and a task that runs
    commands needs a `runtime`. Only `subprocess` has been run. Tool servers start anew for each episode.
    """

    name = "verifiers"

    taskset: str = Field(min_length=1)
    """The id of a taskset that is installed, or is a module in the working directory."""
    config: dict[str, Any] = Field(default_factory=dict)
    """What `vf-eval` takes under `--env`, such as `{taskset: {split: train}}`."""
    runtime: dict[str, Any] | None = None
    """Where a task's set-up and scoring run commands, such as `{type: docker}`. `subprocess` runs them as you."""

    def check(self, setup: Setup) -> None:
        if tool := next((plugin for plugin in setup.plugins if isinstance(plugin, Tool)), None):
            raise ValueError(f"it brings its own tools, so nothing would call the {tool}. Set agentic.tools=[]")
        try:
            for task in setup.tasks:
                seed_of(task)
                if task.prompt:
                    raise InputError(f"task {task.id} has a prompt, which the taskset gives. It needs only a `seed`")
        except InputError as error:
            raise ValueError(str(error)) from None
        super().check(setup)

    def timeout_is_failure(self) -> bool:
        return True  # It may be waiting for a judge.

    def trial_tasks(self, tasks: Sequence[Task]) -> Sequence[Task]:
        return sorted(tasks, key=seed_of)[-1:]

    def preparation(self) -> Callable[[], None]:
        return partial(verifiers.prepare, self.taskset, self.config, self.runtime)

    def factory(self, task: Task, seed: int) -> Callable[[], Any]:
        return partial(verifiers.start, seed_of(task))

    def build(self, tools: Environment, task: Task, seed: int) -> Environment:
        return _Episode(tools, self.guest(task, seed))


class _Episode(HostedEnvironment):
    _names: tuple[str, ...] = ()

    async def open(self) -> Observation:
        first = await self.ask(None, "reset")
        tools = [ToolSpec(**tool) for tool in first["tools"]]
        self._names = tuple(tool.name for tool in tools)
        return Observation(first["messages"], tools=tools)

    async def step(self, turn: Turn) -> Observation | None:
        if not turn.calls:
            answer = await self.ask(turn, "step", turn.speech, [])
            return Observation(answer["messages"] or None, answer["reward"], answer["done"])

        # It takes a turn's calls together, so a first pass finds those that are within the tool manager's limits.
        admitted: list[Call] = []

        async def note(call: Call) -> Result:
            admitted.append(call)
            return Result("")

        refusals = await self.inner.step_with(note, turn, self._names)
        if not admitted:
            return refusals
        answer = await self.ask(turn, "step", turn.speech, [(call.name, dict(call.arguments)) for call in admitted])
        texts = {id(call): message["content"] for call, message in zip(admitted, answer["messages"], strict=False)}

        async def look_up(call: Call) -> Result:
            return Result(texts.get(id(call), ""))

        observation = await self.inner.step_with(look_up, turn, self._names)
        return replace(observation, reward=answer["reward"], done=answer["done"])
