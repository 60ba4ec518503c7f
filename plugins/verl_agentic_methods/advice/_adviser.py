"""What the agents that advise a frozen actor have in common."""

from collections.abc import Callable
from typing import Any, ClassVar

from pydantic import NonNegativeFloat, PositiveInt

from verl_agentic import Agent, FrozenActor, LiveEpisode, Message, Need, Setup, SideModel, Tree, add_to_message
from verl_agentic_methods._shared.judging import without_control_tokens
from verl_agentic_methods._shared.text import shortened


class Adviser(Agent):
    """The policy only advises. A side model acts, and the recipe's verifiers score what that model did."""

    role: ClassVar[str]

    instruction: str
    """Added to the policy's system message, before the list of tools."""
    max_tokens: PositiveInt = 128
    """The most tokens in a piece of advice."""
    max_chars: PositiveInt = 4000
    """The policy sees no more of the actor's play, and less if its context is too short. The middle is left out."""
    actor_max_tokens: PositiveInt = 512
    """The most tokens in one of the actor's turns."""
    actor_temperature: NonNegativeFloat = 0.0
    """The actor's, in training. In validation it is greedy."""
    native_calls: bool = True
    """Whether a served actor gets the tools through its API. Otherwise it writes the tool manager's calls."""

    def role_names(self) -> set[str]:
        return {self.role}

    def check(self, setup: Setup) -> None:
        super().check(setup)
        if forker := next((plugin for plugin in setup.plugins if Need.FORKS in plugin.needs()), None):
            raise ValueError(f"the {forker} forks episodes, and a frozen actor's cannot be forked")

    def _actor(self, live: LiveEpisode, model: SideModel, **options: Any) -> FrozenActor:
        temperature = 0 if live.tree.context.validating else self.actor_temperature
        options |= {"max_tokens": self.actor_max_tokens, "temperature": temperature, "native_calls": self.native_calls}
        return FrozenActor(live, model, **options)

    async def _advise(self, live: LiveEpisode, play: str = "", request: str = "") -> str:
        """Samples a row of advice after the task, the actor's `play` and the request. Empty if there is no room."""
        if live.done:
            return ""
        live.offer(())
        tree = live.tree
        # It is not the policy that gives the answer.
        unwanted = tree.tool_manager.instructions({})
        opening = [
            message | {"content": message["content"].replace(unwanted, "").strip()}
            if message["role"] == "system"
            else message
            for message in await live.opening()
        ]
        tools = [f"{spec.name}: {spec.description}" for spec in tree.specs.values()]
        opening = add_to_message(opening, "system", "\n".join([self.instruction, *tools]))

        def context(chars: int) -> list[Message]:
            return add_to_message(add_to_message(opening, "user", shortened(play, chars)), "user", request)

        messages = fitted(tree, context, self.max_chars, self.max_tokens)
        turn = await live.generate(messages, self.role, max_tokens=self.max_tokens, cut_off_ends=False)
        return without_control_tokens(turn.speech.strip())


def fitted(tree: Tree, messages: Callable[[int], list[Message]], max_chars: int, room: int) -> list[Message]:
    """`messages(chars)` with few enough characters of a transcript that the policy can write `room` tokens."""
    limit = tree.max_context_tokens - min(room, tree.max_turn_tokens)
    while max_chars and len(tree.prompt(messages(max_chars), tools=[]).ids) > limit:
        max_chars = max_chars * 2 // 3
    return messages(max_chars)
