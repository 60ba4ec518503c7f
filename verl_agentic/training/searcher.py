"""The `Searcher` kind, which improves an agent by trying changes to it, and the handles that it is given."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, ClassVar

from verl_agentic.episode import Group, Task
from verl_agentic.errors import InputError, TrainingError
from verl_agentic.plugin.base import Context, Plugin, Setup, State
from verl_agentic.rollout.config import RolloutConfig
from verl_agentic.rollout.live import Agent
from verl_agentic.rollout.overrides import Overrides, overridden, value_in
from verl_agentic.training.task_order import TaskOrder

Noise = Sequence[tuple[int, float]]
"""A change to the weights: the sum of standard normal vectors, each given by its seed and its factor."""


@dataclass(frozen=True)
class Settings:
    """The part of the recipe that a searcher may override."""

    _recipe: RolloutConfig
    tasks_per_step: int
    """`data.train_batch_size`."""
    budget: int
    """How many times a step may play a task. That makes as many episodes as a step of RL has."""

    @property
    def agent(self) -> Agent:
        """The first environment's."""
        return next(iter(self._recipe.environments.values())).agent

    def __getitem__(self, key: str) -> Any:
        """The recipe's value for a key under `agentic`. Raises InputError if that cannot be overridden."""
        first, *others = (value_in(self._recipe, each, key) for each in self._recipe.environments.values())
        if any(other != first for other in others):
            raise InputError(f"the environments differ in {key}, and a search gives them all one value")
        return first

    def check(self, overrides: Overrides) -> None:
        """Raises InputError, with the reason, unless the recipe can run with these values."""
        recipe = overridden(self._recipe, overrides)
        if needs := recipe.needs() - self._recipe.needs():
            raise InputError(f"the run was started without {', '.join(sorted(needs))}")
        for environment in recipe.environments.values():
            roots = (*environment.own_plugins(), *recipe.shared_plugins())
            plugins = [inner for root in roots for inner in root.walk()]
            setup = Setup(max(1, self.budget // self.tasks_per_step), self.tasks_per_step, environment.max_turns)
            for plugin in (environment.agent, recipe.validation.strategy):
                try:
                    plugin.check(replace(setup, plugins=plugins))
                except ValueError as error:
                    raise InputError(f"the {plugin} cannot run: {error}") from None


@dataclass
class Trials:
    """A searcher's handle on one step. It reaches training tasks only."""

    settings: Settings
    notify: Callable[[str], None]
    """Tells the user something."""
    adopted: Overrides
    """What validation and `eval` use. A searcher sets it to the best that it has found."""
    _order: TaskOrder
    _roll_out: Callable[[Sequence[Task], Overrides], list[Group]]
    _shift: Callable[[Noise, bool], None]
    played: list[Group] = field(default_factory=list)
    """The step's groups so far, all of which the run folder gets."""
    _perturbed: bool = False

    @property
    def tasks(self) -> list[Task]:
        """All training tasks."""
        return self._order.tasks

    @property
    def left(self) -> int:
        """How many more tasks this step may play."""
        return self.settings.budget - len(self.played)

    def draw(self, count: int) -> list[Task]:
        """The next tasks in the run's order."""
        return list(islice(self._order, count))

    def play(self, tasks: Sequence[Task], overrides: Overrides | None = None, noise: Noise = ()) -> list[Group]:
        """Rolls tasks out as validation does, with these values in place of the recipe's and this noise in the weights.

        Within a step, the same tasks in the same order get the same seeds. Episodes get the label `overrides`.
        """
        if len(tasks) > self.left:
            raise TrainingError(f"the searcher asked for {len(tasks)} tasks, with {self.left} left in this step")
        overrides = overrides or {}
        if noise or self._perturbed:
            self._shift(noise, False)
            self._perturbed = bool(noise)
        groups = self._roll_out(tasks, overrides) if tasks else []
        labels = {name: value for name, value in {"overrides": dict(overrides), "noise": list(noise)}.items() if value}
        for episode in (episode for group in groups for episode in group.episodes):
            episode.labels |= labels
        self.played += groups
        return groups

    def move(self, noise: Noise) -> None:
        """Adds this noise to the weights for good, after taking out any that was only played with."""
        if noise or self._perturbed:
            self._shift(noise, True)
            self._perturbed = False


class Searcher(Plugin):
    """Spends each step's episodes on trying other prompts, settings or weights."""

    kind: ClassVar[str] = "searcher"
    needs_loss: ClassVar[bool] = False
    """Whether it returns groups to train on."""
    adds_noise: ClassVar[bool] = False
    """Whether it changes the weights by noise, which not every engine can do."""

    def check_settings(self, settings: Settings, tasks: Sequence[Task]) -> None:
        """Raises ValueError or InputError, with the reason, if it cannot search on these training tasks."""

    @abstractmethod
    def search(self, state: State, trials: Trials, context: Context) -> Sequence[Group] | None:
        """Searches for one step, and changes `state` in place. Any groups that it returns go to the recipe's loss."""
