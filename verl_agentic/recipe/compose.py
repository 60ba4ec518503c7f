"""Composes verl's config, our defaults, the backend, a recipe's files, its method and the overrides into a `Draft`."""

import copy
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from omegaconf import Container, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from verl_agentic.errors import InputError
from verl_agentic.recipe.files import (
    BUNDLED,
    GROUPS,
    STOCK,
    Layer,
    RecipeFiles,
    chosen,
    expand_beside,
    explain,
    read_layer,
)
from verl_agentic.recipe.limits import check_interpolations
from verl_agentic.recipe.merge import Override, assign, delete, merge, parse_override
from verl_agentic.recipe.nested import ABSENT, Nested, is_under, leaves, literal, lookup
from verl_agentic.recipe.recipe import default_keys
from verl_agentic.recipe.saved import choices_in, relocated
from verl_agentic.recipe.secrets import hide_credentials
from verl_agentic.recipe.verl_config import verl_defaults
from verl_agentic.recipe.verl_keys import plugin_keys
from verl_agentic.runs.folder import RunFolder
from verl_agentic.side_models.saved_recipes import name_implied_models

_LINK = re.compile(r"\$\{(\w[\w.]*)\}")


@dataclass(frozen=True)
class Origin:
    """Where a key was set."""

    file: Path | None = None
    """None for the command line."""
    may_add: bool = False
    """Whether the key may be one that verl doesn't have."""
    is_method: bool = False


@dataclass
class Draft:
    """A composed recipe that is still being checked and completed, read and written by dotted key."""

    backend: str
    folder: Path
    """The recipe file's."""
    base: Nested
    """The config before the recipe: verl's, our defaults and the backend's."""
    composed: Nested
    origins: Mapping[str, Origin]
    """The keys that the recipe, its method or the command line set."""
    files: Sequence[Path] = ()
    """The YAML files that it was composed of."""
    is_stock: bool = False
    """Whether it comes from verl's own command line."""
    problems: list[str] | None = None
    """Those found so far, while they are being collected."""
    blamed: set[str] = field(default_factory=set)
    """Their keys, of which no more is said."""

    def __getitem__(self, key: str) -> Any:
        """The resolved value, as plain data."""
        value = lookup(self.composed, key)
        if value is not ABSENT and not any(mark in repr(value) for mark in ("${", "???")):
            return copy.deepcopy(value)  # OmegaConf is slow, and most mistakes are found without it.
        if value == lookup(self.base, key) and (link := _LINK.fullmatch(str(value))):  # A default that names a key.
            return self[link[1]]
        with _explained():
            value = OmegaConf.select(self._live, key, throw_on_missing=True)
            return OmegaConf.to_container(value, resolve=True) if isinstance(value, Container) else value

    def __setitem__(self, key: str, value: Any) -> None:
        """The keys that are interpolated from this one follow it."""
        section, _, name = key.rpartition(".")
        (lookup(self.composed, section) if section else self.composed)[name] = literal(value)
        if "_live" in vars(self):  # Only if it has been built.
            OmegaConf.update(self._live, key, literal(value), merge=False)

    def reset(self, key: str, tree: Nested | None = None) -> None:
        """Puts a key back to its default, or removes one that has none. An item of a list stays."""
        parent: Any = self.composed if tree is None else tree
        *sections, name = key.split(".")
        for section in sections:
            parent = parent[int(section)] if isinstance(parent, list) else parent[section]
        if isinstance(parent, dict) and (default := lookup(self.base, key)) is not ABSENT:
            parent[name] = copy.deepcopy(default)
        elif isinstance(parent, dict):
            del parent[next(each for each in parent if str(each) == name)]
        self.origins = {other: origin for other, origin in self.origins.items() if not is_under(other, key)}
        vars(self).pop("_live", None)

    def is_blamed(self, *sections: str) -> bool:
        """Whether a problem was found in one of these, so that it may lack what the user meant it to have."""
        return any(is_under(key, section) for key in self.blamed for section in sections)

    def is_set(self, key: str) -> bool:
        return key in self.origins

    def is_saved(self, key: str) -> bool:
        """Whether a run folder's recipe set it. Only such a file may add keys."""
        origin = self.origins.get(key, Origin())
        return bool(origin.file and origin.may_add)

    def changed(self, section: str) -> list[str]:
        """The keys in a section that were set to something other than their default."""
        return [key for key in self.origins if is_under(key, section) and self[key] != lookup(self.base, key)]

    def error(self, key: str, cause: str) -> InputError:
        """An error that names the key, and the file that set it."""
        latest = reversed(list(self.origins.items()))
        origin = next((origin for other, origin in latest if is_under(other, key)), Origin())
        return InputError(f"{key}: {cause}" + (f" (in {origin.file})" if origin.file else ""))

    def conflict(self, key: str, ours: str, value: Any) -> InputError:
        return self.error(key, f"{self[key]} conflicts with {ours}, which is {value}. Set only one of them")

    def folders(self, key: str) -> list[Path]:
        """Where a relative path at this key is looked up."""
        files = [origin.file for other, origin in self.origins.items() if is_under(key, other) and origin.file]
        return [Path.cwd(), *(file.parent for file in files), self.folder]

    def resolved(self) -> DictConfig:
        """The finished config. No key follows another from here on."""
        with _explained():
            _pin(self._live, self.composed, OmegaConf.to_container(self._live, resolve=True))
        return self._live

    @cached_property
    def _live(self) -> DictConfig:
        """The same keys in OmegaConf, which follows interpolations."""
        with _explained():
            return OmegaConf.create(self.composed)


