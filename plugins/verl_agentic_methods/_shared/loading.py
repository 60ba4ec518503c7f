"""Code from outside the package: optional dependencies, and users' own files."""

import importlib.util
from collections.abc import Callable
from typing import Any

from verl_agentic import InputError, import_file


def require_extra(module: str, extra: str) -> None:
    """Raises ValueError if an optional dependency is missing. It imports nothing."""
    if importlib.util.find_spec(module) is None:
        raise ValueError(f'it needs the package {module}: pip install "verl-agentic[{extra}]"')


def load_callable(path: str, name: str) -> Callable[..., Any]:
    """A function or a class from a user's file. Raises ValueError if it isn't there."""
    try:
        module = import_file(path)
    except InputError as error:
        raise ValueError(str(error)) from None
    if not callable(found := getattr(module, name, None)):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise ValueError(f"{path} has no function or class '{name}'. It has: {', '.join(own) or 'none'}.")
    return found
