"""The agent that plays an episode as verl's agent loops do."""

from functools import cached_property
from typing import Any

from verl_agentic import Agent, Guard, InputError, LiveEpisode, Need, Setup, StopReason, Task
from verl_agentic.adapter.from_verl._loading import import_class, read_config
from verl_agentic.errors import nearest

_TOOLS, _SINGLE_TURN = "tool_agent", "single_turn_agent"


class VerlAgent(Agent):
    """verl's agent loops, chosen by each task's `agent_name`.

    `single_turn_agent` is one turn without tools. `tool_agent` differs from `react` as verl's does: it drops a call
    that cannot be parsed, those over `max_parallel_calls`, and those of the last turn. Your own loops run unchanged,
    and cannot be forked.
    """

    name = "verl"

    default_loop: str = _TOOLS
    """The loop of a task without an `agent_name`."""
    path: str | None = None
    """The list of your own loops that `agent.agent_loop_config_path` names in verl."""

    def check(self, setup: Setup) -> None:
        names = dict.fromkeys(map(self._loop_name, setup.tasks)) or {self.default_loop: None}
        problems = []
        for name in filter(self._is_own, self._listed | names):
            try:
                self._own_loop(name)
            except ValueError as error:
                problems.append(str(error))
        for plugin in setup.plugins if (own := next(filter(self._is_own, names), None)) else ():
            if Need.FORKS in plugin.needs():
                problems.append(f"the loop '{own}' cannot be forked, as the {plugin} would")
            if isinstance(plugin, Guard):
                problems.append(f"the loop '{own}' runs its calls itself, so the {plugin} would never see them")
        if problems:
            raise ValueError("\n".join(problems))

    def has_own_loop(self, task: Task) -> bool:
        return self._is_own(self._loop_name(task))

    async def step(self, live: LiveEpisode) -> None:
        name = self._loop_name(live.tree.task)
        if self._is_own(name):
            from verl_agentic.adapter.from_verl._own_loop import play

            try:
                loop = self._own_loop(name)
            except ValueError as error:
                raise InputError(f"the {self} cannot play task {live.tree.task.id}: {error}") from None
            await play(live, loop)
        elif name == _SINGLE_TURN:
            live.offer(())
            await live.generate()
            live.end()
        else:
            await self._tool_turn(live)

    async def _tool_turn(self, live: LiveEpisode) -> None:
        turn, manager = await live.generate(), live.tree.tool_manager
        if live.done:
            return
        calls = [call for call in manager.parse(turn.speech, live.specs) if call.name][: manager.max_parallel_calls]
        if calls and len(live.episode.turns) >= live.tree.max_turns:
            live.end(StopReason.TURN_LIMIT)
        elif calls and live._writer.transcript.room <= 0:
            live.end(StopReason.LENGTH)
        elif not await live.call_tools(calls):
            live.end()

    def _loop_name(self, task: Task) -> str:
        return str(task.extra.get("agent_name") or self.default_loop)

    def _is_own(self, name: str) -> bool:
        return name in self._listed or name not in (_TOOLS, _SINGLE_TURN)

    def _own_loop(self, name: str) -> dict[str, Any]:
        """What Hydra builds the loop from, with its class imported. Raises ValueError."""
        from verl.experimental.agent_loop import agent_loop

        known = agent_loop._agent_loop_registry | self._listed
        if name not in known:
            where = "actor_rollout_ref.rollout.agent.agent_loop_config_path=FILE"
            raise ValueError(f"no agent loop is named '{name}'. {nearest(name, known)} List your own with {where}")
        try:
            if not hasattr(import_class(known[name]["_target_"], self.path or "."), "run"):
                raise ValueError("it has no `run`. Derive it from verl's AgentLoopBase")
        except ValueError as error:
            raise ValueError(f"the loop '{name}': {error}") from None
        return known[name]

    @cached_property
    def _listed(self) -> dict[str, Any]:
        entries = read_config(self.path) if self.path else []
        if not isinstance(entries, list) or not all(map(_is_entry, entries)):
            raise ValueError(f"{self.path} must be a list, with items such as {{name: NAME, _target_: MODULE.CLASS}}")
        return {entry["name"]: entry for entry in entries}


def _is_entry(entry: Any) -> bool:
    return isinstance(entry, dict) and all(isinstance(entry.get(key), str) for key in ("name", "_target_"))
