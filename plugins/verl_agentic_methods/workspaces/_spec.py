"""What a task's columns say about its workspace."""

from __future__ import annotations

import ast
import json
import os
import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, PositiveFloat, ValidationError

from verl_agentic import InputError, Task
from verl_agentic_methods._shared.tasks import column
from verl_agentic_methods.workspaces._files import within

HOME, TESTS, LOGS, CONTROL = "/home/agent", "/tests", "/logs", "/.workspace"
_RESERVED = (TESTS, LOGS, CONTROL, "/proc", "/dev", "/sys")


def decoded(value: Any) -> Any:
    """A table's cell holds a list or a mapping as JSON. Parquet gives a mapping every key that any row has."""
    if isinstance(value, str) and re.match(r'\s*(\[\s*["\]]|\{\s*["}])', value):
        with suppress(ValueError):  # `[ "$x" ] || make` is a command.
            value = json.loads(value, strict=False)
    elif isinstance(value, str) and re.match(r"\s*[\[{]'", value) and not re.search(r"""['"]\s+['"]""", value):
        with suppress(ValueError, SyntaxError):  # As pandas writes it. NumPy's lists, without commas, would be joined.
            value = ast.literal_eval(value.strip())
    return {key: item for key, item in value.items() if item is not None} if isinstance(value, dict) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value := decoded(value), str) else value


def _folder(path: str) -> str:
    folder = "/" + posixpath.normpath(path.strip()).lstrip("/")
    if not path.strip().startswith("/") or folder == "/" or any(within(folder, each) for each in _RESERVED):
        raise ValueError(f"'{path}' must be an absolute path, and neither / nor in {', '.join(_RESERVED)}")
    if re.search(r'[,:"\0]', folder):  # They separate the parts of an engine's options.
        raise ValueError(f"'{path}' must have no comma, colon or quote")
    return folder


def _files(value: Any) -> Any:
    if isinstance(value := decoded(value), str) and not value.lstrip().startswith(("{", "[")):
        return value.strip()
    if not isinstance(value, dict) or not all(isinstance(text, str) for text in value.values()):
        raise ValueError("expected the name of a folder, or a JSON object from each file's path to its text")
    files = {posixpath.normpath(path.strip().replace("\\", "/")): text for path, text in value.items()}
    files = {path: text.replace("\r\n", "\n") if path.endswith(".sh") else text for path, text in files.items()}
    for path in files:
        if path.partition("/")[0] in ("", ".", "..") or "\0" in path:
            raise ValueError(f"the path '{path}' must be relative, and stay in the working folder")
        if clash := next((parent for parent in map(str, Path(path).parents) if parent in files), None):
            raise ValueError(f"'{clash}' is both a file and a folder")
    return files


def _variables(variables: dict[str, str]) -> dict[str, str]:
    if bad := [name for name in variables if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)]:
        raise ValueError(f"'{bad[0]}' is not a variable's name")
    return variables


Name = Annotated[str, AfterValidator(str.strip)]
Command = Annotated[str, AfterValidator(lambda text: text.replace("\r\n", "\n"))]
Folder = Annotated[str, AfterValidator(_folder)]
Files = Annotated[dict[str, str] | str, BeforeValidator(_files)]
Names = Annotated[list[Name], BeforeValidator(_listed)]
Variables = Annotated[dict[str, str], BeforeValidator(decoded), AfterValidator(_variables)]


class Spec(BaseModel):
    """The columns, which the docstrings of `workspace` and `hidden_tests` explain."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, defer_build=True)

    files: Files = {}
    repo: Name | None = None
    commit: Name | None = None
    keep_history: bool = False
    setup: Annotated[list[Command], BeforeValidator(_listed)] = []
    image: Name | None = None
    dockerfile: Name | None = None
    workdir: Folder | None = None
    folders: Annotated[list[Folder], BeforeValidator(_listed)] = []
    env: Variables = {}

    tests: Files = {}
    test_command: Command | None = None
    test_env: Variables = {}
    test_image: Name | None = None
    test_dockerfile: Name | None = None
    test_time_limit: PositiveFloat | None = None
    reward_files: Names = []
    protect: Names = []
    editable: Names = []


def given_columns(task: Task) -> dict[str, Any]:
    """Those of the task's columns that describe a workspace and aren't blank."""
    return {name: value for name in Spec.model_fields if (value := cell(task, name)) is not None}


def cell(task: Task, name: str) -> Any:
    """A column's value, whatever its case and separators, or None if it is blank."""
    spelt = next((key for key in task.extra if _folded(key) == _folded(name)), name)
    value = column(task, name if name in task.extra else spelt, None)
    return None if isinstance(value, str) and value.strip() in ("", "NaN", "nan") else value


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def read_spec(columns: Mapping[str, Any], root: Path | None) -> Spec:
    """With its paths made absolute. It raises InputError if a column is wrong or a path is missing."""
    try:
        spec = Spec.model_validate(columns)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"its column '{first['loc'][0]}': {first['msg'].removeprefix('Value error, ')}") from None
    for name in ("files", "tests", "repo", "dockerfile", "test_dockerfile", "image", "test_image"):
        if _is_path(name, value := getattr(spec, name)):
            path = (Path(root or "") / Path(value).expanduser()).absolute()
            kind, check = ("folder", os.path.isdir) if name in ("files", "tests", "repo") else ("file", os.path.exists)
            if not check(path):
                hint = "" if Path(value).is_absolute() else ". Relative paths start at the workspace's `root`"
                raise InputError(f"its column '{name}' must name a {kind}, and {path!s:.300} is none{hint}")
            setattr(spec, name, str(path))
    folders = [Path(each).resolve() for each in (spec.tests, spec.files) if isinstance(each, str)]
    if len(folders) == 2 and folders[0].is_relative_to(folders[1]):
        raise InputError("its `tests` lie within its `files`, where the model could read them")
    return spec


def _is_path(name: str, value: object) -> bool:
    """Whether it is on this machine, unlike a URL or an image's name."""
    if not isinstance(value, str) or re.match(r"\w+://|[\w.-]+@[\w.-]+:", value):
        return False
    return not name.endswith("image") or value.startswith(("/", "./", "~")) or value.endswith(".sif")
