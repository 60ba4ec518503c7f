"""Makes a recipe's paths absolute, so that they hold in every worker and in the run folder's copy."""

import glob
import os
import re
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from pydantic.fields import FieldInfo
from pydantic.types import PathType

from verl_agentic.errors import InputError, nearest
from verl_agentic.plugin.choices import Choice, plugin_type
from verl_agentic.plugin.registry import Registry
from verl_agentic.recipe.compose import Draft
from verl_agentic.recipe.models import HUB_NAME, hub_file
from verl_agentic.recipe.nested import Nested, as_list
from verl_agentic.recipe.recipe import PLUGIN_KINDS
from verl_agentic.recipe.verl_keys import ACCEPTED, MODEL
from verl_agentic.side_models.model import SideModel
from verl_agentic.training.trained_model import TrainedModel

_PATH_NAME = re.compile(r"(\w+_)?(path|file)")

Parameter = tuple[str, Choice, str, FieldInfo]
"""A plugin parameter's dotted key, the mapping in the recipe that holds it, its name there, and its field."""


def locate_files(draft: Draft, keys: Nested) -> None:
    """Makes the paths of tasks, plugin files, further models and the run folder absolute."""
    for key, facts in ACCEPTED.items():
        if facts.is_path and (paths := draft[key]) is not None and not str(paths).startswith("pkg://"):
            draft[key] = locate(draft, key, paths.removeprefix("file://") if isinstance(paths, str) else paths)
    for name, environment in keys["environments"].items():
        for split in {"train_files", "val_files"} & environment.keys():
            environment[split] = locate(draft, f"agentic.environments.{name}.{split}", environment[split])
    keys["plugins"] = locate(draft, "agentic.plugins", keys["plugins"])
    for name, model in keys["models"].items():
        for each in filter(model.get, ("path", "frozen")):
            model[each] = _locate_side_model(draft, f"agentic.models.{name}.{each}", model[each])
    draft["agentic.run_dir"] = keys["run_dir"] = _absolute(keys["run_dir"])
    if not draft["trainer.default_local_dir"]:
        raise draft.error("trainer.default_local_dir", "expected a folder, got ''")
    draft["trainer.default_local_dir"] = _absolute(draft["trainer.default_local_dir"])
    for path in (Path(keys["run_dir"]), *Path(keys["run_dir"]).parents):
        if path.is_file():
            raise draft.error("agentic.run_dir", f"{path} is a file, not a folder")


def locate_parameters(draft: Draft, keys: Nested, registry: Registry) -> None:
    """Makes the plugins' paths and side models absolute. A path may be missing, unless its type says otherwise."""
    for key, choice, name, field in given_parameters(keys, registry):
        if _has_type(field, dict[str, SideModel]) and isinstance(models := choice[name], dict):
            choice[name] = {each: _locate_side_model(draft, f"{key}.{each}", models[each]) for each in models}
        elif _has_type(field, SideModel, TrainedModel):
            choice[name] = _locate_side_model(draft, key, choice[name])
        elif _has_type(field, PathType("file"), PathType("dir")) and isinstance(choice[name], str | list):
            choice[name] = locate(draft, key, choice[name])
        elif _has_type(field, Path) or _PATH_NAME.fullmatch(name):
            choice[name] = _found_or_kept(draft, key, choice[name])


def locate_models(draft: Draft) -> None:
    """Makes the folders of the policy, its tokenizer and the critic absolute, and refuses one that doesn't exist."""
    if not draft[f"{MODEL}.path"]:
        raise draft.error(f"{MODEL}.path", "name the model: a folder, or a name on the Hugging Face Hub")
    markers = {f"{MODEL}.path": "config.json"}
    if draft[f"{MODEL}.tokenizer_path"]:
        markers[f"{MODEL}.tokenizer_path"] = "tokenizer_config.json"
    if draft["critic.enable"] and draft.is_set("critic.model.path"):
        markers["critic.model.path"] = "config.json"
    for key, marker in markers.items():
        draft[key] = _locate_model(draft, key, draft[key], marker)


def given_parameters(keys: Nested, registry: Registry) -> Iterator[Parameter]:
    """The parameters that an `agentic` section gives its plugins, wrapped ones included, before they are built.

    Unknown plugins and parameters are passed over. Building them refuses those.
    """
    for key, kind, choice, _ in given_choices(keys):
        yield from _parameters(key, kind, choice.get("name"), choice, registry)


