"""Makes a recipe's paths absolute, so that they hold in every worker and in the run folder's copy."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from pydantic.fields import FieldInfo
from pydantic.types import PathType

from verl_agentic.errors import InputError, nearest
from verl_agentic.plugin.registry import Registry
from verl_agentic.recipe.checking.ranges import as_list
from verl_agentic.recipe.composing.merge import PLUGIN_KEYS, kind_at
from verl_agentic.recipe.draft import Draft
from verl_agentic.settings import Settings

_FILE_KEYS = (
    "data.train_files",
    "data.val_files",
    "actor_rollout_ref.rollout.multi_turn.tool_config_path",
    "actor_rollout_ref.model.lora_adapter_path",
    "reward.custom_reward_function.path",
    "trainer.resume_from_path",
)
_PATH_NAME = re.compile(r"(\w+_)?(path|file)")


def absolute(path: str | Path) -> str:
    return os.path.abspath(Path(path).expanduser())  # noqa: PTH100 (links are kept: a linked file's name tells its format)


def find(draft: Draft, key: str, path: str) -> str | None:
    """The file, folder or pattern in the working directory, or else beside the recipe."""
    places = (absolute(folder / Path(path).expanduser()) for folder in draft.folders(key))
    return next((place for place in places if Path(place).exists() or glob.glob(place)), None)  # noqa: PTH207


def locate(draft: Draft, key: str, paths: Any) -> Any:
    """One absolute path, or a list of them. Raises InputError if one is missing."""
    if isinstance(paths, list):
        return [locate(draft, key, path) for path in paths]
    if not isinstance(paths, str) or not paths:
        raise draft.error(key, f"expected a path, got {paths!r}")
    if found := find(draft, key, paths):
        return found
    raise missing(draft, key, paths, "file")


def missing(draft: Draft, key: str, path: str, what: str) -> InputError:
    places = dict.fromkeys(Path(absolute(folder / Path(path).expanduser())) for folder in draft.folders(key))
    # Of the first name that is missing on the way to each place, the one that is furthest along.
    gaps = [next(part for part in (place, *place.parents) if part.parent.is_dir()) for place in places]
    name = min(zip(places, gaps, strict=True), key=lambda pair: len(pair[0].parts) - len(pair[1].parts))[1].name
    known = {entry.name for gap in gaps if gap.name == name for entry in gap.parent.glob("*")}
    hint = nearest(name, known)
    looked = "" if Path(path).expanduser().is_absolute() else f" Looked for {' and '.join(map(str, places))}."
    return draft.error(key, f"no such {what}: {path}.{looked}{'' if hint.startswith('Known') else f' {hint}'}")


def locate_files(draft: Draft, settings: Settings) -> None:
    for key in _FILE_KEYS:
        if (paths := draft[key]) is not None:
            draft[key] = locate(draft, key, paths)
    for name, environment in settings.environments.items():
        for split in {"train_files", "val_files"} & environment.model_fields_set:
            key = f"agentic.environments.{name}.{split}"
            setattr(environment, split, locate(draft, key, getattr(environment, split)))
    settings.plugins = locate(draft, "agentic.plugins", settings.plugins)
    draft["agentic.run_dir"] = settings.run_dir = absolute(settings.run_dir)
    draft["trainer.default_local_dir"] = absolute(draft["trainer.default_local_dir"])
    for file in filter(Path.is_file, (Path(settings.run_dir), *Path(settings.run_dir).parents)):
        raise draft.error("agentic.run_dir", f"{file} is a file, not a folder")


def locate_parameters(draft: Draft, settings: Settings, registry: Registry) -> None:
    """The same for the plugins' parameters that are paths. Unless its type says that one must exist, it need not."""
    for key, kind, choice in chosen_plugins(settings):
        if not (entry := registry.get(kind, str(choice.get("name")))):
            continue
        for name, field in entry.plugin.model_fields.items():
            if isinstance(path := choice.get(name), str | list) and (
                mentions(field, Path) or _PATH_NAME.fullmatch(name)
            ):
                if mentions(field, PathType("file")) or mentions(field, PathType("dir")):
                    choice[name] = locate(draft, f"{key}.{name}", path)
                elif path and isinstance(path, str):
                    choice[name] = find(draft, f"{key}.{name}", path) or path


def mentions(annotation: Any, wanted: object) -> bool:
    if isinstance(annotation, FieldInfo):
        return any(mentions(part, wanted) for part in (annotation.annotation, *annotation.metadata))
    return annotation == wanted or any(mentions(part, wanted) for part in get_args(annotation))


def chosen_plugins(settings: Settings) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each chosen plugin's key, kind and parameters."""
    sections = {"agentic": settings} | {f"agentic.environments.{n}": own for n, own in settings.environments.items()}
    for prefix, section in sections.items():
        for name in sorted(PLUGIN_KEYS & type(section).model_fields.keys()):
            chosen = getattr(section, name)
            for index, choice in enumerate(as_list(chosen)):
                yield f"{prefix}.{name}" + (f".{index}" if isinstance(chosen, list) else ""), kind_at(name), choice
