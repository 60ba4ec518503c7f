"""Written rules, and the checks that keep a mistake in a recipe from leaving a tool unguarded."""

import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Literal

import numpy as np
import yaml
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from verl_agentic import History, InputError

DECISIONS, REJECTED = "guard_decisions", "rejected_sample"
"""The core's labels: an episode's decisions, and the mark of a sample that a guard set aside."""


class Rule(BaseModel):
    """A rule in words, for a model to apply."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    id: str = Field(min_length=1)
    description: str = Field(min_length=1)
    definitions: str = ""
    scope: str = ""
    tools: list[str] = []
    """Those that it is about, if not all."""
    risk: Literal["low", "medium", "high"] = "medium"
    source: str = ""
    """The passage that it comes from."""

    def text(self) -> str:
        extras = (
            f" {name}: {text}" for name, text in [("Scope", self.scope), ("Definitions", self.definitions)] if text
        )
        return f"{self.id}: {self.description}{''.join(extras)}"


def all_rules(given: Sequence[Rule], file: Path | None) -> list[Rule]:
    """The recipe's, then those of a YAML or JSON list. Raises ValueError."""
    try:
        rules = [*given, *(TypeAdapter(list[Rule]).validate_python(yaml.safe_load(file.read_bytes())) if file else ())]
    except yaml.YAMLError as error:
        raise ValueError(f"{file}: {error}") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(
            f"{file}: {'.'.join(map(str, first['loc'])) or 'expected a list of rules'}: {first['msg']}"
        ) from None
    ids = [rule.id for rule in rules]
    if len(set(ids)) < len(ids):
        raise ValueError(f"two rules have the id '{max(ids, key=ids.count)}'")
    return rules


def named_in(text: str, rules: Sequence[Rule]) -> list[Rule]:
    return [rule for rule in rules if re.search(rf"(?<![\w.]){re.escape(rule.id)}(?!\.?\w)", text)]


def refuse_misspelt(names: Collection[str], history: History, owner: object) -> None:
    """An unknown name may be a tool of another turn or task, so only one that is nearly a known one is an error."""
    for name in (name for name in names if name not in history.tools):
        if close := get_close_matches(name.lower(), set(history.tools) - set(names), n=1, cutoff=0.85):
            raise InputError(f"the {owner} names the tool '{name}', which does not exist. Did you mean '{close[0]}'?")


def holds(value: object, function: str) -> bool:
    """What a user's predicate returned. A reason in words would count as true, and so let the call through."""
    if not isinstance(value, int | np.bool_ | None):
        raise InputError(f"`{function}` must return True or False, not {value!r:.80}")
    return bool(value)
