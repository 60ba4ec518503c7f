"""Updates what plugins remember between steps. The trainer is its only writer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from verl_agentic.episode import Group
from verl_agentic.plugin.base import Context, Plugin, State
from verl_agentic.training.config import TrainingConfig

_STARTED = "$started"
"""The state that lists the plugins whose `before_training` has run. No plugin can have this name."""


def makes_tasks(recipe: TrainingConfig) -> bool:
    """Whether a plugin may supply the first tasks."""
    return has_unstarted(recipe, {})


def has_unstarted(recipe: TrainingConfig, states: Mapping[str, State]) -> bool:
    return bool(_unstarted(recipe, states))


def started_states(recipe: TrainingConfig, context: Context) -> dict[str, State]:
    """The states after `before_training`."""
    plugins = _unstarted(recipe, context.states)
    own = {plugin.name: copied(context.states.get(plugin.name, {})) for plugin in plugins}
    for plugin in plugins:
        plugin.before_training(own[plugin.name], context)
    return {**context.states, **own, _STARTED: {"_names": [*_started(context.states), *own]}}


def _unstarted(recipe: TrainingConfig, states: Mapping[str, State]) -> list[Plugin]:
    starting = (plugin for plugin in recipe.all_plugins() if type(plugin).before_training is not Plugin.before_training)
    return [plugin for plugin in starting if plugin.name not in _started(states)]


def _started(states: Mapping[str, State]) -> list[str]:
    return states.get(_STARTED, {}).get("_names", [])


def updated_states(recipe: TrainingConfig, groups: Sequence[Group], context: Context) -> dict[str, State]:
    """The states after a step or a validation. The context's snapshot is left as it was."""
    hook = "after_validation" if context.validating else "after_step"
    # Each plugin comes with the groups that it sees: all of them, or those of its own environment.
    writers = [(plugin, groups) for root in recipe.shared_plugins() for plugin in root.walk()]
    for name, environment in recipe.environments.items():
        own = [group for group in groups if group.task.environment == name]
        writers += [(plugin, own) for root in environment.own_plugins() for plugin in root.walk()]
    writers = [(plugin, seen) for plugin, seen in writers if getattr(type(plugin), hook) is not getattr(Plugin, hook)]
    written = {plugin.name for plugin, _ in writers}
    states = {**context.states, **{name: copied(context.states.get(name, {})) for name in written}}
    for plugin, seen in writers:
        getattr(plugin, hook)(states[plugin.name], seen, context)
    return states


def for_workers(context: Context) -> Context:
    """The context that rollout workers get. State under a key that starts with an underscore stays behind."""
    states = {
        name: {key: value for key, value in state.items() if not str(key).startswith("_")}
        for name, state in context.states.items()
    }
    return replace(context, states=states)


def copied(value: Any) -> Any:
    """Copies dicts, lists and tuples. Tasks and episodes are shared: they may be many, and no plugin changes them."""
    if type(value) is dict:
        return {key: copied(item) for key, item in value.items()}
    return type(value)(map(copied, value)) if type(value) in (list, tuple) else value
