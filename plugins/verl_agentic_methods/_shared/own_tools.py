"""For an environment that answers calls to tools of its own, and for the verifier that looks at it."""

from typing import TypeVar

from verl_agentic import Environment, EnvironmentBuilder, Setup, Tool

E = TypeVar("E", bound=Environment)
B = TypeVar("B", bound=EnvironmentBuilder)


def refuse_other_tools(setup: Setup) -> None:
    if tool := next((plugin for plugin in setup.plugins if isinstance(plugin, Tool)), None):
        raise ValueError(f"it has tools of its own, and would not pass calls on to the {tool}")


def required_builder(setup: Setup, kind: type[B]) -> B:
    """The recipe's environment of this class. Raises ValueError if it has none."""
    for plugin in setup.plugins:
        if isinstance(plugin, kind):
            return plugin
    raise ValueError(f"it needs agentic.environment to be {kind.name}")


def find_wrapped(environment: Environment, kind: type[E]) -> E:
    """The environment of this class: the given one, or one that it wraps."""
    while not isinstance(environment, kind):
        environment = environment.inner
    return environment
