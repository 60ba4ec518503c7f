"""Finds and reads a recipe's YAML files, and follows their `defaults` lists."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from verl_agentic.errors import InputError, nearest
from verl_agentic.recipe.limits import MAX_INHERITED_FILES, check_depth, check_yaml
from verl_agentic.recipe.nested import Nested, literal, map_text

if TYPE_CHECKING:
    from omegaconf.errors import OmegaConfBaseException

GROUPS = ("backend", "method")
"""What a `defaults` list or the command line chooses by name, as Hydra's config groups are."""
_BESIDE = re.compile(r"(?<!\\)\$\{beside:\s*((?:[^{}]|\{[^{}]*\})*?)\s*\}")
_PACKAGE = Path(__file__).parents[1]
BUNDLED = _PACKAGE / "recipes" if (_PACKAGE / "recipes").is_dir() else _PACKAGE.parent / "recipes"
"""In the package of an installed wheel, and beside it in a checkout."""

STOCK = Path(__file__).with_name("stock.yaml")

_SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class Layer:
    """One YAML file, with the keys that are about the file set apart from its values."""

    file: Path
    values: Nested
    defaults: Sequence[Any] = ()
    example: str = "demo"
    """The recipe that a method runs on when it is named as the recipe."""
    example_overrides: Sequence[str] = ()
    """What only that run adds, in the command line's form, such as the name of a toy judge."""
    claim: Nested | None = None
    """What a method should achieve, for `benchmarks.arena` to test. A run never reads it."""
    resolved: bool = False
    """Whether it is a run folder's copy, which spells out every key."""
    on_backend: Nested = field(default_factory=dict)
    """Further values, by the backend that they are for."""

    def on(self, backend: str) -> list["Layer"]:
        """Itself, and after it what it says for this backend."""
        return [self, replace(self, values=self.on_backend[backend])] if backend in self.on_backend else [self]


def read_layer(file: Path) -> Layer:
    from omegaconf import OmegaConf  # Late, as `plugins` only lists these files.
    from omegaconf.errors import OmegaConfBaseException

    try:
        check_yaml(file.read_text("utf-8"), file)
        values: Any = OmegaConf.to_container(OmegaConf.load(file))
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise InputError(f"{file}: not valid YAML: {error}") from None
    except OmegaConfBaseException as error:
        raise InputError(f"{file}: {explain(error)}") from None
    except OSError as error:
        raise InputError(f"{file}: {error.strerror or 'expected keys and their values'}") from None
    if not isinstance(values, dict):
        raise InputError(f"{file}: expected keys and their values, got a list")
    values = expand_beside(values, file.parent)
    values.pop("hydra", None)  # In a config that was written for verl, it says where `ppo_trainer` is.
    header_keys = ("defaults", "example", "example_overrides", "claim", "resolved", "on_backend")
    header = {name: values.pop(name) for name in header_keys if name in values}
    sections = header.get("on_backend", {})
    if not isinstance(sections, dict) or not all(isinstance(keys, dict) for keys in sections.values()):
        raise InputError(f"{file}: on_backend: expected keys under each backend's name, as in {{fsdp: {{...}}}}")
    if not isinstance(header.get("defaults", []), list):
        raise InputError(f"{file}: defaults: expected a list, such as [{{backend: cpu}}, {{method: grpo}}, _self_]")
    for group in GROUPS:
        if group in values:
            raise InputError(f"{file}: {group}: choose it as `defaults: [{{{group}: {values[group]}}}, _self_]`")
    return Layer(file, values, **header)


def explain(error: "OmegaConfBaseException") -> str:
    """OmegaConf's error in one line. It is nearly always about an interpolation."""
    cause = str(error).partition("\n")[0]
    return f"{error.full_key}: {cause}. For a literal ${{, write \\${{"


def expand_beside(value: Any, folder: Path) -> Any:
    """Fills in `${beside:FILE}`, which must happen while it is known which file says it."""
    return map_text(value, lambda text: _BESIDE.sub(lambda found: str(Path(literal(str(folder)), found[1])), text))


@dataclass(frozen=True)
class GroupChoice:
    """A `defaults` entry such as `backend: cpu`."""

    group: str
    name: str | None
    depth: int = 0
    """How far up the line of inheritance it was said."""


def chosen(items: Iterable[Layer | GroupChoice], group: str) -> GroupChoice | None:
    """A recipe's own choice beats one that it inherits, and a later one an earlier."""
    choices = [item for item in items if isinstance(item, GroupChoice) and item.group == group]
    return min(reversed(choices), key=lambda choice: choice.depth, default=None)