def _pin(live: DictConfig, composed: Nested, resolved: Any) -> None:
    """`OmegaConf.resolve`, but an escaped `${` stays text."""
    for name, value in composed.items():
        if isinstance(value, dict):
            _pin(live[name], value, resolved[name])
        elif "${" in repr(value):
            live[name] = literal(resolved[name])


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OmegaConfBaseException as error:
        raise InputError(explain(error)) from None


@contextmanager
def _noted(problems: list[str] | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if problems is None:
            raise
        problems.append(str(error))


def compose(
    recipe: str,
    arguments: Sequence[str],
    folders: Sequence[Path] = (),
    is_stock: bool = False,
    problems: list[str] | None = None,
) -> Draft:
    """Composes a recipe with the command line's `arguments`. `folders` hold the recipes of installed packages.

    Given `problems`, it adds to them each argument that it cannot apply, and goes on.
    """
    recipes, overrides = RecipeFiles([BUNDLED, *folders]), []
    for argument in arguments:
        with _noted(problems):
            overrides.append(parse_override(argument))
    typed = {override.key: _group_choice(override) for override in overrides if override.key in GROUPS}
    file, is_example = _find(recipe, recipes)
    if is_example:
        typed.setdefault("method", recipe)
    items = [*([read_layer(STOCK)] if is_stock and file != STOCK else []), *recipes.expand(file)]
    if chosen(items, "model_engine"):
        raise InputError(f"{file}: defaults: the backend sets model_engine. Choose {{backend: fsdp}} or megatron")
    listed_backend, listed_method = chosen(items, "backend"), chosen(items, "method")
    backend = typed.get("backend") or (listed_backend and listed_backend.name) or default_backend()
    files = [item.file for item in items if isinstance(item, Layer)]

    def method_layers(name: str) -> list[Layer]:
        layers = recipes.method(name, file.parent)
        files.extend(layer.file for layer in layers)
        return [each for layer in layers for each in layer.on(backend)]

    stack = _Stack(base_config(backend))
    stack.values["agentic"]["run_dir"] = literal(f"runs/{recipe if is_example else file.stem}")
    for item in items:
        if isinstance(item, Layer):
            if recipes.holds(item.file) and (is_example or item.file != file):
                _without_run_dir(item)
            for layer in item.on(backend):
                stack.add(_chosen_values(layer), Origin(item.file, may_add=item.resolved))
        elif item is listed_method and item.name and "method" not in typed:
            stack.add_method(method_layers(item.name))
    if method := typed.get("method"):
        stack.add_method(method_layers(method))
    stack.add_method_extras()
    if is_example and method == recipe:
        for argument in read_layer(recipes.names("method")[recipe]).example_overrides:
            stack.apply(parse_override(str(argument)), file.parent)
    for override in sorted(overrides, key=Override.depth):
        if override.key not in GROUPS:
            with _noted(problems):
                stack.apply(override, file.parent)
    check_interpolations(stack.values)
    return Draft(backend, file.parent, stack.base, stack.values, stack.origins, files, is_stock)


def compose_phase(
    draft: Draft, section: str, dropped: Sequence[str], method: Sequence[Layer], layers: Sequence[Nested]
) -> Draft:
    """The recipe without its phases and the `dropped` keys, then a phase's method, then its own values.

    `section` is the key under which those values were written.
    """
    stack = _Stack(draft.base)
    stack.values, stack.origins = copy.deepcopy(draft.composed), dict(draft.origins)
    written = draft.origins.get("agentic.phases", Origin())
    for key in ("agentic.phases", *dropped):
        stack.reset(key)
    stack.add_method([each for layer in method for each in layer.on(draft.backend)])
    stack.add_method_extras()
    for values in layers:
        stack.add(values, replace(written, is_method=False))
        stack.origins |= {key: own for key, _ in leaves(values) if (own := draft.origins.get(f"{section}.{key}"))}
    check_interpolations(stack.values)
    files = [*draft.files, *(layer.file for layer in method)]
    return Draft(draft.backend, draft.folder, draft.base, stack.values, stack.origins, files, draft.is_stock)


def default_backend() -> str:
    """`fsdp` if a GPU is visible, else `cpu`."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    present = any(Path("/dev").glob("nvidia[0-9]*")) or Path("/dev/kfd").exists()
    return "fsdp" if present and not hidden else "cpu"


@cache
def base_config(backend: str) -> Nested:
    """The config under every recipe. Callers must not change it."""
    recipes = RecipeFiles([BUNDLED])
    items = list(recipes.expand(recipes.choice("backend", backend, BUNDLED)))
    engine = chosen(items, "model_engine")
    base = copy.deepcopy(verl_defaults((engine and engine.name) or "dp")) | {"agentic": default_keys()}
    for item in [read_layer(Path(__file__).with_name("defaults.yaml")), *items]:
        if isinstance(item, Layer):
            merge(base, item.values)
    return base


def _group_choice(override: Override) -> str | None:
    if override.value == "" and not override.deletes:  # Most likely a shell variable that is not set.
        raise InputError(f"{override.key}=: expected a name")
    return None if override.deletes or override.value is None else str(override.value)


def _find(recipe: str, recipes: RecipeFiles) -> tuple[Path, bool]:
    """The recipe's file, and whether it is the example of a method that was named."""
    if "/" in recipe and (folder := RunFolder(recipe)).manifest.is_file():
        recipe = str(folder.recipe.absolute())  # `./demo` is this folder, and not the bundled recipe.
    if file := recipes.recipe(recipe, Path.cwd()):
        return file, False
    if not (method := recipes.names("method").get(recipe)):
        if file := recipes.recipe(str(RunFolder(Path(recipe)).recipe), Path.cwd()):
            return file, False
        raise recipes.no_recipe(recipe, Path.cwd())
    example = str(read_layer(method).example)
    if not (file := recipes.recipe(example, method.parents[1])):
        raise InputError(f"{method}: example: {recipes.no_recipe(example, method.parents[1])}")
    return file, True


def _chosen_values(layer: Layer) -> Nested:
    """All of a layer's values, or of a run folder's copy those that didn't follow from others."""
    if not layer.resolved:
        return layer.values
    name_implied_models(layer.values.get("agentic"))
    check_interpolations(layer.values)
    hide_credentials(layer.values)
    backends = (entry["backend"] for entry in layer.defaults if isinstance(entry, dict) and "backend" in entry)
    return choices_in(relocated(layer.values, layer.file), base_config(next(backends, default_backend())))


def _without_run_dir(layer: Layer) -> None:
    """What builds on a bundled recipe must not resume that recipe's run."""
    if lookup(layer.values, "agentic.run_dir") is not ABSENT:
        delete(layer.values, "agentic.run_dir")


@dataclass
class _Stack:
    """A config as its layers are applied, with where each key was set."""

    base: Nested
    values: Nested = field(init=False)
    origins: dict[str, Origin] = field(default_factory=dict)
    _extras: Nested = field(default_factory=dict)
    _wrapper: Nested = field(default_factory=dict)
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
        """A method's strategy, advantage or loss replaces the earlier one whole, even if verl's keys chose that."""
        for kind in ("strategy", "advantage", "loss"):
            if any(lookup(layer.values, f"agentic.{kind}") is not ABSENT for layer in layers):
                for key in (f"agentic.{kind}", *plugin_keys(kind)):
                    self.reset(key)
                if all(lookup(layer.values, "agentic.searcher") is ABSENT for layer in layers):
                    self.reset("agentic.searcher")
        for layer in layers:
            for name in ("tools", "guards", "rewards"):
                if isinstance(lookup(layer.values, f"agentic.{name}"), list):
                    self._extras[name] = merge(None, layer.values["agentic"].pop(name), f"agentic.{name}")
            if lookup(layer.values, "agentic.environment.inner") is None:
                self._wrapper = layer.values["agentic"].pop("environment")
            self.add(layer.values, Origin(layer.file, is_method=True))

    def add_method_extras(self) -> None:
        """A method's tools, guards and rewards join the task's, and an environment with `inner: null` wraps its."""
        environments = lookup(self.values, "agentic.environments")
        for section in [self.values["agentic"], *(environments.values() if isinstance(environments, dict) else ())]:
            for name, extras in self._extras.items():
                if isinstance(own := lookup(section, name), list):
                    names = [lookup(choice, "name") for choice in own]
                    own += [copy.deepcopy(extra) for extra in extras if lookup(extra, "name") not in names]
            if self._wrapper and (own := lookup(section, "environment")) is not ABSENT:
                section["environment"] = copy.deepcopy(self._wrapper) | {"inner": own}

    def apply(self, override: Override, folder: Path) -> None:
        key = override.key
        if not override.deletes:
            value = expand_beside(override.value, folder)
            assign(self.values, key, value)
            self.origins |= {leaf: Origin(may_add=override.adds) for leaf, _ in leaves({key: value})}
        elif is_under(key, "agentic") or lookup(verl_defaults(self.base["model_engine"]), key) is ABSENT:
            delete(self.values, key)
            self._forget(key)
        else:
            self.reset(key)  # verl cannot run without its own keys.

    def reset(self, key: str) -> None:
        section, _, name = key.rpartition(".")
        if isinstance(parent := lookup(self.values, section) if section else self.values, dict):
            parent[name] = copy.deepcopy(lookup(self.base, key))
        self._forget(key)

    def _forget(self, section: str) -> None:
        self.origins = {key: origin for key, origin in self.origins.items() if not is_under(key, section)}
