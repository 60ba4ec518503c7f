"""Builds a plugin from a recipe's `{name: NAME, ...}`, and refuses one that is chosen or written wrongly."""

import difflib
import inspect
import json
import shlex
from collections.abc import Callable, Mapping, Set
from typing import Annotated, Any, ClassVar, Self, TypeVar, get_args, get_origin

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SkipValidation,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
)
from pydantic.fields import FieldInfo
from pydantic.json_schema import SkipJsonSchema

from verl_agentic.errors import InputError, nearest
from verl_agentic.plugin.base import Plugin, is_core
from verl_agentic.plugin.registry import Registry
from verl_agentic.plugin.threads import async_mismatch

T = TypeVar("T")

Choice = dict[str, Any]
"""A plugin's `name` and its parameters."""
Derived = Annotated[T, SkipValidation, SkipJsonSchema(), Field(exclude=True)]
"""A section's field that is no key of a recipe, but is worked out from others."""
_PLAIN_OR_ASYNC = {"verify"}
# Close enough to catch `after_steps` and `mesure`, but to leave alone a helper such as `measure_turn`.
_MISSPELLING_SIMILARITY = 0.85


def chosen(name: str) -> Any:
    """The default of a field that holds a plugin. If the field is a list, a recipe may also give it a single one."""
    return Field({"name": name}, validate_default=True)