class RecipeFiles:
    """The folders where recipes, methods and backends are found by name."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = [Path(folder).resolve() for folder in folders]

    def names(self, group: str = "") -> dict[str, Path]:
        """The recipes, or the choices of a group. The first folder wins."""
        found: dict[str, Path] = {}
        for folder in (folder / group for folder in self.folders):
            for file in sorted(folder.rglob("*.y*ml")):
                name = file.relative_to(folder).with_suffix("")
                if group or (name.parts[0] not in GROUPS and not file.is_relative_to(BUNDLED / "data")):
                    found.setdefault(name.as_posix(), file)
        return found

    def holds(self, file: Path) -> bool:
        return any(file.is_relative_to(folder) for folder in self.folders)

    def choice(self, group: str, name: str, near: Path) -> Path:
        """A group's file. A method may also lie in `method/` beside the recipe."""
        own = _yaml_at(near / group / name) if group == "method" else None
        if file := own or self.names(group).get(name):
            return file
        raise InputError(f"{group}: no {group} is named '{name}'. {nearest(name, self.names(group))}")

    def recipe(self, name: str, near: Path, but: Path | None = None, group: str = "") -> Path | None:
        """A recipe, or one of a group's files, by its path from `near` or by its name."""
        own = _yaml_at(near / _expanded(name))
        places = [own, *(_yaml_at(folder / group / name.lstrip("/")) for folder in self.folders)]
        return next((file for file in places if file and file != but), None)

    def no_recipe(self, name: str, near: Path) -> InputError:
        path = near / _expanded(name)
        beside = [
            str(Path(name).parent / (file.name if path.suffix else file.stem)) for file in path.parent.glob("*.y*ml")
        ]
        known = [*beside, *self.names(), *self.names("method")]
        return InputError(f"no recipe file, bundled recipe or method is named '{name}'. {nearest(name, known)}")

    def expand(self, file: Path, within: Sequence[Path] = (), group: str = "") -> Iterator[Layer | GroupChoice]:
        """The file and all that it inherits, in the order that they apply. `group` is the file's own, if any."""
        if file in within:
            raise InputError(f"{file}: defaults: it inherits from itself, through {within[-1]}")
        check_depth(len(within), f"{file}: defaults")
        layer = read_layer(file)
        _check_backends(layer)
        layers = 0
        for item in self._items(layer, within, group):
            layers += isinstance(item, Layer)
            _check_count(layers, file)
            yield item

    def _items(self, layer: Layer, within: Sequence[Path], group: str) -> Iterator[Layer | GroupChoice]:
        file = layer.file
        for entry in layer.defaults if "_self_" in layer.defaults else [*layer.defaults, "_self_"]:
            if entry == "_self_":
                yield layer
            elif isinstance(entry, dict):
                yield from (_choose(file, key, name, len(within)) for key, name in entry.items())
            elif str(entry).lstrip("/") == "ppo_megatron_trainer":
                yield GroupChoice("backend", "megatron", len(within))
            elif str(entry).lstrip("/") != "ppo_trainer":  # verl's config is under every recipe anyway.
                yield from self.expand(self._parent(file, str(entry), group), [*within, file], group)

    def _parent(self, file: Path, name: str, group: str) -> Path:
        """The file that a bare name in `defaults` stands for."""
        if parent := self.recipe(name, file.parent, but=file, group=group):
            return parent
        if group:
            raise InputError(
                f"{file}: defaults: no other {group} is named '{name}'. {nearest(name, self.names(group))}"
            )
        for other in GROUPS:
            if name in self.names(other):
                raise InputError(f"{file}: defaults: '{name}' is a {other}, so write {{{other}: {name}}}")
        raise InputError(f"{file}: defaults: {self.no_recipe(name, file.parent)}")

    def method(self, name: str, near: Path, within: Sequence[Path] = ()) -> list[Layer]:
        """A method's file, after those of the methods that it builds on."""
        file = self.choice("method", name, near)
        layers: list[Layer] = []
        for item in self.expand(file, within, "method"):
            if isinstance(item, Layer):
                layers.append(item)
            elif item.group == "method" and item.name:
                layers += self.method(item.name, near, [*within, file])
                _check_count(len(layers), file)
            else:
                raise InputError(f"{file}: defaults: a method cannot choose the {item.group}")
        return layers


def _check_count(layers: int, file: Path) -> None:
    if layers > MAX_INHERITED_FILES:
        raise InputError(f"{file}: defaults: it inherits more than {MAX_INHERITED_FILES} files, counting repeats")


def _check_backends(layer: Layer) -> None:
    for name in layer.on_backend:
        if name not in (known := RecipeFiles([BUNDLED]).names("backend")):
            raise InputError(f"{layer.file}: on_backend: no backend is named '{name}'. {nearest(str(name), known)}")


def _choose(file: Path, key: object, name: object, depth: int) -> GroupChoice:
    group = str(key).removeprefix("override ").strip().lstrip("/")
    if group not in (*GROUPS, "model_engine"):
        raise InputError(f"{file}: defaults: no group is named '{group}'. {nearest(group, GROUPS)}")
    return GroupChoice(group, None if name is None else str(name), depth)


def _expanded(name: str) -> str:
    """Unlike `Path.expanduser` it doesn't fail on `~key`, an override that was typed in the recipe's place."""
    return os.path.expanduser(name)  # noqa: PTH111


def _yaml_at(path: Path) -> Path | None:
    """The file, whose suffix may be left out."""
    candidates = [Path(f"{path}{suffix}") for suffix in _SUFFIXES] + [path]
    return next((file.resolve() for file in candidates if file.is_file()), None)
