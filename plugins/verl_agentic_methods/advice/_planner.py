"""The agent of the episode in which SAGE draws a plan from an attempt."""

from functools import partial
from typing import Any

from verl_agentic import Agent, LiveEpisode, Message, SideModel
from verl_agentic_methods._shared.judging import ask_within_context, transcript_of, without_control_tokens
from verl_agentic_methods._shared.tasks import last_user_message
from verl_agentic_methods._shared.text import shortened
from verl_agentic_methods.advice._adviser import fitted

ROLE = "planner"


class Planner(Agent):
    """Leaves the plan as the label `plan`."""

    name = "sage_planner"

    attempt: Any
    model: SideModel | None
    instruction: str
    max_tokens: int
    max_chars: int

    async def step(self, live: LiveEpisode) -> None:
        live.offer(())
        if self.model:
            messages, plan = await ask_within_context(partial(self._ask, self.model), self.max_chars)
            await live.write(plan, messages, ROLE)
        else:
            messages = fitted(live.tree, self._request, self.max_chars, self.max_tokens)
            plan = (await live.generate(messages, ROLE, max_tokens=self.max_tokens, cut_off_ends=False)).speech
        live.episode.labels["plan"] = plan.strip()
        live.end()

    async def _ask(self, model: SideModel, chars: int) -> tuple[list[Message], str]:
        return self._request(chars), await model.chat(self._request(chars), max_tokens=self.max_tokens)

    def _request(self, chars: int) -> list[Message]:
        task = last_user_message(self.attempt.turns[0].context or []) if self.attempt.turns else ""
        play = without_control_tokens(shortened(transcript_of(self.attempt), chars))
        return [{"role": "user", "content": f"Task: {task}\n\nAn attempt:\n{play}\n\n{self.instruction}"}]
