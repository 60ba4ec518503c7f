"""The order in which training draws its tasks."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from verl_agentic.episode import Task
from verl_agentic.plugin.base import derive_seed
from verl_agentic.runs.files import check_version

VERSION = 1


@dataclass
class _Place:
    """Where one environment's stream stands. Its lists hold the ids of tasks that were made during the run."""

    epoch: int = 0
    start: int = 0
    """How many tasks the earlier epochs had."""
    in_epoch: list[str] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)
    """Those that have not been drawn yet, the newest first."""
    known: list[str] = field(default_factory=list)
    waiting_is_next: bool = True


class TaskOrder(Iterator[Task]):
    """An endless stream that mixes environments by weight, and goes through each one's tasks epoch by epoch.

    Tasks that were made during the run take every other draw until each has had one, and then join the next epoch.
    verl saves its state as it would a data loader's.
    """

    def __init__(
        self, tasks: Mapping[str, Sequence[Task]], weights: Mapping[str, float], seed: int, shuffle: bool
    ) -> None:
        self._files = dict(tasks)
        self._made: dict[str, dict[str, Task]] = {name: {} for name in tasks}
        self._weights = {name: weights[name] for name in tasks}
        self._seed, self._shuffle = seed, shuffle
        self._drawn = dict.fromkeys(tasks, 0)
        self._drawn_at_these_weights = dict.fromkeys(tasks, 0)
        self._places = {name: _Place() for name in tasks}
        self._epochs: dict[str, list[Task]] = {}

    @property
    def tasks(self) -> list[Task]:
        return [task for name, own in self._files.items() for task in (*own, *self._made[name].values())]

    @property
    def file_tasks(self) -> list[Task]:
        return [task for own in self._files.values() for task in own]

    def __len__(self) -> int:
        return sum(map(len, (*self._files.values(), *self._made.values())))

    def set_made(self, tasks: Sequence[Task]) -> None:
        """Gives it all the tasks that have been made so far."""
        begun = [name for name, place in self._places.items() if self._files[name] or place.known]
        progress = min((self._drawn_at_these_weights[name] / self._weights[name] for name in begun), default=0)
        for name, place in self._places.items():
            made = self._made[name] = {task.id: task for task in tasks if task.environment == name}
            known = set(place.known)
            new = [id for id in made if id not in known]
            place.known, place.waiting = place.known + new, [id for id in new + place.waiting if id in made]
            if name not in begun:  # It would otherwise take every draw until it had caught up.
                self._drawn_at_these_weights[name] = round(progress * self._weights[name])

    def __next__(self) -> Task:
        # The environment that lags furthest behind its share goes next.
        names = [name for name in self._files if self._files[name] or self._made[name]]
        name = min(names, key=lambda name: (self._drawn_at_these_weights[name] + 0.5) / self._weights[name])
        self._drawn_at_these_weights[name] += 1
        place = self._places[name]
        if place.waiting and (place.waiting_is_next or not self._files[name]):
            place.waiting_is_next = False
            return self._made[name][place.waiting.pop(0)]
        place.waiting_is_next = True
        task = self._epoch(name)[self._drawn[name] - place.start]
        self._drawn[name] += 1
        return task

    def _epoch(self, name: str) -> list[Task]:
        """The tasks of the epoch that the next draw falls in, in their order."""
        place, files, made = self._places[name], self._files[name], self._made[name]
        if name not in self._epochs:
            place.in_epoch = [id for id in place.in_epoch if id in made]
        while self._drawn[name] - place.start >= (size := len(files) + len(place.in_epoch)):
            waiting = set(place.waiting)
            place.epoch, place.start = place.epoch + 1, place.start + size
            place.in_epoch = [id for id in made if id not in waiting]
            self._epochs.pop(name, None)
        if name not in self._epochs:
            self._epochs[name] = order = [*files, *(made[id] for id in place.in_epoch)]
            if self._shuffle:
                random.Random(derive_seed(self._seed, name, place.epoch)).shuffle(order)
        return self._epochs[name]

    def state_dict(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "drawn": dict(self._drawn),
            "weights": dict(self._weights),
            "drawn_at_these_weights": dict(self._drawn_at_these_weights),
            "places": {name: asdict(place) for name, place in self._places.items() if place.known},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if "drawn" not in state:  # A checkpoint of stock verl has a data loader's state, and the order starts afresh.
            return
        check_version(state, VERSION, "the checkpoint's data.pt")
        self._drawn |= {name: count for name, count in state["drawn"].items() if name in self._drawn}
        self._places = {name: _Place(**state.get("places", {}).get(name, {})) for name in self._places}
        self._epochs.clear()
        # Under other weights the mixing starts anew, or a new environment would take every task until it caught up.
        if state["weights"] == self._weights:
            self._drawn_at_these_weights = dict(state["drawn_at_these_weights"])
