"""From the paths that a user names to run folders."""

from collections.abc import Sequence
from pathlib import Path

from verl_agentic.errors import InputError
from verl_agentic.runs.folder import RunFolder


def find_runs(paths: Sequence[str]) -> dict[str, RunFolder]:
    """The runs by name. A name is as many of the last parts of a run's path as tell the runs apart."""
    found: list[Path] = []
    for path in (Path(text).expanduser() for text in paths):
        if not path.is_dir():
            raise InputError(f"{path}: {'not a folder' if path.exists() else 'no such folder'}")
        if not (inside := runs_in(path)):
            raise InputError(f"{path} is not a run folder and holds none: one has a run.json or a metrics.jsonl")
        found += [run for run in inside if run not in found]
    depth = 1
    while len({path.parts[-depth:] for path in found}) < len(found):
        depth += 1
    runs = {str(Path(*path.parts[-depth:])): RunFolder(path) for path in found}
    for folder in runs.values():
        folder.check_version()
    return runs


def runs_in(path: Path) -> list[Path]:
    """The path itself if it is a run folder, or else those one or two levels below it."""
    if _is_run(path):
        return [path.resolve()]
    return sorted({inner.resolve() for pattern in ("*", "*/*") for inner in path.glob(pattern) if _is_run(inner)})


def _is_run(path: Path) -> bool:
    folder = RunFolder(path)
    return folder.manifest.exists() or folder.metrics.exists()
