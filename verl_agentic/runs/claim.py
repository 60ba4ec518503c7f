"""Taking a run folder for a training run: one run at a time, and never another recipe's."""

import fcntl
import hashlib
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch
from typing import Any

import yaml

from verl_agentic.episode import Task
from verl_agentic.errors import InputError
from verl_agentic.runs.episodes import plain
from verl_agentic.runs.files import check_version, write_atomically
from verl_agentic.runs.folder import VERSION, RunFolder
from verl_agentic.settings import Settings

MAY_CHANGE = (
    "trainer.total_training_steps",
    "trainer.total_epochs",
    "trainer.save_freq",
    "trainer.test_freq",
    "trainer.val_*",
    "trainer.logger",
    "trainer.log_val_generations",
    "trainer.max_*_ckpt_to_keep",
    "trainer.resume_*",
    "trainer.default_local_dir",
    "agentic.run_dir",
    "agentic.max_failure_rate",
    "agentic.max_saved_trees",
    "*.train_files",
    "*.val_files",
    "*.num_workers",
    "*_per_gpu",
    "*.gpu_memory_utilization",
    "ray_kwargs.*",
)
"""Keys that a resumed run may change. None of them changes what is learnt in a step."""

_LOCK_SECONDS = 5.0


@contextmanager
def claim(folder: RunFolder, recipe_yaml: str, tasks: Sequence[Task]) -> Iterator[int]:
    """Writes the recipe, and yields the descriptor of the lock, which a child process can share."""
    manifest = folder.manifest
    ours = (folder.recipe, folder.metrics, folder.episodes, folder.checkpoints, folder.tokenizer)
    if not manifest.exists() and (taken := next((path for path in ours if path.exists()), None)):
        raise InputError(f"{taken} exists, but {folder.path} is not a run folder. Choose another agentic.run_dir.")
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
        lock = folder.lock.open("w")
    except OSError as error:
        raise InputError(f"agentic.run_dir: cannot write to {folder.path}: {error.strerror}") from None
    with lock:
        _acquire(lock.fileno(), folder)
        contents = json.dumps([[task.id, task.prompt, task.answer, task.extra] for task in tasks], default=plain)
        digest = hashlib.sha256(contents.encode()).hexdigest()
        if folder.latest_checkpoint() or any(line["step"] > 0 for line in folder.read_metrics()):
            before = json.loads(manifest.read_text())
            check_version(before, VERSION, manifest)
            _refuse_changes(folder, recipe_yaml, same_tasks=before["tasks"] == digest)
        write_atomically(manifest, [json.dumps({"version": VERSION, "tasks": digest})])
        write_atomically(folder.recipe, [recipe_yaml])
        yield lock.fileno()


def _acquire(descriptor: int, folder: RunFolder) -> None:
    # A run that has just been killed needs a moment to let go.
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise InputError(f"another run is using {folder.path}") from None
            time.sleep(0.1)


def _refuse_changes(folder: RunFolder, recipe_yaml: str, same_tasks: bool) -> None:
    old, new = _keys(folder.recipe.read_text()), _keys(recipe_yaml)
    changes = [
        f"{key}: {old.get(key)!r} -> {new.get(key)!r}"
        for key in old | new
        if old.get(key) != new.get(key) and not any(fnmatch(key, pattern) for pattern in MAY_CHANGE)
    ]
    if not same_tasks:
        changes.append("the training tasks differ")
    if changes:
        listed = "".join(f"\n  {change}" for change in changes[:12])
        raise InputError(
            f"{folder.path} holds a run of another recipe:{listed}\n"
            f"Choose another agentic.run_dir. A resumed run may change only: {', '.join(MAY_CHANGE)}."
        )


def _keys(recipe_yaml: str) -> dict[str, Any]:
    recipe = yaml.safe_load(recipe_yaml)
    # A setting that was added after the folder was made counts as having had its default.
    return dict(_leaves(recipe | {"agentic": Settings(**recipe["agentic"]).model_dump()}))


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping) and value:
        for name, child in value.items():
            yield from _leaves(child, f"{key}.{name}" if key else name)
    else:
        yield key, value
