"""Harbor's task folders, as rows with the columns that the `workspace` tool and `hidden_tests` read."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from verl_agentic.data.files import text_blocks
from verl_agentic.data.row import Place, Row, RowError

_CANARY = re.compile(r"\A(\s*(<!--.*canary.*-->|#.*canary.*)[ \t]*(\n|\Z))+", re.IGNORECASE)
_HOST_VARIABLE = re.compile(r"\$\{(\w+)(?::-(.*))?\}")
_UNSUPPORTED = {
    "steps": "several steps",
    "environment.mcp_servers": "MCP servers",
    "environment.healthcheck": "a service that keeps running",
    "environment.gpus": "a GPU",
    "environment.tpu": "a TPU",
    "verifier.collect": "commands that collect from services",
}
_UNSUPPORTED_FILES = {
    "environment/docker-compose.yaml": "several containers",
    "tests/docker-compose.yaml": "several containers",
    "trajectory.json": "an earlier trajectory",
}


def harbor_rows(file: Path) -> Iterator[Row]:
    """The one row of the task with this `task.toml`."""
    place, folder = Place(file), file.absolute().parent
    with place.blamed():
        try:
            config = tomllib.loads("".join(text_blocks(file)))
        except tomllib.TOMLDecodeError as error:
            raise RowError(f"it is not valid TOML: {error}.") from None
        _refuse_unsupported(config, folder)
        instruction = _CANARY.sub("", "".join(text_blocks(folder / "instruction.md"))).strip()
        row = {"task_id": _get(config, "task.name") or folder.resolve().name, "prompt": instruction}
        row |= _workspace(config, folder)
        row |= _tests(config, folder, row["workdir"])
    yield Row(place, row | {"metadata": config.get("metadata") or None})


def _refuse_unsupported(config: dict[str, Any], folder: Path) -> None:
    needs = [what for key, what in _UNSUPPORTED.items() if _get(config, key) not in (None, [], 0, "0")]
    needs += [what for name, what in _UNSUPPORTED_FILES.items() if (folder / name).exists()]
    needs += ["Windows"] * (str(_get(config, "environment.os")).lower() == "windows")
    if needs:
        raise RowError(f"the task needs {needs[0]}, which a workspace cannot give. Move it out of the folder.")
    for name in ("instruction.md", "tests/test.sh"):
        if not (folder / name).is_file():
            raise RowError(f"the task has no {name}.")


def _workspace(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Without a Dockerfile, the files of `environment` go into the working folder."""
    dockerfile, image = folder / "environment/Dockerfile", _get(config, "environment.docker_image")
    workdir = _get(config, "environment.workdir")
    if dockerfile.is_file():
        last_stage = re.split(r"(?im)^\s*FROM\s", "".join(text_blocks(dockerfile)))[-1]
        *_, last = "", *re.findall(r"""(?im)^\s*WORKDIR\s+["']?([^"'\n]+)""", last_stage)
        workdir = workdir or (last.strip() if last.startswith("/") and "$" not in last else None)
    return {
        "image": image,
        "dockerfile": str(dockerfile) if dockerfile.is_file() else None,
        "files": str(dockerfile.parent) if dockerfile.parent.is_dir() and not dockerfile.is_file() else None,
        "workdir": None if str(workdir).strip() == "/" else workdir,
        "env": _variables(config, "environment.env"),
        "keep_history": True,  # Many of these tasks are about git.
    }


def _tests(config: dict[str, Any], folder: Path, workdir: str | None) -> dict[str, Any]:
    tests = folder / "tests"
    # A file that the tests never write could only be the model's.
    names_json = any(b"reward.json" in file.read_bytes() for file in tests.rglob("*") if _is_small_file(file))
    script = "".join(text_blocks(tests / "test.sh"))
    names_json = names_json or not re.search(r"(?m)^[^#\n]*reward\.txt", script)
    row = {
        "tests": str(tests),
        "test_command": "/tests/test.sh",
        "reward_files": ["reward.json", "reward.txt"] if names_json else ["reward.txt"],
        "test_env": _variables(config, "verifier.env"),
        "test_time_limit": _get(config, "verifier.timeout_sec"),
    }
    if _get(config, "verifier.environment_mode") != "separate" and _get(config, "verifier.environment") is None:
        return row
    for artifact in config.get("artifacts") or ():
        source = str(artifact.get("source") if isinstance(artifact, dict) else artifact)
        if source.startswith("/") and not any(Path(source).is_relative_to(kept) for kept in (workdir or "/", "/tmp")):
            raise RowError(f"its separate verifier needs {source}, but tests get only the working folder and /tmp.")
    dockerfile = str(tests / "Dockerfile") if (tests / "Dockerfile").is_file() else None
    return row | {"test_image": _get(config, "verifier.environment.docker_image"), "test_dockerfile": dockerfile}


def _is_small_file(file: Path) -> bool:
    return file.is_file() and file.stat().st_size < 2**20


def _variables(config: dict[str, Any], key: str) -> dict[str, str] | None:
    """`${NAME:-default}` is its default. The model's code could read a value of the host's, so it gets none."""
    given = _get(config, key) or {}
    if not isinstance(given, dict):
        raise RowError(f"{key} must be a table of variables.")
    variables = {}
    for name, value in given.items():
        if (template := _HOST_VARIABLE.fullmatch(str(value))) and template[2] is None:
            raise RowError(f"{key}.{name} is this machine's {template[1]}, which a workspace is never given.")
        variables[name] = template[2] if template else str(value)
    return variables or None


def _get(config: Any, key: str) -> Any:
    for part in key.split("."):
        if not isinstance(config, dict):
            raise RowError(f"expected a table on the way to {key}, not {config!r:.40}.")
        if (config := config.get(part)) is None:
            break
    return config
