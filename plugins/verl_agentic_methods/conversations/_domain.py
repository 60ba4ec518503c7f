"""A support domain in τ²-bench's format: a written policy, tools over a database, and tasks."""

import json
import threading
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from cachetools import LRUCache
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from verl_agentic import Call, InfrastructureError, Result, ToolSpec

Author = Literal["user", "assistant"]
Check = Literal["DB", "ENV_ASSERTION", "ACTION", "COMMUNICATE", "NL_ASSERTION"]
Act = tuple[Author, Call]


class _Part(BaseModel):
    @field_validator("*", mode="before")
    @classmethod
    def _null_is_the_default(cls, value: Any, info: Any) -> Any:
        field = cls.model_fields[info.field_name]
        return field.get_default(call_default_factory=True) if value is None and not field.is_required() else value


class Action(_Part):
    """A call of the reference solution."""

    name: str
    arguments: dict[str, Any] = {}
    requestor: Author = "assistant"
    compare_args: list[str] | None = None

    def matches(self, call: Call) -> bool:
        keys = {*self.arguments, *call.arguments} if self.compare_args is None else self.compare_args
        return call.name == self.name and all(call.arguments.get(key) == self.arguments.get(key) for key in keys)


class Criteria(_Part):
    model_config = ConfigDict(extra="forbid")

    actions: list[Action] | None = None
    """With none, as opposed to an empty list, the database may end in any state."""
    env_assertions: list[dict[str, Any]] = []
    communicate_info: list[str] = []
    nl_assertions: list[str] = []
    reward_basis: list[Check] = ["DB", "COMMUNICATE"]

    @property
    def checks(self) -> list[Check]:
        """Those of the basis that an episode could fail."""
        given = {
            "DB": self.actions is not None or self.env_assertions,
            "ENV_ASSERTION": self.env_assertions,
            "ACTION": self.actions,
            "COMMUNICATE": self.communicate_info,
            "NL_ASSERTION": self.nl_assertions,
        }
        return [check for check in self.reward_basis if given[check]]


class Case(_Part):
    """One of a domain's tasks."""

    id: str = Field(coerce_numbers_to_str=True)
    user_scenario: dict[str, Any] | str
    ticket: str | None = None
    initial_state: dict[str, Any] = {}
    evaluation_criteria: Criteria
    user_tools: list[str] | None = None


class Outcome(NamedTuple):
    fingerprint: Hashable
    assertions_hold: bool


class World(ABC):
    """A domain's database in one episode."""

    @abstractmethod
    def call(self, author: Author, call: Call) -> Result: ...

    @abstractmethod
    def fingerprint(self) -> Hashable:
        """Equal for equal databases."""

    @abstractmethod
    def holds(self, assertion: Mapping[str, Any]) -> bool: ...


class Domain(ABC):
    """Its methods block, so call them on a thread."""

    policy: str
    specs: dict[Author, list[ToolSpec]]
    guidelines: str | None = None
    """Its own instructions for a user model."""

    def __init__(self, tasks_file: Path) -> None:
        self.tasks_file = tasks_file
        cases = read_json(tasks_file)
        try:
            self._cases = {str(case["id"]): case for case in cases}
        except (KeyError, TypeError):
            raise ValueError(f"{tasks_file} must hold a list of tasks, each with an `id`") from None
        if len(self._cases) < len(cases):
            raise ValueError(f"{tasks_file} has two tasks with one `id`")
        self._outcomes: LRUCache[str, Outcome] = LRUCache(4096)
        self._scoring = threading.Lock()

    @abstractmethod
    def start(self, initial_state: Mapping[str, Any]) -> World: ...

    @abstractmethod
    def may_write(self, tool: str) -> bool: ...

    def case(self, id: str) -> Case:
        """Raises ValueError if it has no such task, or one that cannot be played."""
        if id not in self._cases:
            raise ValueError(f"{self.tasks_file} has no task '{id:.80}'. Its first is '{next(iter(self._cases), '')}'")
        where = f"{self.tasks_file}, task '{id}'"
        try:
            case = Case.model_validate(self._cases[id])
        except ValidationError as error:
            raise ValueError(f"{where}: {first_problem(error)}") from None
        if case.initial_state.get("message_history") or case.user_tools is not None:
            raise ValueError(f"{where}: `message_history` and `user_tools` are not supported")
        if not case.evaluation_criteria.checks:
            raise ValueError(f"{where}: its `reward_basis` has nothing to check, so every episode would score 1")
        tools = {spec.name for specs in self.specs.values() for spec in specs}
        if unknown := [each.name for each in case.evaluation_criteria.actions or () if each.name not in tools]:
            raise ValueError(f"{where}: the action '{unknown[0]}' is none of the tools")
        return case

    def writes(self, acts: Sequence[Act]) -> list[Act]:
        return [(author, call) for author, call in acts if self.may_write(call.name)]

    @cached_property
    def untouched(self) -> World:
        """For the episodes that have only read so far. A copy of retail's database for each would fill the memory."""
        return self.start({})

    def world_after(self, case: Case, acts: Sequence[Act]) -> World:
        try:
            world = self.start(case.initial_state)
        except Exception as error:
            raise InfrastructureError(f"task '{case.id}' cannot be set up: {type(error).__name__}: {error}") from error
        for author, call in self.writes(acts):
            world.call(author, call)
        return world

    def outcome(self, case: Case, acts: Sequence[Act]) -> Outcome:
        """Remembered, as a group's episodes and the reference mostly make the same writes."""
        writes = [(author, call.name, dict(call.arguments)) for author, call in self.writes(acts)]
        key = json.dumps([case.id, case.initial_state, case.evaluation_criteria.env_assertions, writes], sort_keys=True)
        with self._scoring:
            if key not in self._outcomes:
                world = self.world_after(case, acts)
                assertions = case.evaluation_criteria.env_assertions
                self._outcomes[key] = Outcome(world.fingerprint(), all(map(world.holds, assertions)))
            return self._outcomes[key]


def read_text(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise ValueError(f"{file} cannot be read: {getattr(error, 'strerror', error)}") from None


def read_json(file: Path) -> Any:
    try:
        return json.loads(read_text(file))
    except json.JSONDecodeError as error:
        raise ValueError(f"{file} is not valid JSON: {error}") from None


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    message = problem["msg"].removeprefix("Value error, ")
    return f"{'.'.join(map(str, problem['loc']))}: {message}" if problem["loc"] else message


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy in which objects are merged at every depth, and other values replaced."""
    both = {key for key in changes if isinstance(changes[key], Mapping) and isinstance(base.get(key), Mapping)}
    return {**base, **changes, **{key: merged(base[key], changes[key]) for key in both}}
