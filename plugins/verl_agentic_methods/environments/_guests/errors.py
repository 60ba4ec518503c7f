"""Exceptions that the rollout worker raises as those of verl_agentic with the same names."""

import importlib.util
import sys


class InputError(Exception):
    """The recipe or the task is wrong."""


class InfrastructureError(Exception):
    """Something other than the model failed."""


def require(module: str, remedy: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise InputError(f"{sys.executable} lacks the package {module}: {remedy}")
