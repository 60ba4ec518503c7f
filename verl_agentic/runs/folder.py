"""A run's folder: metrics, episodes and checkpoints, which stay consistent whenever the run is killed."""

import fcntl
import hashlib
import json
import math
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from verl_agentic.episode import Group, Task
from verl_agentic.errors import InputError
from verl_agentic.runs.episodes import plain, write_groups
from verl_agentic.runs.files import check_version, reading, write_atomically
from verl_agentic.runs.marker import MARKER, Marker, step_of, write_marker

VERSION = 1
"""That of `run.json`. It also stands for the folder's layout, `recipe.yaml` and `metrics.jsonl`."""

_EPISODE_FILE = re.compile(r"(train|eval)-(\d{6,})\.jsonl")
_LOCK_SECONDS = 5.0


class RunFolder:
    """The paths of a run's files, and how each is read and written."""

    def __init__(self, path: str | Path, checkpoints: str | Path | None = None) -> None:
        self.path = Path(path)
        self.checkpoints = Path(checkpoints or self.path / "checkpoints")
        self.recipe = self.path / "recipe.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self.episodes = self.path / "episodes"
        self.made_tasks = self.path / "made_tasks"
        self.log = self.path / "train.log"
        self.tokenizer = self.path / "tokenizer.json"
        self.manifest = self.path / "run.json"
        self.found = self.path / "found.yaml"
        self.earlier = self.path / "earlier"
        self._lock = self.path / ".lock"

    @contextmanager
    def locked(self) -> Iterator[int]:
        """Makes the folder and keeps other runs out. Yields the lock's descriptor, which a child process can share."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = self._lock.open("w")
        except OSError as error:
            raise InputError(f"agentic.run_dir: cannot write to {self.path}: {error.strerror}") from None
        with lock:
            self._acquire(lock.fileno())
            yield lock.fileno()

    def is_training(self) -> bool:
        """Whether a run holds the folder's lock."""
        try:
            with self._lock.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def check_version(self) -> None:
        """Refuses a folder that a later release has written, as its files may mean something else."""
        if self.manifest.exists():
            self.read_tasks_digest()

    def own_files(self) -> list[Path]:
        """The files and folders that a run writes. Users may keep others beside them."""
        files = [self.manifest, self.recipe, self.metrics, self.log, self.tokenizer, self.found]
        return [*files, self.episodes, self.made_tasks, self.checkpoints, self.earlier]

    def read_manifest(self) -> dict[str, Any]:
        with reading(self.manifest, "a run folder's manifest"):
            record = json.loads(self.manifest.read_bytes())
            check_version(record, VERSION, self.manifest)
            return record

    def read_tasks_digest(self) -> str:
        with reading(self.manifest, "a run folder's manifest"):
            return self.read_manifest()["tasks_digest"]

    def write_manifest(self, tasks_digest: str, **fields: Any) -> None:
        write_atomically(self.manifest, [json.dumps({"version": VERSION, "tasks_digest": tasks_digest} | fields)])

    def update_manifest(self, **fields: Any) -> None:
        if self.manifest.exists():
            write_atomically(self.manifest, [json.dumps(self.read_manifest() | fields)])

    def keep_tokenizer(self, file: Path | None) -> None:
        """With this copy, the episodes' tokens can be read on a machine that doesn't have the model."""
        if file:
            write_atomically(self.tokenizer, [file.read_text("utf-8")])
        else:
            self.tokenizer.unlink(missing_ok=True)

    def episode_file(self, step: int, validating: bool) -> Path:
        return self.episodes / f"{'eval' if validating else 'train'}-{step:06d}.jsonl"

    def episode_steps(self, validating: bool) -> list[int]:
        """The steps that have an episode file, in order."""
        names = (_EPISODE_FILE.fullmatch(file.name) for file in self.episodes.glob("*.jsonl"))
        return sorted(int(name[2]) for name in names if name and (name[1] == "eval") == validating)

    def add_episodes(self, groups: Sequence[Group], step: int, validating: bool) -> None:
        write_groups(self.episode_file(step, validating), groups, step)

    def add_metrics(self, step: int, metrics: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the line as it was written, with None for what is not finite."""
        numbers = {name: float(value) for name, value in sorted(metrics.items()) if name != "step"}
        line = {"step": step} | {name: value if math.isfinite(value) else None for name, value in numbers.items()}
        with self.metrics.open("a") as file:
            file.write(json.dumps(line) + "\n")
            file.flush()
            os.fsync(file.fileno())
        return line

    def read_metrics(self) -> list[dict[str, Any]]:
        """The whole lines: a kill may have left part of one."""
        lines = self.metrics.read_bytes().split(b"\n")[:-1] if self.metrics.exists() else []
        return [self._read_line(line, number) for number, line in enumerate(lines, 1) if line.strip()]

    def steps_done(self) -> int:
        return max((line["step"] for line in self.read_metrics()), default=0)

    def is_finished(self, steps: int) -> bool:
        """Whether it has trained that many steps, and wasn't killed while it saved the last with one to go back to."""
        saved = self.checkpoint_steps()
        was_saving = bool(saved) and steps not in saved and self.checkpoint(steps).exists()
        return self.steps_done() == steps and not was_saving

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / f"global_step_{step}"

    def checkpoint_steps(self) -> list[int]:
        """The steps whose checkpoints are complete, in order. A copy under another name is not one of them."""
        steps = (step_of(marker.parent) for marker in self.checkpoints.glob(f"*/{MARKER}"))
        return sorted(step for step in steps if step is not None)

    def latest_checkpoint(self) -> Path | None:
        """The newest checkpoint that is complete."""
        return self.checkpoint(steps[-1]) if (steps := self.checkpoint_steps()) else None

    def commit_checkpoint(self, marker: Marker, keep: int | None) -> None:
        """Marks verl's checkpoint as complete, and only then removes older ones. As in verl, `keep` < 1 keeps all."""
        checkpoint = self.checkpoint(marker.step)
        for file in checkpoint.rglob("*"):
            descriptor = os.open(file, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)
        write_marker(checkpoint, marker)
        for step in self.checkpoint_steps()[:-keep] if keep and keep > 0 else ():
            (self.checkpoint(step) / MARKER).unlink()
            shutil.rmtree(self.checkpoint(step))

    def set_aside(self, step: int | None) -> Path | None:
        """Does what `rewind` does, but first keeps what it drops in a new run folder, which it returns."""
        last = -1 if step is None else step
        later = self._episode_files_after(last)
        if not later and not any(line["step"] > last for line in self.read_metrics()):
            return None
        aside = next(RunFolder(path) for number in count(1) if not (path := self.earlier / str(number)).exists())
        aside.episodes.mkdir(parents=True)
        for file in filter(Path.exists, (self.manifest, self.recipe, self.metrics, self.tokenizer)):
            shutil.copy(file, aside.path)
        for file in later:
            shutil.move(file, aside.episodes)
        self.rewind(step)
        return aside.path

    def rewind(self, step: int | None) -> None:
        """Drops what was written after a step, or everything for None, as those steps are about to be run again."""
        last = -1 if step is None else step
        kept = [line for line in self.read_metrics() if line["step"] <= last]
        write_atomically(self.metrics, (json.dumps(line) + "\n" for line in kept))
        for file in self._episode_files_after(last):
            file.unlink()

    def _episode_files_after(self, step: int) -> list[Path]:
        names = {file: _EPISODE_FILE.fullmatch(file.name) for file in self.episodes.glob("*.jsonl")}
        return [file for file, name in names.items() if name and int(name[2]) > step]

    def _acquire(self, descriptor: int) -> None:
        # A run that has just been killed needs a moment to let go.
        deadline = time.monotonic() + _LOCK_SECONDS
        while True:
            try:
                return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise InputError(f"another run is using {self.path}") from None
                time.sleep(0.1)

    def _read_line(self, line: bytes, number: int) -> dict[str, Any]:
        with reading(f"{self.metrics}, line {number}", "a step's metrics"):
            record = json.loads(line)
            return record | {"step": int(record["step"])}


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


def training_digest(tasks: Iterable[Task]) -> str:
    """A digest of training tasks. Digests are stored, so how they are computed is part of the folder's format."""
    return _digest([[task.id, task.prompt, task.answer, sorted(task.extra.items())] for task in tasks])


def held_out_digest(tasks: Iterable[Task]) -> str:
    """A digest without the ids and the messages before the question, in which compared recipes may differ."""
    return _digest([[task.prompt[-1:], task.answer, sorted(task.extra.items())] for task in tasks])


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=plain).encode()).hexdigest()
