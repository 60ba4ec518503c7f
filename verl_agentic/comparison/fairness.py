"""What runs must have in common to be compared: their budget and their held-out tasks."""

from collections.abc import Mapping
from dataclasses import dataclass

from verl_agentic.errors import InputError


@dataclass(frozen=True)
class TrainingBudget:
    steps: int
    tasks_per_step: int
    group_size: int

    @property
    def episodes(self) -> int:
        return self.steps * self.tasks_per_step * self.group_size

    def __str__(self) -> str:
        return f"{self.steps} steps x {self.tasks_per_step} tasks x {self.group_size} episodes = {self.episodes}"


def check_budgets(budgets: Mapping[str, TrainingBudget], advice: str) -> None:
    if len({budget.episodes for budget in budgets.values()}) > 1:
        listed = "".join(f"\n  {name}: {budget}" for name, budget in budgets.items())
        raise InputError(f"the budgets are unequal:{listed}\n{advice}")


def check_held_out(digests: Mapping[str, str], advice: str) -> None:
    first = next(iter(digests), "")
    for name, digest in digests.items():
        if digest != digests[first]:
            raise InputError(f"{first} and {name} have different held-out tasks. {advice}")
