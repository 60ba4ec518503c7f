"""What plugins of every kind have in common."""

from __future__ import annotations

import hashlib
import inspect
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar, Literal, NoReturn, TypeVar

from pydantic import BaseModel, ConfigDict

from verl_agentic.episode import Group, Task
from verl_agentic.errors import TrainingError

T = TypeVar("T")

State = dict[str, Any]
"""What a method remembers between steps: numbers, text, lists, tuples, dicts, tasks and episodes.

Keys that start with `_` stay in the trainer, and are not sent to the rollout workers.
"""


class Need(StrEnum):
    """What the core computes only if a plugin asks. Any other need is a name that another plugin must give."""

    FORKS = "forks"
    """Every tool must be able to follow a fork."""
    SCORING = "scoring"
    """`Tree.logprobs`."""
    OLD_LOGPROBS = "old_logprobs"
    """`old_logprobs` and `old_entropy` in `Episode.arrays` before advantages, and in `Loss.prepare`."""
    REFERENCE = "ref_logprobs"
    """`ref_logprobs` in `Episode.arrays` and in the loss."""
    CRITIC = "values"
    """`values` in `Episode.arrays`. The advantage sets `returns`, which verl's critic is trained on."""
    ENTROPY = "entropy"
    """The policy's full-vocabulary `entropy` in the loss, with its gradient."""
    CURRENT_LOGPROBS = "current_logprobs"
    """`logprobs` and `entropy` in `Loss.prepare`: a pass without gradient before each update."""
    CANDIDATES = "candidate_logprobs"
    """`candidate_logprobs` in the loss, with their gradient: the policy's at the ids of the table `candidate_ids`."""


def derive_seed(*keys: object) -> int:
    """A 31-bit seed that depends on the keys alone, in any process."""
    return int.from_bytes(hashlib.blake2b(repr(keys).encode(), digest_size=4).digest()) >> 1


def _cannot_probe(plugin: Plugin, state: State, tasks: Sequence[Task]) -> list[Group]:
    raise TrainingError(f"the {plugin} can probe only in `after_step` and `after_validation`, in the trainer")


def _cannot_make(*_: object, **__: object) -> NoReturn:
    raise TrainingError("only `before_training`, `after_step` and `after_validation` can add or preview tasks")


@dataclass(frozen=True)
class Preview:
    """How a task would start. Its environment was opened, and its verifiers were tried on an episode of no turns."""

    tokens: int = 0
    """Those of its prompt, as `data.max_prompt_length` counts them."""
    tools: Sequence[Mapping[str, Any]] = ()
    """OpenAI's schemas."""
    observation: str = ""
    """The environment's first."""
    problem: str | None = None
    """Why it cannot be played or scored."""


class _ReadOnlyState(Mapping[str, Any]):
    def __init__(self, state: State) -> None:
        self._state = state

    def __getitem__(self, key: str) -> Any:
        return self._state[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._state)

    def __len__(self) -> int:
        return len(self._state)

    def __repr__(self) -> str:
        return repr(self._state)

    def __setitem__(self, key: str, value: Any) -> NoReturn:
        raise TypeError("`context.state(self)` is read-only. Change `state` in `after_step` or `after_validation`")


@dataclass(frozen=True)
class Context:
    """Where the run stands."""

    step: int = 1
    """The training step, from 1. In validation, how many steps have been trained."""
    total_steps: int = 1
    seed: int = 0
    validating: bool = False
    states: Mapping[str, State] = field(default_factory=dict)
    """Every plugin's state, by its name. A plugin reads its own with `state`."""
    metrics: dict[str, float] = field(default_factory=dict)
    """What a plugin puts here in the trainer is logged with the step."""
    probing: bool = False
    """Whether the rollouts are those of `probe`. They are `validating` too."""
    probe: Callable[[Plugin, State, Sequence[Task]], list[Group]] = _cannot_probe
    """Rolls tasks out as validation does, but with the guides and this state for the plugin. Nothing is trained."""
    training_tasks: Sequence[Task] = ()
    """Those of the training files, and those made so far. It is empty except in `pick` and the hooks of state."""
    add_tasks: Callable[..., list[Task]] = _cannot_make
    """`add_tasks(plugin, tasks)` has later steps draw these too, and returns those that it took, with their ids.

    It leaves out repeats, near copies of held-out tasks, and any that cannot be stored, played or scored. With
    `train=False` they are only written to the run folder. `apart_from` names further files of held-out tasks.
    """
    preview: Callable[[Task], Preview] = _cannot_make
    """Shows what a task's episode would start with, for a plugin that writes tasks."""

    def state(self, plugin: Plugin) -> Mapping[str, Any]:
        """A read-only snapshot of the state that all plugins with this one's name share."""
        return _ReadOnlyState(self.states.get(plugin.name, {}))

    def rng(self, *keys: object) -> random.Random:
        """Random numbers that depend only on the run's seed, the step and the keys, which are numbers or text."""
        return random.Random(derive_seed(self.seed, self.step, self.validating, *keys))


