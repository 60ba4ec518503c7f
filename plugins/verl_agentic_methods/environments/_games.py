"""What collections of games have in common: a recipe or a task names the game."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from verl_agentic import InputError, Task
from verl_agentic_methods._shared.tasks import column
from verl_agentic_methods.environments._hosted import HostedBuilder


class GameBuilder(HostedBuilder):
    game: str | None = None
    """The game's id. A task's `game` column replaces it."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Further arguments for the package's `make`."""

    def game_of(self, task: Task) -> str:
        if not (game := str(column(task, "game", None) or self.game or "").strip()):
            raise InputError(f"name a `game` in the recipe, or in a column of task {task.id}")
        return game

    def trial_tasks(self, tasks: Sequence[Task]) -> Sequence[Task]:
        return list({self.game_of(task): task for task in tasks}.values())