class Section(BaseModel):
    """Keys of a recipe, typed."""

    model_config = ConfigDict(
        extra="forbid",
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        defer_build=True,
    )
    prefix: ClassVar[str] = "agentic"

    @classmethod
    def key_fields(cls) -> dict[str, FieldInfo]:
        """The fields that a recipe can set."""
        return {name: field for name, field in cls.model_fields.items() if not field.exclude}

    @classmethod
    def read(cls, values: Mapping[str, Any], registry: Registry | None, prefixes: Mapping[str, str] = {}) -> Self:
        """Raises InputError, with the full key. `prefixes` has those of the keys that were set in another section.

        Without a registry it only checks types, and what it returns holds choices in place of plugins.
        """
        context = {"registry": registry, "prefixes": prefixes}
        try:
            return cls.model_validate(values, strict=True, context=context)
        except ValidationError as error:
            raise InputError(describe_errors(error, lambda name: prefixes.get(name, cls.prefix))) from None

    @field_validator("*", mode="wrap")
    @classmethod
    def _build_plugins(cls, value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        name = str(info.field_name)
        field = cls.model_fields[name]
        if not (base := plugin_type(field)) or not info.context:
            return validate(value)
        if value is None and field.default is None:
            return None
        is_list = get_origin(field.annotation) is list
        single = not is_list or (isinstance(field.default, dict) and not isinstance(value, list))
        (_ONE if single else _MANY).validate_python(value, strict=True)
        if (registry := info.context["registry"]) is None:
            return value
        key = f"{info.context['prefixes'].get(name, cls.prefix)}.{name}"
        keyed = {key: value} if single else {f"{key}.{index}": choice for index, choice in enumerate(value)}
        plugins = [_build_as(base, registry, choice, key) for key, choice in keyed.items()]
        return plugins if is_list else plugins[0]


_Given = Annotated[Choice, WrapValidator(lambda value, check: value if isinstance(value, Plugin) else check(value))]
_ONE: TypeAdapter[Any] = TypeAdapter(_Given)
_MANY: TypeAdapter[Any] = TypeAdapter(list[_Given])


def plugin_type(field: FieldInfo) -> type[Plugin] | None:
    """The kind of plugin that a field takes one of, one or none of, or a list of."""
    wrapped = get_origin(field.annotation) is list or get_args(field.annotation)[1:] == (type(None),)
    annotation = get_args(field.annotation)[0] if wrapped else field.annotation
    return annotation if isinstance(annotation, type) and issubclass(annotation, Plugin) else None


def _build_as(base: type[Plugin], registry: Registry, choice: Choice | Plugin, key: str) -> Plugin:
    plugin = choice if isinstance(choice, Plugin) else build_plugin(registry, base.kind, choice, key)
    if not isinstance(plugin, base):
        raise InputError(f"{key}: the {plugin} is not a {base.__name__.lower()}")
    return plugin


def build_plugin(registry: Registry, kind: str, choice: Any, key: str) -> Plugin:
    """Builds the plugin that a recipe chose at `key`, with those that it wraps."""
    if isinstance(choice, str):
        choice = {"name": choice}
    if not isinstance(choice, Mapping) or not isinstance(choice.get("name"), str):
        raise InputError(f"{key}: expected a {kind} as {{name: NAME, ...}}, got {choice!r}")
    try:
        plugin = registry.find(kind, choice["name"])
    except InputError as error:
        raise InputError(f"{key}.name: {error}") from None
    if mistake := class_mistake(plugin):
        raise InputError(f"{key}: the {kind} '{plugin.name}' {mistake}")
    parameters = {name: value for name, value in choice.items() if name != "name"}
    for name, value in parameters.items():
        if not (field := plugin.model_fields.get(name)):
            hint = nearest(str(name), plugin.model_fields)
            raise InputError(f"{key}.{name}: the {kind} '{plugin.name}' has no such parameter. {hint}")
        if inner := plugin_type(field):
            default = field.get_default(call_default_factory=True)
            if isinstance(value, Mapping) and "name" not in value and isinstance(default, Plugin):
                value = {"name": default.name, **default.model_dump(exclude_unset=True), **value}
            parameters[name] = build_plugin(registry, inner.kind, value, f"{key}.{name}")
    _require_parameters(plugin, parameters, key)
    try:
        built = plugin(**parameters)
    except ValidationError as error:
        raise InputError(describe_errors(error, lambda name: key)) from None
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
    for name, value in parameters.items():
        if isinstance(value, bool) and type(getattr(built, name)) in (int, float):  # pydantic takes true for 1.
            raise InputError(f"{key}.{name}: expected a number, got {str(value).lower()}")
    if mistake := instance_mistake(built):
        raise InputError(f"{key}: the {built} {mistake}")
    return built


def _require_parameters(plugin: type[Plugin], given: Mapping[str, Any], key: str) -> None:
    """Shows the line to write for each missing parameter whose field has `examples`, such as a judge's model."""
    lines = []
    for name, field in plugin.model_fields.items():
        if field.is_required() and field.examples and given.get(name) is None:
            lines.append(f"{key}.{name}: the {plugin.kind} '{plugin.name}' needs it. {field.description or ''}")
            lines.append("It has no default. Write it beside the plugin's name, or add to the command:")
            values = (each if isinstance(each, str) else json.dumps(each) for each in field.examples)
            lines.append("  " + "\n  or ".join(shlex.quote(f"{key}.{name}={value}") for value in values))
    if lines:
        raise InputError("\n".join(lines))


def describe_errors(error: ValidationError, prefix_of: Callable[[str], str]) -> str:
    """pydantic's errors, a line each, under their full keys."""
    lines = []
    for item in error.errors():
        got = "" if item["type"] in ("missing", "value_error") else f", got {item['input']!r}"
        names = [str(name) for name in item["loc"] if "[" not in str(name)]  # A union adds its members' types.
        key = ".".join([prefix_of(names[0] if names else ""), *names])
        lines.append(f"{key}: {item['msg'].removeprefix('Value error, ')}{got}")
    return "\n".join(lines)


def class_mistake(plugin: type[Plugin]) -> str | None:
    """What is wrong with the class, as the end of a sentence that starts by naming it."""
    hooks = _methods(plugin, from_core=True)
    own = _methods(plugin, from_core=False)
    inherited = [name for name in hooks if name not in own]
    for name in sorted(own.keys() - hooks.keys()):
        if meant := difflib.get_close_matches(name, inherited, n=1, cutoff=_MISSPELLING_SIMILARITY):
            return f"defines `{name}`, which is never called. Did you mean `{meant[0]}`? Start a helper's name with _"
    if unwritten := sorted(plugin.__abstractmethods__):
        return f"must define {', '.join(unwritten)}"
    if mistake := plugin._class_mistake():
        return mistake
    for name in sorted(own.keys() & hooks.keys()):
        if mistake := _override_mistake(name, own[name], hooks[name]):
            return mistake
    for name, field in plugin.model_fields.items():
        if any(map(_mentions_plugin, get_args(field.annotation))):
            return f"cannot wrap plugins in `{name}`. Give each a parameter whose type is just its kind"
    return None


def instance_mistake(plugin: Plugin) -> str | None:
    """The same, for what shows only once it has its parameters."""
    for hook, names in {"needs": plugin.needs(), "gives": plugin.gives()}.items():
        if not isinstance(names, Set):
            return f"must return a set from `{hook}`, not {names!r}"
    return plugin._instance_mistake()


def _methods(plugin: type[Plugin], from_core: bool) -> dict[str, Callable[..., Any]]:
    """The public methods that its kind declares, or else those that its author and its other bases wrote."""
    bases = [base for base in reversed(plugin.__mro__) if base not in Plugin.__mro__[1:]]
    return {
        name: value
        for base in bases
        if is_core(base) == from_core
        for name, value in vars(base).items()
        if inspect.isfunction(value) and not name.startswith("_")
    }


def _override_mistake(name: str, own: Callable[..., Any], hook: Callable[..., Any]) -> str | None:
    arguments = list(inspect.signature(hook).parameters)
    signature = inspect.signature(own, follow_wrapped=False)
    optional = dict.fromkeys({"environment", "tree"} & signature.parameters.keys() if name == "verify" else ())
    try:
        signature.bind(*arguments, **optional)
    except TypeError:
        return f"must define {name}({', '.join(arguments)})"
    return None if name in _PLAIN_OR_ASYNC else async_mismatch(name, own, hook)


def _mentions_plugin(annotation: Any) -> bool:
    is_plugin = isinstance(annotation, type) and issubclass(annotation, Plugin)
    return is_plugin or any(map(_mentions_plugin, get_args(annotation)))
