"""Finds plugins: those of installed packages through their hooks, and those in a recipe's own Python files."""

import hashlib
import importlib
import importlib.util
import logging
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

from verl_agentic.errors import InputError, nearest
from verl_agentic.plugin.base import Plugin

GROUP = "verl_agentic"

hookspec = pluggy.HookspecMarker(GROUP)
hookimpl = pluggy.HookimplMarker(GROUP)

Register = Callable[[type[Plugin] | ModuleType], None]

KINDS = (
    "selector",
    "searcher",
    "strategy",
    "guide",
    "agent",
    "guard",
    "environment",
    "tool_manager",
    "tool",
    "signal",
    "reward",
    "advantage",
    "loss",
)
_FUNCTION_WRAPPERS = {"tool": "function", "reward": "compute_score"}

logger = logging.getLogger("verl_agentic")


@hookspec
def register_plugins(register: Register) -> None:
    """Call `register` with a plugin class, or with a module or package for every plugin class with a `name` in it."""


@hookspec
def register_recipes(register: Callable[[Path], None]) -> None:
    """Call `register` with a folder of recipes. Its subfolder `method/` adds choices to `method=`."""


@dataclass(frozen=True)
class Entry:
    plugin: type[Plugin]
    package: str


class Registry:
    """Every plugin that this process can use."""

    def __init__(self, files: Sequence[str | Path] = ()) -> None:
        self.recipe_folders: list[Path] = []
        self.broken: dict[str, str] = {}
        """Why each module that failed to load did."""
        self._nameless: list[type[Plugin]] = []
        """Classes without a `name`: bases for other plugins, or plugins whose author forgot it."""
        self._entries: dict[tuple[str, str], Entry] = {}
        for point in entry_points(group=GROUP):
            try:
                if not self._call_hooks(point.load(), point.dist.name if point.dist else point.name):
                    raise TypeError("it has no `register_plugins` or `register_recipes` that is marked @hookimpl")
            except InputError:
                raise
            except Exception as error:
                self._note_broken(point.value, error)
        for file in files:
            self.add_file(file)

    def add_file(self, file: str | Path) -> None:
        module = import_file(file)
        try:
            self._register(str(file), module)
            self._call_hooks(module, str(file))
        except (TypeError, NotADirectoryError, pluggy.PluginValidationError) as error:
            raise InputError(f"{file}: {error}") from None

    def __iter__(self) -> Iterator[Entry]:
        return (self._entries[key] for key in sorted(self._entries, key=lambda key: (KINDS.index(key[0]), key[1])))

    def get(self, kind: str, name: str) -> Entry | None:
        return self._entries.get((kind, name))

    def find(self, kind: str, name: str) -> type[Plugin]:
        if entry := self.get(kind, name):
            return entry.plugin
        message = f"no {kind} is named '{name}'."
        known = [other for other_kind, other in self._entries if other_kind == kind]
        hint = nearest(name, known)
        message += f" {hint}" if hint.startswith("Known") else f" {hint} Known: {', '.join(sorted(known))}."
        for module, cause in self.broken.items():
            message += f" It may be in {module}, which failed to import: {cause}."
        for plugin in self._nameless:
            if getattr(plugin, "kind", None) == kind and not plugin.__subclasses__():
                message += f" The class {plugin.__name__} cannot be chosen, as it has no `name`."
        message += f"\nYour own {kind} is a class with this `name`, in a file that the recipe lists in agentic.plugins."
        if self.get(kind, wrapper := _FUNCTION_WRAPPERS.get(kind, "")):
            message += f" For a plain function, write {{name: {wrapper}, path: FILE, function: NAME}}."
        raise InputError(message)

    def _call_hooks(self, implementation: object, package: str) -> bool:
        """Returns whether it has any."""
        # A manager for each package tells whose plugin is whose, and keeps one's failure from the others.
        manager = pluggy.PluginManager(GROUP)
        manager.add_hookspecs(sys.modules[__name__])
        manager.register(implementation)
        manager.check_pending()
        manager.hook.register_plugins(register=partial(self._register, package))
        manager.hook.register_recipes(register=self._register_recipes)
        return bool(manager.get_hookcallers(implementation))

    def _register_recipes(self, folder: Path) -> None:
        if not Path(folder).is_dir():
            raise NotADirectoryError(f"the recipe folder {folder} is missing. Does the package install its YAML files?")
        self.recipe_folders.append(Path(folder))

    def _register(self, package: str, item: type[Plugin] | ModuleType) -> None:
        if isinstance(item, ModuleType):
            self._register_module(package, item)
            return
        if getattr(item, "kind", None) not in KINDS or not isinstance(getattr(item, "name", None), str):
            raise TypeError(f"{item!r} must have a `name`, and derive from a kind such as Tool or Verifier")
        known = self._entries.setdefault((item.kind, item.name), Entry(item, package))
        if known.plugin is not item:
            raise InputError(f"the {item.kind} '{item.name}' is registered twice: by {known.package} and by {package}")

    def _register_module(self, package: str, module: ModuleType) -> None:
        for value in list(vars(module).values()):
            defined_here = isinstance(value, type) and value.__module__ == module.__name__
            if not (defined_here and issubclass(value, Plugin)):
                continue
            if "name" in vars(value):
                self._register(package, value)
            else:
                self._nameless.append(value)
        for child in pkgutil.iter_modules(getattr(module, "__path__", []), f"{module.__name__}."):
            if child.name.rpartition(".")[2].startswith("_"):
                continue
            try:
                imported = importlib.import_module(child.name)
            except Exception as error:
                self._note_broken(child.name, error)
            else:
                self._register_module(package, imported)

    def _note_broken(self, module: str, error: Exception) -> None:
        self.broken[module] = f"{type(error).__name__}: {error}"
        _warn_once(f"The plugins in {module} failed to import: {self.broken[module]}")


def make_plugin(kind: str, name: str, /, **parameters: Any) -> Any:
    """An installed plugin, chosen as a recipe would. It loads every package, so call it after your module's import."""
    if kind not in KINDS:
        raise InputError(f"there is no kind '{kind}'. {nearest(kind, KINDS)}")
    return Registry().find(kind, name)(**parameters)


@cache
def _warn_once(message: str) -> None:
    logger.warning(message)


def import_file(path: str | Path) -> ModuleType:
    """Imports a Python file, once in a process. As a script can, it may import the modules beside it."""
    file = Path(path).expanduser().resolve()
    name = f"verl_agentic_file_{file.stem}_{hashlib.sha256(bytes(file)).hexdigest()[:8]}"
    if name in sys.modules:
        return sys.modules[name]
    if not file.is_file():
        raise InputError(f"{path}: no such file. {nearest(file.name, (f.name for f in file.parent.glob('*.py')))}")
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise InputError(f"{path}: not a Python file")
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # Last, so that a file such as math.py hides no installed module.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        where = f" at line {lines[-1]}" if lines else ""
        raise InputError(f"{path} failed to import{where}: {type(error).__name__}: {error}") from error
    return module
