"""Agents that are a fixed flow of calls to roles, written as plain async code."""

from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress

from verl_agentic import Agent, Call, Episode, InputError, LiveEpisode, Setup, StopReason, Turn, add_to_message
from verl_agentic_methods._shared.checks import refuse_environments

__all__ = ["Team", "Workflow"]

ROUND = "round"
"""The signal with the round that a turn belongs to."""
CUT_OFF = "cut_off"
"""The signal that is 1 on a turn that ran out of tokens."""
UNREWARDED = "unrewarded"
"""The signal that is 1 on a turn which its method could not reward. Its advantage is then 0."""
CRASHED = "crashed"
"""The signal that is 1 on a turn whose score stands for a verifier's exception. It counts as the step's worst."""


def verifier_crashed(episode: Episode) -> bool:
    """Whether its latest score is provisional: only a whole step shows how low a verifier's scores go."""
    return any(source.startswith("reward ") for source in episode.labels.get("tracebacks", ()))


class _EndedError(Exception):
    """The episode ended in the middle of its workflow."""


class Team:
    """A workflow's handle on its episode. A fork runs the workflow again, and is given the turns that it inherited."""

    def __init__(self, live: LiveEpisode, instructions: Mapping[str, str]) -> None:
        self.live = live
        self._instructions = instructions
        self._asked = 0

    async def ask(self, role: str, *material: str, round: int = 0, speaker: str | None = None) -> Turn:
        """A turn and row of this role, which sees the task, its own instruction and the paragraphs of `material`.

        A `speaker` becomes the turn's `role`, and so picks its model.
        """
        if role not in self._instructions:
            roles = ", ".join(self._instructions)
            raise InputError(f"the {self.live.tree.agent} asks '{role}', but its roles are: {roles}")
        live, index = self.live, self._asked
        self._asked += 1
        if index < len(live.episode.turns):
            return live.episode.turns[index]
        if index >= live.tree.max_turns:
            live.end(StopReason.TURN_LIMIT)
        self._stop_if_ended()
        context = add_to_message(await live.opening(), "system", self._instructions[role])
        context = add_to_message(context, "user", "\n\n".join(filter(None, material)))
        turn = await live.generate(context, speaker or role, cut_off_ends=False)
        turn.signals |= {ROUND: round, CUT_OFF: float(live.turn_cut_off)}
        self._stop_if_ended()
        return turn

    def answer_in(self, turn: Turn) -> str | None:
        """The answer as the recipe's tool manager reads it. Without a tag, a turn that was cut off has none."""
        manager = self.live.tree.tool_manager
        return None if turn.signals[CUT_OFF] and not manager.answer_tag else manager.answer(turn.speech)

    async def score_answer(self, turn: Turn, signal: str) -> float:
        """The first verifier's score for the turn's answer, which is kept as this signal."""
        if signal not in turn.signals:
            self.live.episode.answer = self.answer_in(turn)
            await self.live.score()
            self._stop_if_ended()
            turn.signals[signal] = self.live.episode.accuracy
            if verifier_crashed(self.live.episode):
                turn.signals[CRASHED] = 1.0
        return turn.signals[signal]

    async def call_tool(self, turn: Turn, call: Call) -> str:
        """Runs a tool for the turn that was just asked for, and returns its result."""
        if not turn.results:
            await self.live.call_tools([call])
            self._stop_if_ended()
        return turn.results[0].text

    def _stop_if_ended(self) -> None:
        if self.live.done:
            raise _EndedError


class Workflow(Agent):
    """An agent that asks its roles in an order of its own. One step plays the whole episode."""

    instructions: dict[str, str] = {}  # noqa: RUF012
    """By role, what is added to its system message in place of the default."""

    @abstractmethod
    def roles(self) -> Mapping[str, str]:
        """Each role's default instruction."""

    @abstractmethod
    def turns_needed(self) -> int:
        """The most turns that `play` asks for. A recipe with a lower `agentic.max_turns` is refused."""

    @abstractmethod
    async def play(self, team: Team) -> str | None:
        """Calls the roles, and returns the episode's answer."""

    def role_names(self) -> set[str]:
        return set(self.roles())

    def check(self, setup: Setup) -> None:
        refuse_environments(setup, "its roles do not act on their own")
        if unknown := sorted(self.instructions.keys() - self.roles().keys()):
            raise ValueError(f"`instructions` names '{unknown[0]}', but the roles are: {', '.join(self.roles())}")
        if setup.max_turns < (turns := self.turns_needed()):
            raise ValueError(f"each call of a role is a turn, so agentic.max_turns must be at least {turns}")

    async def step(self, live: LiveEpisode) -> None:
        live.offer(())
        with suppress(_EndedError):
            answer = await self.play(Team(live, {**self.roles(), **self.instructions}))
            live.end(answer=answer)
            live.episode.answer = answer  # Also if it is None: the last turn may be another role's.
