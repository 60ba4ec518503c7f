"""The `Tool` kind, a tool's state in one episode, and typed functions as tools."""

from __future__ import annotations

import copy
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    create_model,
    model_validator,
)

from verl_agentic.episode import Call, Result, Task
from verl_agentic.errors import CallError
from verl_agentic.plugin.base import Plugin
from verl_agentic.plugin.threads import async_mismatch, call_in_thread


@dataclass(frozen=True)
class ToolSpec:
    """What the model is told about one thing that it can call."""

    name: str
    description: str
    parameters: Mapping[str, Any]
    """A JSON Schema for the arguments."""

    def as_openai(self) -> dict[str, Any]:
        function = {"name": self.name, "description": self.description, "parameters": dict(self.parameters)}
        return {"type": "function", "function": function}


class ToolSession:
    """A tool's state in one episode."""

    opening: str | None = None
    """An environment's first observation, which is added to the prompt."""
    opening_images: Sequence[Any] = ()
    """Shown after it."""
    state: str | None = None
    """A key for an environment's first state."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in ("call", "copy", "close"):
            own = vars(cls).get(name)
            if inspect.isfunction(own) and (mistake := async_mismatch(name, own, getattr(ToolSession, name))):
                raise TypeError(f"{cls.__name__} {mistake}")

    async def call(self, call: Call) -> Result | str:
        """Runs a call. Its arguments are as the model wrote them, and have not been checked against the schema.

        The model is shown any exception, except that InfrastructureError or a failed connection fails the episode.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `call`")

    async def copy(self) -> ToolSession:
        """An independent session in the same state, for a tool that forks by `copy`. By default, a deep copy."""
        return copy.deepcopy(self)

    async def close(self) -> None:
        """Frees what it holds. It is called however the episode ends."""


class Tool(Plugin):
    """An action. A stateless one defines `run`, with typed arguments; one with state defines `setup` and `open`."""

    kind: ClassVar[str] = "tool"
    is_environment: ClassVar[bool] = False
    """Whether its session opens with the episode, rather than at its first call. It then needs no verifier."""
    images_are_optional: ClassVar[bool] = False
    """Whether a model that cannot see gets its results' text alone. Otherwise such a model stops the run."""

    timeout: PositiveFloat = 30.0
    """Seconds after which a call gives a timeout observation."""
    concurrency: PositiveInt = 64
    """The most calls that run at once in a rollout worker."""
    retries: NonNegativeInt = 2
    """Further attempts after the infrastructure fails. A call to a tool with state is never repeated."""
    backoff: NonNegativeFloat = 0.5
    """Seconds before the first retry; each later one waits twice as long."""
    cache: NonNegativeInt = 0
    """How many results to keep, for a tool whose result depends on its arguments alone."""

    @model_validator(mode="after")
    def _caches_no_state(self) -> Self:
        if self.cache and self.forks() != "stateless":
            raise ValueError("`cache` cannot apply: this tool's results depend on its state")
        return self

    @classmethod
    def _class_mistake(cls) -> str | None:
        if not hasattr(cls, "run") and (cls.setup is Tool.setup or cls.open is Tool.open):
            return "must define `run`, or `setup` and `open`"
        return None

    def _instance_mistake(self) -> str | None:
        if self.forks() not in ("stateless", "copy", "replay", "never"):
            return f"must return 'stateless', 'copy', 'replay' or 'never' from `forks`, not {self.forks()!r}"
        return None

    def timeout_is_failure(self) -> bool:
        """Whether a timeout fails the episode, rather than being shown to the model.

        That is right where only the infrastructure can make a call slow, as with a search server.
        """
        return False

    def forks(self) -> Literal["stateless", "copy", "replay", "never"]:
        """How a fork gets its state: there is none, from `ToolSession.copy`, by repeating the calls, or not at all."""
        return "stateless" if type(self).open is Tool.open else "never"

    async def setup(self) -> Sequence[ToolSpec]:
        """Loads or connects, once in each rollout worker, and says what can be called."""
        return [self._function.spec]

    async def teardown(self) -> None:
        """Undoes `setup`."""

    async def open(self, task: Task, seed: int) -> ToolSession:
        """A new session. All episodes of a group get the same seed."""
        return _FunctionSession(self._function)

    @cached_property
    def _function(self) -> TypedFunction:
        if not (run := getattr(self, "run", None)):
            raise TypeError(f"{self} must define `run`, or `setup` and `open`")
        return TypedFunction(run, name=self.name)


@dataclass
class _FunctionSession(ToolSession):
    function: TypedFunction

    async def call(self, call: Call) -> Result | str:
        return await self.function.call(call.arguments)


class TypedFunction:
    """A Python function that the model can call. Its docstring describes it, and its annotations check arguments."""

    spec: ToolSpec

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        name = name or function.__name__
        parameters = inspect.signature(function, eval_str=True).parameters.values()
        # Under a name of our own, an argument may be called `json`, `schema` or `_id`, which pydantic reserves.
        fields: dict[str, Any] = {f"argument_{parameter.name}": _field(parameter, name) for parameter in parameters}
        config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)
        self._function = function
        self._arguments = create_model("Arguments", __config__=config, **fields)
        schema = self._arguments.model_json_schema()
        for part in (schema, *schema["properties"].values()):
            part.pop("title", None)
        schema.pop("additionalProperties")
        self.spec = ToolSpec(name, inspect.getdoc(function) or "", schema)

    async def call(self, arguments: Mapping[str, Any]) -> Result | str:
        from PIL.Image import Image

        try:
            checked = self._arguments.model_validate(arguments)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors())
            raise CallError(f"wrong arguments for {self.spec.name} ({'; '.join(problems)})") from None
        values = {key.removeprefix("argument_"): value for key, value in vars(checked).items()}
        value = await call_in_thread(partial(self._function, **values), interrupt=True)
        if isinstance(value, Image):
            return Result("", images=[value])
        return value if isinstance(value, Result | str) else json.dumps(value, ensure_ascii=False, default=str)


def _field(parameter: inspect.Parameter, function: str) -> tuple[Any, Any]:
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise TypeError(f"a model gives arguments by name, which '{parameter}' of {function} does not allow")
    annotation: Any = str if parameter.annotation is parameter.empty else parameter.annotation
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[annotation, Field(alias=parameter.name)], default
