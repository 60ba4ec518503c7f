"""A config as its layers are applied, with where each key was set."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from verl_agentic.errors import InputError
from verl_agentic.recipe.composing.layers import Layer, expand_beside
from verl_agentic.recipe.composing.merge import assign, delete, merge
from verl_agentic.recipe.composing.overrides import Override
from verl_agentic.recipe.draft import Origin
from verl_agentic.recipe.nested import ABSENT, Nested, is_under, leaves, lookup
from verl_agentic.recipe.overlap import PART_KEYS
from verl_agentic.recipe.verl_config import stock_config


@dataclass
class Stack:
    base: Nested
    values: Nested = field(init=False)
    origins: dict[str, Origin] = field(default_factory=dict)
    _extras: Nested = field(default_factory=dict)
    """The method's own `tools` and `rewards`, which wait until the task's are known."""

    def __post_init__(self) -> None:
        self.values = copy.deepcopy(self.base)

    def add(self, values: Nested, origin: Origin) -> None:
        try:
            merge(self.values, values)
        except InputError as error:
            raise InputError(f"{error} (in {origin.file})") from None
        self.origins |= {key: origin for key, _ in leaves(values)}

    def add_method(self, layers: Sequence[Layer]) -> None:
        """A part that a method names replaces the earlier one whole, however that was spelt."""
        for part, verl_keys in PART_KEYS.items():
            if any(lookup(layer.values, part) is not ABSENT for layer in layers):
                for key in (part, *verl_keys):
                    self._reset(key)
        for layer in layers:
            for name in ("tools", "rewards"):
                if isinstance(lookup(layer.values, f"agentic.{name}"), list):
                    self._extras[name] = merge(None, layer.values["agentic"].pop(name), f"agentic.{name}")
            self.add(layer.values, Origin(layer.file, is_method=True))

    def add_method_extras(self) -> None:
        """A method's tools and rewards join the task's own, in every environment."""
        environments = lookup(self.values, "agentic.environments")
        for section in [self.values["agentic"], *(environments.values() if isinstance(environments, dict) else ())]:
            for name, extras in self._extras.items():
                if isinstance(own := lookup(section, name), list):
                    names = [lookup(choice, "name") for choice in own]
                    own += [copy.deepcopy(extra) for extra in extras if lookup(extra, "name") not in names]

    def apply(self, override: Override, folder: Path) -> None:
        key = override.key
        if not override.deletes:
            value = expand_beside(override.value, folder)
            assign(self.values, key, value)
            self.origins |= {leaf: Origin(may_add=override.adds) for leaf, _ in leaves({key: value})}
        elif is_under(key, "agentic") or lookup(stock_config(self.base["model_engine"]), key) is ABSENT:
            delete(self.values, key)
            self._forget(key)
        else:
            self._reset(key)  # verl cannot run without its own keys.

    def _reset(self, key: str) -> None:
        section, _, name = key.rpartition(".")
        if isinstance(parent := lookup(self.values, section) if section else self.values, dict):
            parent[name] = copy.deepcopy(lookup(self.base, key))
        self._forget(key)

    def _forget(self, section: str) -> None:
        self.origins = {key: origin for key, origin in self.origins.items() if not is_under(key, section)}
