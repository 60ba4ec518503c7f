"""Loading a game from a collection's registry, with nothing downloaded."""

import difflib
import importlib
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from verl_agentic_methods.environments._guests.errors import InputError


def forbid_downloads() -> None:
    """Word games call `nltk.download` whenever they are imported or made, even if the data is there."""
    import nltk

    nltk.download = lambda *_, **__: True


@contextmanager
def naming_missing_data() -> Iterator[None]:
    try:
        yield
    except LookupError as error:
        if not (missing := re.search(r"nltk\.download\('(\w+)'\)", str(error))):
            raise
        command = f"{sys.executable} -m nltk.downloader {missing[1]}"
        raise InputError(f"the game needs NLTK's data '{missing[1]}'. Download it with: {command}") from None


def import_game(game: str, registry: Mapping[str, Any]) -> str:
    """Returns the name of its module."""
    if game not in registry:
        raise InputError(f"there is no game '{game}'. The closest: {', '.join(_closest(game, registry))}")
    with naming_missing_data():
        return importlib.import_module(registry[game].entry_point.partition(":")[0]).__name__


def _closest(game: str, registry: Mapping[str, Any]) -> list[str]:
    return difflib.get_close_matches(game, registry, n=3, cutoff=0)
