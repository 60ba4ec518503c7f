"""Changes to a recipe's prompts, agent and limits while it runs: what a searcher tries, and what it has found."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from verl_agentic.errors import InputError, nearest
from verl_agentic.plugin.base import Plugin
from verl_agentic.plugin.choices import describe_errors
from verl_agentic.rollout.config import EnvironmentConfig, EnvironmentKeys, RolloutConfig

Config = TypeVar("Config", bound=RolloutConfig)
P = TypeVar("P", bound=Plugin)

Overrides = Mapping[str, Any]
"""Values by their keys under `agentic`, such as `system_prompt` or `agent.instructions.critic`."""
OVERRIDES = "$overrides"
"""The name under which they are kept among the plugins' states, and so reach workers, checkpoints and `eval`."""

_PLAIN = ("system_prompt", "max_turns", "max_turn_tokens")
_AGENT, _STRATEGY = "agent.", "validation.strategy."


def overridden(recipe: Config, overrides: Overrides) -> Config:
    """A copy with these values in every environment. Tools and rewards cannot be changed, so scores stay comparable."""
    if not overrides:
        return recipe
    for key in overrides:
        _check_key(key)
    plain = {key: value for key, value in overrides.items() if key in _PLAIN}
    EnvironmentKeys.read(plain, None)
    environments = {
        name: environment.model_copy(update=plain | {"agent": _changed(environment.agent, _AGENT, overrides)})
        for name, environment in recipe.environments.items()
    }
    strategy = _changed(recipe.validation.strategy, _STRATEGY, overrides)
    validation = recipe.validation.model_copy(update={"strategy": strategy})
    return recipe.model_copy(update={"environments": environments, "validation": validation})


def value_in(recipe: RolloutConfig, environment: EnvironmentConfig, key: str) -> Any:
    """The value that overriding the key would replace. It is None for an item that a mapping doesn't have yet."""
    _check_key(key)
    if key in _PLAIN:
        return getattr(environment, key)
    prefix, plugin = (_AGENT, environment.agent) if key.startswith(_AGENT) else (_STRATEGY, recipe.validation.strategy)
    name, item = _parameter(plugin, prefix, key)
    return getattr(plugin, name).get(item) if item else getattr(plugin, name)


def _check_key(key: str) -> None:
    if key not in _PLAIN and not key.startswith((_AGENT, _STRATEGY)):
        keys = f"{', '.join(_PLAIN)}, {_AGENT}PARAMETER and {_STRATEGY}PARAMETER"
        raise InputError(f"'{key}' cannot be changed during a run. These can: {keys}")


def _parameter(plugin: Plugin, prefix: str, key: str) -> tuple[str, str]:
    """Its name, and the item that the key names if it is a mapping."""
    name, _, item = key.removeprefix(prefix).partition(".")
    if name not in (fields := type(plugin).model_fields):
        raise InputError(f"{key}: the {plugin} has no such parameter. {nearest(name, fields)}")
    if item and not isinstance(getattr(plugin, name), dict):
        raise InputError(f"{key}: `{name}` of the {plugin} is not a mapping")
    return name, item


def _changed(plugin: P, prefix: str, overrides: Overrides) -> P:
    if not (own := {key: value for key, value in overrides.items() if key.startswith(prefix)}):
        return plugin
    parameters = {name: getattr(plugin, name) for name in plugin.model_fields_set}
    for key, value in own.items():
        name, item = _parameter(plugin, prefix, key)
        parameters[name] = {**parameters.get(name, getattr(plugin, name)), item: value} if item else value
    try:
        return type(plugin).model_validate(parameters, strict=True)
    except ValidationError as error:
        raise InputError(describe_errors(error, lambda name: prefix.rstrip("."))) from None