@dataclass(frozen=True)
class Setup:
    """What a plugin can check its parameters against before the run starts."""

    group_size: int = 1
    """`actor_rollout_ref.rollout.n`."""
    tasks_per_step: int = 1
    """`data.train_batch_size`."""
    max_turns: int = 1
    plugins: Sequence[Plugin] = ()
    """Every plugin that runs beside it."""
    validates: bool = True
    """Whether the run has held-out tasks and a positive `trainer.test_freq`."""
    tasks: Sequence[Task] = ()
    """The environment's training and held-out tasks."""

    def require_groups(self) -> None:
        """Refuses groups of one, for a plugin that compares the episodes of a task."""
        if self.group_size < 2:
            raise ValueError("it compares the episodes of a task, so actor_rollout_ref.rollout.n must be at least 2")


class Plugin(BaseModel):
    """A class whose typed fields are its parameters. The docstring under a field documents it."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, defer_build=True, allow_inf_nan=False)

    kind: ClassVar[str]
    name: ClassVar[str]
    """What a recipe chooses it by. A class without a name of its own is only a base for others."""
    paper: ClassVar[str | None] = None
    evidence: ClassVar[Literal["code", "paper", "abstract"] | None] = None
    """What it was written from: the authors' code, the paper, or the abstract alone.

    A subclass in another package is listed without this and `paper`, unless it sets them.
    """

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        """An annotation makes a parameter, which would hide the `name`, flag or method that the core reads."""
        for base in cls.__mro__[1:]:
            if not is_core(base):
                continue
            for name in cls.model_fields:
                if name in vars(base)["__class_vars__"]:
                    raise TypeError(f"`{name}` of {cls.__name__} cannot be a parameter. Set it without an annotation")
                if inspect.isfunction(vars(base).get(name)):
                    raise TypeError(f"the parameter `{name}` of {cls.__name__} hides {base.__name__}.{name}. Rename it")

    def needs(self) -> set[str]:
        """`Need` members, and names that another plugin gives."""
        return set()

    def gives(self) -> set[str]:
        """The signals, labels and arrays that it supplies."""
        return set()

    def role_names(self) -> set[str]:
        """The roles that it gives turns, which `agentic.models` can cast. An agent that names none plays `policy`."""
        return set()

    def teachers(self) -> Sequence[Any]:
        """The `SideModel`s that it hands the policy's token ids. Each is checked to have the policy's vocabulary."""
        return ()

    def entropy_top_k(self) -> int:
        """Above 0, asks the generator for each sampled token's entropy, over this many of the likeliest tokens."""
        return 0

    def check(self, setup: Setup) -> None:
        """Raises ValueError, with the reason, if it cannot work in this run.

        By default it checks the plugins that it wraps. A wrapper that overrides it must check them itself, with the
        share of the group that it leaves them.
        """
        for _, value in self:
            if isinstance(value, Plugin):
                value.check(setup)

    def verifiers_for(self, task: Task) -> Sequence[Any]:
        """The `Verifier`s that score this task in place of its environment's, such as a judge for one that it made."""
        return ()

    def before_training(self, state: State, context: Context) -> None:
        """Like `after_step`, once before a run's first step. A recipe with such a plugin needs no training file."""

    def after_step(self, state: State, groups: Sequence[Group], context: Context) -> None:
        """Changes `state` in place, given the step's groups. It runs in the trainer, the state's only writer."""

    def after_validation(self, state: State, groups: Sequence[Group], context: Context) -> None:
        """The same, with the held-out groups."""

    def walk(self) -> Iterator[Plugin]:
        """Itself, and the plugins that it wraps."""
        yield self
        for _, value in self:
            if isinstance(value, Plugin):
                yield from value.walk()

    def __str__(self) -> str:
        return f"{self.kind} '{self.name}'"

    @classmethod
    def _class_mistake(cls) -> str | None:
        """A kind's own check of how a subclass is written. See `class_mistake` in `choices.py`."""
        return None

    def _instance_mistake(self) -> str | None:
        return None


def is_core(plugin: type) -> bool:
    """Whether the class is `Plugin` or one of the kinds, whose methods are the hooks."""
    return plugin.__module__.startswith(("verl_agentic.plugin.", "verl_agentic.rollout.", "verl_agentic.training."))


def overrides(plugin: Plugin, hook: str) -> bool:
    return getattr(type(plugin), hook) is not getattr(Plugin, hook)


def instances_in(value: Any, wanted: type[T]) -> Iterator[T]:
    """Those that a parameter's value is or holds, in lists, tuples and dicts at any depth."""
    if isinstance(value, wanted):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from instances_in(item, wanted)
