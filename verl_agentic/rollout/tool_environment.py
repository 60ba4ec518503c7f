"""The default environment: a recipe's tools, with their state in one episode."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self

from verl_agentic.episode import Call, Episode, Result, Task, Turn
from verl_agentic.errors import CallError, InfrastructureError, TrainingError
from verl_agentic.plugin.base import Context
from verl_agentic.rollout.environment import CallHandler, Environment, Observation
from verl_agentic.rollout.faults import STOPS_THE_RUN, describe, is_infrastructure, record_error, tool_source
from verl_agentic.rollout.scope import Scope, together
from verl_agentic.rollout.task_tools import calls_are_the_answer
from verl_agentic.rollout.tool import ToolSession
from verl_agentic.rollout.tool_manager import Toolbox
from verl_agentic.rollout.tool_runner import ToolRunner


class _Past(NamedTuple):
    """A call that reached its tool."""

    turn: int
    runner: ToolRunner
    call: Call
    result: Result
    copy: ToolSession | None = None
    """The state after it, if it was the turn's last to a tool that forks by copying."""


@dataclass
class ToolEnvironment(Environment):
    """Answers calls, and no plain text. A tool's session opens at its first use, in a fork too."""

    toolbox: Toolbox
    episode: Episode
    task: Task
    seed: int
    scope: Scope
    keeps_copies: bool
    """Whether a tool that forks by `copy` is copied after each turn that called it."""
    enabled: bool
    """False in an episode that was started without tools."""
    context: Context = field(default_factory=Context)
    _past: list[_Past] = field(default_factory=list)
    _open: dict[ToolRunner, ToolSession] = field(default_factory=dict)
    _locks: dict[ToolRunner, asyncio.Lock] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.scope.on_close(self.close)

    async def open(self) -> Observation:
        sessions = [await self._session(runner) for runner in self.toolbox.environments if self.enabled]
        state = next((session.state for session in sessions if session.state is not None), None)
        text = "\n\n".join(session.opening for session in sessions if session.opening)
        images = [image for session in sessions for image in session.opening_images]
        return Observation([{"role": "user", "content": text, "images": images}] if images else text, state=state)

    async def step(self, turn: Turn) -> Observation | None:
        if turn.calls and self.enabled and calls_are_the_answer(turn.calls, self.task, self.toolbox):
            turn.results = list(map(self._noted, turn.calls))
            return Observation(done=True)
        return self._observation(turn, await self._run(turn.calls)) if turn.calls else None

    async def step_with(self, handler: CallHandler, turn: Turn, offered: Collection[str] | None = None) -> Observation:
        offered = self.toolbox.specs if offered is None else offered
        made = sum(result.status != "invalid" for earlier in self.episode.turns[:-1] for result in earlier.results)
        refusals: list[str | None] = []
        for call in turn.calls:
            refusals.append(self._refusal(call, offered, made, admitted=refusals.count(None)))

        async def answer(call: Call, refusal: str | None) -> Result:
            result = Result(f"Error: {refusal}", "invalid") if refusal else await self._result(handler, call)
            return self.toolbox.truncate(result)

        return self._observation(turn, await together(map(answer, turn.calls, refusals)))

    async def call(self, call: Call) -> Result:
        """Calls may come at once. They must share a session, and take turns at one with state."""
        runner = self.toolbox.runners.get(call.name)
        verifying = self.episode.stop is not None
        if runner and (self.enabled or verifying):
            async with self._locks.setdefault(runner, asyncio.Lock()):
                session = await self._session(runner)
                if verifying:  # The call is not the model's, so it is neither limited nor replayed for a fork.
                    return await runner.call(session, call)
                if runner.forks != "stateless":
                    return (await self._run([call]))[0]
        return (await self._run([call]))[0]

    async def session(self, tool: str) -> ToolSession:
        for runner in self.toolbox.runners.values():
            if runner.tool.name == tool:
                async with self._locks.setdefault(runner, asyncio.Lock()):
                    return await self._session(runner)
        raise TrainingError(f"the recipe has no tool '{tool}'")

    def fork(self, episode: Episode) -> Self:
        past = [past for past in self._past if past.turn < len(episode.turns)]
        return replace(self, episode=episode, _past=past, _open={}, _locks={})

    async def close(self) -> None:
        """The copies stay until the tree is grown, as an episode may be forked after it has finished."""
        for runner, session in list(self._open.items()):
            await runner.close(session)
            self._open.pop(runner, None)

    def _noted(self, call: Call) -> Result:
        """The result of a call that is the episode's answer. Without specs, only a verifier can judge it."""
        specs = self.toolbox.specs
        return Result("", "invalid" if specs and (call.error or call.name not in specs) else "ok", done=True)

    def _observation(self, turn: Turn, results: list[Result]) -> Observation:
        turn.results = results
        return Observation(
            self.toolbox.manager.reply(turn.calls, results),
            reward=sum(result.reward for result in results),
            done=any(result.done for result in results),
            state=next((result.state for result in reversed(results) if result.state is not None), None),
        )

    async def _run(self, calls: Sequence[Call]) -> list[Result]:
        """Runs the calls at once, but those to one tool with state in their order."""
        results: dict[int, Result] = {}
        queues: dict[ToolRunner, list[int]] = {}
        runnable = [name for name in self.toolbox.specs if name in self.toolbox.runners]
        for index, call in enumerate(calls):
            admitted = index - len(results)  # So far, `results` holds only refusals.
            if refusal := self._refusal(call, runnable, len(self._past), admitted):
                results[index] = self.toolbox.truncate(Result(f"Error: {refusal}", "invalid"))
            else:
                queues.setdefault(self.toolbox.runners[call.name], []).append(index)

        async def work(runner: ToolRunner, indices: list[int]) -> None:
            outcomes = await self._run_on(runner, [calls[index] for index in indices])
            results.update(zip(indices, outcomes, strict=True))

        await together(work(runner, indices) for runner, indices in queues.items())
        return [results[index] for index in range(len(calls))]

    async def _result(self, handler: CallHandler, call: Call) -> Result:
        """The handler's result, or the exception that the call caused, as an observation."""
        try:
            return await handler(call)
        except CallError as error:
            return Result(f"Error: {error}", "invalid")
        except (Exception, SystemExit) as error:
            if isinstance(error, STOPS_THE_RUN) or is_infrastructure(error):
                raise
            record_error(self.episode, tool_source(call.name), error)
            return self.toolbox.truncate(Result(f"Error: {describe(error)}", "error"))

    def _refusal(self, call: Call, known: Collection[str], made: int, admitted: int) -> str | None:
        """Why the call may not run, after `made` calls in earlier turns and `admitted` in this one."""
        manager = self.toolbox.manager
        if not self.enabled:
            return "no tool is available. Answer without one."
        if call.error:
            return call.error
        if call.name not in known:
            return f"there is no tool '{call.name[:80]}'. The tools are: {', '.join(known) or 'none'}."
        if manager.max_calls is not None and made + admitted >= manager.max_calls:
            return f"the limit of {manager.max_calls} calls is reached. Answer now."
        if admitted >= manager.max_parallel_calls:
            return f"at most {manager.max_parallel_calls} calls run in one turn."
        return None

    async def _run_on(self, runner: ToolRunner, calls: list[Call]) -> list[Result]:
        session, turn = await self._session(runner), len(self.episode.turns) - 1
        handler = partial(runner.call, session)
        if runner.forks == "stateless":
            results = await together(self._result(handler, call) for call in calls)
        else:
            results = []
            for call in calls:
                results.append(await self._result(handler, call))
                if results[-1].done:
                    break
        past = [_Past(turn, runner, call, result) for call, result in zip(calls, results, strict=False)]
        if self.keeps_copies and runner.forks == "copy":
            copy = await runner.copy(session)
            self.scope.on_close(partial(runner.close, copy))
            past[-1] = past[-1]._replace(copy=copy)
        self._past += past
        return results + [Result("Error: the episode has ended.", "invalid")] * (len(calls) - len(results))

    async def _session(self, runner: ToolRunner) -> ToolSession:
        """The tool's open session. A fork gets one at its first use, from a copy or by replaying its past calls."""
        if runner in self._open:
            return self._open[runner]
        own = [] if runner.forks == "stateless" else [past for past in self._past if past.runner is runner]
        if own and own[-1].copy is not None:
            self._open[runner] = await runner.copy(own[-1].copy)
        elif own and runner.forks != "replay":
            hint = " unless the plugin that forks declares Need.FORKS" if runner.forks == "copy" else ""
            raise TrainingError(f"the {runner.tool} cannot follow a fork{hint}")
        else:
            self._open[runner] = await runner.open(self.task, self.seed)
            for past in own:
                if await self._result(partial(runner.call, self._open[runner]), past.call) != past.result:
                    raise InfrastructureError(f"{runner.tool}: replaying a call for a fork gave another result")
        return self._open[runner]
