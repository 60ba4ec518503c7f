"""Taking a run folder for training: one run at a time, and never another recipe's."""

from collections.abc import Iterator
from contextlib import contextmanager

from verl_agentic.errors import InputError
from verl_agentic.recipe.changes import MAY_CHANGE, forbidden_changes
from verl_agentic.recipe.load import Recipe
from verl_agentic.recipe.saved import read_saved
from verl_agentic.runs.digest import training_digest
from verl_agentic.runs.files import write_atomically
from verl_agentic.runs.folder import RunFolder

_CHANGES_SHOWN = 12


@contextmanager
def claim(folder: RunFolder, recipe: Recipe) -> Iterator[int]:
    """Writes the recipe to the folder, and yields the descriptor of its lock."""
    ours = (folder.recipe, folder.metrics, folder.episodes, folder.checkpoints, folder.tokenizer)
    if not folder.manifest.exists() and (taken := next((path for path in ours if path.exists()), None)):
        raise InputError(f"{taken} exists, but {folder.path} is not a run folder. Choose another agentic.run_dir.")
    with folder.locked() as lock:
        folder.check_version()
        digest = training_digest(task for tasks in recipe.train_tasks.values() for task in tasks)
        if folder.latest_checkpoint() or folder.steps_done():
            _refuse_changes(folder, recipe, digest)
            _refuse_shared_checkpoints(folder)
        folder.write_manifest(digest)
        write_atomically(folder.recipe, [recipe.to_yaml()])
        yield lock


def _refuse_changes(folder: RunFolder, recipe: Recipe, digest: str) -> None:
    changes = forbidden_changes(folder, recipe)
    if folder.read_tasks_digest() != digest:
        changes.insert(0, "the training tasks differ")
    if changes:
        listed = "".join(f"\n  {change}" for change in changes[:_CHANGES_SHOWN])
        raise InputError(
            f"{folder.path} holds a run of another recipe:{listed}\n"
            f"Choose another agentic.run_dir. A resumed run may change only: {', '.join(MAY_CHANGE)}."
        )


def _refuse_shared_checkpoints(folder: RunFolder) -> None:
    """A copy of a run whose checkpoints lie outside its folder would remove the original's as it saved its own."""
    saved = read_saved(folder.recipe)
    original = RunFolder(saved["agentic"]["run_dir"], saved["trainer"]["default_local_dir"])
    is_copy = original.manifest.exists() and not original.path.samefile(folder.path)
    if is_copy and original.checkpoints.resolve() == folder.checkpoints.resolve():
        raise InputError(
            f"{folder.path} is a copy of {original.path}, and both would write to {folder.checkpoints}. "
            "Copy that folder too, and name the copy in trainer.default_local_dir."
        )
