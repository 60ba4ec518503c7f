"""A typed Python function as something that the model can call."""

import inspect
import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any

from pydantic import ConfigDict, Field, ValidationError, create_model

from verl_agentic.episode import Result
from verl_agentic.errors import CallError
from verl_agentic.plugin.tool import ToolSpec
from verl_agentic.threads import call_in_thread


class TypedFunction:
    """Takes the description from the docstring and the schema from the annotations, and checks arguments by it."""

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
        try:
            checked = self._arguments.model_validate(arguments)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors())
            raise CallError(f"wrong arguments for {self.spec.name} ({'; '.join(problems)})") from None
        values = {key.removeprefix("argument_"): value for key, value in vars(checked).items()}
        value = await call_in_thread(partial(self._function, **values), interrupt=True)
        return value if isinstance(value, Result | str) else json.dumps(value, ensure_ascii=False, default=str)


def _field(parameter: inspect.Parameter, function: str) -> tuple[Any, Any]:
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise TypeError(f"a model gives arguments by name, which '{parameter}' of {function} does not allow")
    annotation: Any = str if parameter.annotation is parameter.empty else parameter.annotation
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[annotation, Field(alias=parameter.name)], default