def given_choices(keys: Nested) -> Iterator[tuple[str, str, Choice, list[Choice] | None]]:
    """Each plugin that an `agentic` section chooses: its key, its kind, the choice, and the list that it is in."""
    environments = {f"agentic.environments.{name}": own for name, own in keys["environments"].items()}
    for prefix, section in {"agentic": keys, "agentic.validation": keys["validation"], **environments}.items():
        for name, kind in sorted(PLUGIN_KINDS.items()):
            for index, choice in enumerate(as_list(chosen := section.get(name))):
                key = f"{prefix}.{name}.{index}" if isinstance(chosen, list) else f"{prefix}.{name}"
                if isinstance(choice, dict):  # Under `validation`, `guides` and `shapers` are switches.
                    yield key, kind, choice, chosen if isinstance(chosen, list) else None


def _parameters(key: str, kind: str, plugin: object, choice: Choice, registry: Registry) -> Iterator[Parameter]:
    entry = registry.get(kind, str(plugin))
    for name, field in entry.plugin.model_fields.items() if entry else ():
        value = choice.get(name)
        if (inner := plugin_type(field)) and isinstance(value, dict):
            default = getattr(field.get_default(call_default_factory=True), "name", None)
            yield from _parameters(f"{key}.{name}", inner.kind, value.get("name", default), value, registry)
        elif name in choice:
            yield f"{key}.{name}", choice, name, field


def _has_type(annotation: Any, *wanted: object) -> bool:
    """Whether it holds one of the types anywhere, as `list[Path] | None` holds `Path`."""
    parts = (annotation.annotation, *annotation.metadata) if isinstance(annotation, FieldInfo) else get_args(annotation)
    return annotation in wanted or any(_has_type(part, *wanted) for part in parts)


def _locate_model(draft: Draft, key: str, model: str, marker: str) -> str:
    """The model's folder as an absolute path, or else its name. Raises InputError if it has no file `marker`."""
    if "://" in model:
        return model
    if folder := _find(draft, key, model):
        if not Path(folder, marker).is_file():
            raise draft.error(key, f"{folder} is not a model's folder: it has no {marker}")
        return folder
    if not HUB_NAME.fullmatch(model):
        raise _missing(draft, key, model, "folder")
    try:
        hub_file(model, marker)
    except FileNotFoundError:
        what = "folder, and no model on the Hugging Face Hub (a private one needs HF_TOKEN)"
        raise _missing(draft, key, model, what) from None
    return model


def _locate_side_model(draft: Draft, key: str, value: Any) -> Any:
    """What is malformed is left for the plugin to refuse."""
    match value:
        case str(path) if path:
            return _locate_model(draft, key, path, "config.json")
        case {"path": str(path)} if not value.get("url"):
            return {**value, "path": _locate_side_model(draft, f"{key}.path", path)}
        case list():
            return [_locate_side_model(draft, f"{key}.{index}", item) for index, item in enumerate(value)]
    return value


def locate(draft: Draft, key: str, paths: Any) -> Any:
    """One absolute path, or a list of them. Raises InputError if one is missing."""
    if isinstance(paths, list):
        return [locate(draft, key, path) for path in paths]
    if not isinstance(paths, str) or not paths:
        raise draft.error(key, f"expected a path, got {paths!r}")
    if found := _find(draft, key, paths):
        return found
    raise _missing(draft, key, paths, "file")


def _found_or_kept(draft: Draft, key: str, paths: Any) -> Any:
    if isinstance(paths, list):
        return [_found_or_kept(draft, key, path) for path in paths]
    return (_find(draft, key, paths) or paths) if paths and isinstance(paths, str) else paths


def _find(draft: Draft, key: str, path: str) -> str | None:
    """The file, folder or pattern in the working directory, or else beside the recipe."""
    return next((place for place in _places(draft, key, path) if Path(place).exists() or glob.glob(place)), None)  # noqa: PTH207


def _missing(draft: Draft, key: str, path: str, what: str) -> InputError:
    """The error for a path that `_find` didn't find."""
    places = _places(draft, key, path)
    looked = "" if Path(path).expanduser().is_absolute() else f" Looked for {' and '.join(places)}."
    return draft.error(key, f"no such {what}: {path}.{looked} {_suggestion([Path(place) for place in places])}".strip())


def _places(draft: Draft, key: str, path: str) -> list[str]:
    return list(dict.fromkeys(_absolute(folder / Path(path).expanduser()) for folder in draft.folders(key)))


def _suggestion(places: list[Path]) -> str:
    """A name that is close to the one that is missing, on the way to the place of which the most exists."""
    first_missing = {place: next(part for part in (place, *place.parents) if part.parent.is_dir()) for place in places}
    best = min(places, key=lambda place: len(place.parts) - len(first_missing[place].parts))
    name = first_missing[best].name
    known = {entry.name for part in first_missing.values() if part.name == name for entry in part.parent.glob("*")}
    return nearest(name, known) if get_close_matches(name, known) else ""


def _absolute(path: str | Path) -> str:
    return os.path.abspath(Path(path).expanduser())  # noqa: PTH100 (links are kept: a linked file's name tells its format)
