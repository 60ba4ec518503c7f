from collections.abc import Callable
from functools import partial
from typing import Any, Self

from pydantic import PositiveInt, model_validator

from verl_agentic import Environment, InfrastructureError, SideModel, Task, Turn
from verl_agentic_methods.environments._games import GameBuilder
from verl_agentic_methods.environments._guests import textarena
from verl_agentic_methods.environments._hosted import Guest, HostedEnvironment


class TextArena(GameBuilder):
    """TextArena's games, such as `Sudoku-v0`. The model's text is its move, and it is shown what is new since its last.

    The end of a game pays: what a game for one gives, but at least 0, and else 1 for a win, 0.5 for a draw and 0 for a
    loss. So running out of turns or tokens never beats losing. The seed chooses the model's seat.

    Games that would call a model on OpenRouter are refused, and NLTK's word lists are never downloaded for you.
    """

    name = "textarena"
    paper = "arXiv 2504.11442"
    evidence = "code"

    players: PositiveInt = 1
    """How many play, the policy included."""
    opponent: SideModel | None = None
    """The model that plays all other seats, greedily."""
    opponent_tokens: PositiveInt = 256
    """The most tokens of an opponent's move."""

    @model_validator(mode="after")
    def _fills_the_seats(self) -> Self:
        if (self.players > 1) != (self.opponent is not None):
            raise ValueError("a game for several needs both `players` and an `opponent`")
        return self

    def preparation(self) -> Callable[[], None]:
        return partial(textarena.prepare, self.game)

    def factory(self, task: Task, seed: int) -> Callable[[], Any]:
        return partial(textarena.Game, self.game_of(task), self.kwargs, seed, self.players)

    def build(self, tools: Environment, task: Task, seed: int) -> Environment:
        return _Match(tools, self.guest(task, seed), self)


class _Match(HostedEnvironment):
    def __init__(self, inner: Environment, guest: Guest, arena: TextArena) -> None:
        super().__init__(inner, guest)
        self._arena = arena

    async def ask(self, turn: Turn | None, method: str, *arguments: Any) -> dict[str, Any]:
        """Plays the opponents' moves, until it is the policy's turn again."""
        answer = await self.guest.call(turn, method, *arguments)
        while (messages := answer.get("opponent")) and self._arena.opponent:
            move = await self._arena.opponent.chat(messages, max_tokens=self._arena.opponent_tokens)
            answer = await self.guest.call(turn, "step", move)
        if turn is None and answer["done"]:
            raise InfrastructureError(f"{self._arena}: its opponent ended the game before the policy's first move")
        return answer
