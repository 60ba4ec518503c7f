"""A dialogue about one task of a support domain, whose database both sides' calls change."""

import asyncio
from collections.abc import Mapping
from typing import Any, Self

from verl_agentic import Call, Environment, Episode, Observation, Result, Task, ToolSpec, Turn, call_in_thread
from verl_agentic_methods.conversations._dialogue import Dialogue, Event
from verl_agentic_methods.conversations._domain import Act, Author, Case, Domain, World
from verl_agentic_methods.conversations._speaker import INSTRUCTIONS, Speaker, with_brief

_AGENT = (
    "You work in customer support, and must keep to the policy below. "
    "A turn is either a message to the customer or tool calls, never both."
)
_SOLO_AGENT = (
    "You work in customer support, and must keep to the policy below. The customer cannot be reached: resolve the "
    "ticket with tool calls. A message without a call closes it."
)


class SupportDialogue(Dialogue):
    """The database is what the writes among its events have made it, so a fork rebuilds it from those."""

    def __init__(
        self, inner: Environment, speaker: Speaker, task: Task, seed: int, domain: Domain, case: Case, solo: bool
    ) -> None:
        super().__init__(inner, speaker, task, seed)
        self.domain, self.case, self.solo = domain, case, solo
        self._world: World | None = None
        self._calling = asyncio.Lock()

    def brief(self) -> str:
        return with_brief(self.domain.guidelines or INSTRUCTIONS, _as_lines(self.case.user_scenario))

    def user_specs(self) -> list[ToolSpec]:
        return self.domain.specs["user"]

    async def user_call(self, call: Call) -> Result:
        return Result(f"Error: {call.error}", "invalid") if call.error else await self._run("user", call)

    async def setting(self) -> Observation:
        system = f"{_SOLO_AGENT if self.solo else _AGENT}\n<policy>\n{self.domain.policy}\n</policy>"
        return Observation([{"role": "system", "content": system}], tools=self.domain.specs["assistant"])

    async def first_message(self) -> str:
        return str(self.case.ticket) if self.solo else await super().first_message()

    async def step(self, turn: Turn) -> Observation | None:
        if self.solo and not turn.calls:
            self.turn = turn.action[-1]
            self.note(Event("assistant", turn.speech.strip()))
            return None
        return await super().step(turn)

    async def answer_calls(self, turn: Turn) -> Observation:
        return await self.inner.step_with(self.call, turn, [spec.name for spec in self.domain.specs["assistant"]])

    async def call(self, call: Call) -> Result:
        async with self._calling:  # A turn's calls come at once, and must run in order.
            result = await self._run("assistant", call)
            self.note(Event("assistant", result.text, call, result.status != "ok"))
        return result

    def fork(self, episode: Episode) -> Self:
        other = super().fork(episode)
        other._world, other._calling = None, asyncio.Lock()
        return other

    async def close(self) -> None:
        self._world = None
        await super().close()

    def acts(self) -> list[Act]:
        return [(event.author, event.call) for event in self.events if event.call]

    def case_to_score(self, episode: Episode) -> Case | None:
        """What the episode is held to, or None if it has failed already."""
        return self.case

    async def _run(self, author: Author, call: Call) -> Result:
        domain = self.domain
        if self._world is None:
            if not self.case.initial_state and not domain.writes([*self.acts(), (author, call)]):
                return domain.untouched.call(author, call)
            self._world = await call_in_thread(domain.world_after, self.case, self.acts())
        return await call_in_thread(self._world.call, author, call)


def _as_lines(value: Any) -> str:
    if not isinstance(value, Mapping):
        return str(value)
    parts = {name.replace("_", " ").capitalize(): _as_lines(part) for name, part in value.items() if part}
    return "\n".join(f"{name}:\n{text}" for name, text in parts.items())
