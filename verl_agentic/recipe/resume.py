"""Guards a run folder: one run at a time, resumed or exported only under the recipe that it was trained with."""

import copy
import hashlib
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

from verl_agentic.errors import InputError
from verl_agentic.plugin.registry import Registry
from verl_agentic.recipe.compose import compose
from verl_agentic.recipe.inputs import fingerprints
from verl_agentic.recipe.load import load_recipe
from verl_agentic.recipe.nested import ABSENT, Nested, all_leaves, is_reference, is_under
from verl_agentic.recipe.paths import given_parameters
from verl_agentic.recipe.phase_record import changed_phases, phase_record, phases_begun
from verl_agentic.recipe.recipe import Recipe, default_keys
from verl_agentic.recipe.saved import is_same_file, read_saved, saved_yaml
from verl_agentic.recipe.secrets import HIDDEN, may_be_credential, names_credential
from verl_agentic.recipe.verl_keys import MODEL, UNREAD
from verl_agentic.runs.files import reading, write_atomically
from verl_agentic.runs.folder import RunFolder, training_digest
from verl_agentic.side_models.saved_recipes import name_implied_models

logger = logging.getLogger(__name__)

_EXPORTED = [f"{MODEL}.{name}" for name in ("path", "tokenizer_path", "custom_chat_template", "override_config")]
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
    "agentic.prices",
    "agentic.*.url",
    "agentic.*.api_key_env",
    "agentic.*.replicas",
    "agentic.*.gpus",
    "agentic.*.model.device",
    "*.train_files",
    "*.val_files",
    "*.num_workers",
    "*_per_gpu",
    "*.gpu_memory_utilization",
    "*.max_num_batched_tokens",
    "ray_kwargs",
)
"""The keys that a resumed run may change, with all that lies under them. None changes what is learnt in a step."""
_CHANGES_SHOWN = 12
_OF_A_PHASE = re.compile(r"^agentic\.phases\.\d+\.")


@contextmanager
def claim(folder: RunFolder, recipe: Recipe, allow_changed_files: bool = False, trains: bool = True) -> Iterator[int]:
    """Locks a run folder for a recipe, writes the recipe to it, and yields the descriptor of the lock.

    If it `trains`, the results of the steps that will run again are set aside.
    """
    ours = (folder.recipe, folder.metrics, folder.episodes, folder.checkpoints, folder.tokenizer)
    if not folder.manifest.exists() and (taken := next((path for path in ours if path.exists()), None)):
        raise InputError(f"{taken} exists, but {folder.path} is not a run folder. Choose another agentic.run_dir.")
    with folder.locked() as lock:
        folder.check_version()
        digest = training_digest(recipe.train_tasks)
        if trains:
            _refuse_repeating(folder)
        if folder.latest_checkpoint() or folder.steps_done():
            _refuse_changes(folder, recipe, digest)
            _refuse_shared_checkpoints(folder)
        if (folder.latest_checkpoint() or not trains) and not allow_changed_files:
            _refuse_changed_files(folder, recipe)
        if trains:
            _set_aside(folder)
        recorded = fingerprints(recipe.values())
        folder.write_manifest(digest, fingerprints=recorded, env_digests=_env_digests(recipe), **phase_record(recipe))
        write_atomically(folder.recipe, [recipe.to_yaml()])
        try:
            yield lock
        finally:
            # A model from the Hub may have been downloaded only by this run.
            if folder.manifest.exists() and (found := fingerprints(recipe.values())).keys() - recorded.keys():
                folder.update_manifest(fingerprints=found | recorded)


def _refuse_repeating(folder: RunFolder) -> None:
    done = folder.steps_done()
    if done not in folder.checkpoint_steps() and folder.is_finished(done) and has_trained_all_steps(folder):
        raise InputError(
            f"{folder.path} holds a finished run of {done} steps without its last checkpoint, so training would "
            "replace its results. Choose another agentic.run_dir, or measure a model with `verl-agentic eval`."
        )


def _set_aside(folder: RunFolder) -> None:
    step = max(folder.checkpoint_steps(), default=None)
    if place := folder.set_aside(step):
        cause = "There is no checkpoint, so the run starts again" if step is None else f"Steps after {step} run again"
        logger.warning("%s. The earlier results are kept in %s.", cause, place)


def _refuse_changed_files(folder: RunFolder, recipe: Recipe) -> None:
    if changes := list(_changed_files(folder, recipe).values()):
        raise InputError(
            f"files have changed since the run in {folder.path} was trained:{_listed(changes)}\n"
            "Put them back, choose another agentic.run_dir, or add --allow-changed-files to go on with them."
        )


def _refuse_changes(folder: RunFolder, recipe: Recipe, digest: str) -> None:
    changes = list(forbidden_changes(folder, recipe).values())
    if folder.read_tasks_digest() != digest:
        changes.insert(0, "the training tasks differ")
    changes += changed_phases(folder, recipe)
    if changes:
        raise InputError(
            f"{folder.path} holds a run of another recipe:{_listed(changes)}\n"
            f"Choose another agentic.run_dir. A resumed run may change only: {', '.join(MAY_CHANGE)}."
        )


def _refuse_shared_checkpoints(folder: RunFolder) -> None:
    """A copy of a run whose checkpoints lie outside its folder would remove the original's as it saved its own."""
    saved = read_saved(folder.recipe)
    checkpoints = saved["trainer"]["default_local_dir"]
    original = RunFolder(saved["agentic"]["run_dir"], folder.checkpoints if is_reference(checkpoints) else checkpoints)
    is_copy = original.manifest.exists() and not original.path.samefile(folder.path)
    if is_copy and original.checkpoints.resolve() == folder.checkpoints.resolve():
        raise InputError(
            f"{folder.path} is a copy of {original.path}, and both would write to {folder.checkpoints}. "
            "Copy that folder too, and name the copy in trainer.default_local_dir."
        )


def planned_steps(folder: RunFolder) -> int | None:
    """How many steps a run was to train, which tells a finished run from one that died. None if it is unknown."""
    with reading(folder.recipe, "a run folder's recipe"):
        saved = read_saved(folder.recipe)
        if saved["agentic"].get("phases"):
            return folder.read_manifest()["total_steps"]
        trainer = saved["trainer"]
        if steps := trainer["total_training_steps"] or folder.read_manifest().get("total_steps"):
            return steps
        # Release 0.1 didn't record the length of a run that is counted in epochs.
        last = (folder.read_metrics() or [{}])[-1]
        for stage, every in {"save_checkpoint": trainer["save_freq"], "testing": trainer["test_freq"]}.items():
            if f"time/{stage}" in last and every > 0 and last["step"] % every:  # Only the last step is out of turn.
                return last["step"]
    try:
        recipe = load_recipe(str(folder.recipe))
    except InputError:
        return None
    return max(1, len(recipe.train_tasks) // recipe.config.data.train_batch_size) * trainer["total_epochs"]


def has_trained_all_steps(folder: RunFolder) -> bool:
    done = folder.steps_done()
    return bool(done and (planned := planned_steps(folder)) and done >= planned)


def refuse_contradictions(
    recipe: Recipe, overrides: Sequence[str], checkpoint: Path, allow_changed_files: bool = False
) -> None:
    """Refuses to export a checkpoint under a recipe that contradicts the run which saved it.

    No override may differ from the run, nor may the recipe's file in a key that shapes the exported model.
    """
    if not (folder := _run_of(checkpoint, recipe)):
        return
    changes = forbidden_changes(folder, recipe)
    overridden = _overridden(folder, overrides, list(changes)) if changes else []
    if wrong := [line for key, line in changes.items() if key in overridden or _is_exported(key)]:
        raise InputError(
            f"the run in {folder.path} was trained with other values:{_listed(wrong)}\n"
            f"Leave those overrides out, or name the run's own recipe, {folder.recipe}."
        )
    wrong = [line for key, line in _changed_files(folder, recipe).items() if _is_exported(key)]
    if wrong and not allow_changed_files:
        raise InputError(
            f"the run in {folder.path} was trained on another model:{_listed(wrong)}\n"
            "Put that model back, or add --allow-changed-files to export with this one."
        )


def _run_of(checkpoint: Path, recipe: Recipe) -> RunFolder | None:
    checkpoint = checkpoint.resolve()
    own = recipe.folder
    for folder in (*map(RunFolder, checkpoint.parents), own):
        if folder.manifest.is_file() and checkpoint.is_relative_to(folder.checkpoints.resolve()):
            return folder
    return None


def _overridden(folder: RunFolder, overrides: Sequence[str], changed: list[str]) -> list[str]:
    """The keys that the overrides change in the run's own recipe. Any backend may export a run."""
    if not (overrides := [text for text in overrides if not text.startswith("backend=")]):
        return []
    with suppress(InputError):
        return list(forbidden_changes(folder, load_recipe(str(folder.recipe), overrides)))
    return changed


def _is_exported(key: str) -> bool:
    if is_under(key, "agentic.models"):
        return key.endswith((".roles.0", ".path")) and ".frozen" not in key
    return any(is_under(key, section) for section in _EXPORTED) and not key.endswith("attn_implementation")


def forbidden_changes(folder: RunFolder, recipe: Recipe) -> dict[str, str]:
    """A line for each key in which the recipe differs from the run's and may not. None shows a secret."""
    values = yaml.safe_load(saved_yaml(recipe.values(), recipe.backend))
    with reading(folder.recipe, "a run folder's recipe"):
        saved = read_saved(folder.recipe)
        name_implied_models(saved["agentic"])
        begun = phases_begun(folder)
        for each in (saved, values):  # A phase that lies ahead may change, and more may be added.
            each["agentic"]["phases"] = (each["agentic"].get("phases") or [])[: begun or None]
        old = fixed_keys(_without_default_parameters(_filled(saved, values), recipe))
        old_folder = saved["agentic"]["run_dir"]
    new = fixed_keys(_without_default_parameters(values, recipe))
    if added := [key for key in new if key not in old and not key.startswith("agentic.")]:
        # A key that a later release or a later verl has added counts as having had its default.
        completed = dict(all_leaves(OmegaConf.to_container(compose(str(folder.recipe), []).resolved())))
        old |= {key: completed[key] for key in added if key in completed}
    old_references, references = _references(saved), _references(recipe.concealed)
    # Release 0.1 stored the environment's values, so any text of such a run may be a secret.
    is_concealed = "fingerprints" in folder.read_manifest()
    changes = {}
    for key in old | new:
        before, now = old.get(key, ABSENT), new.get(key, ABSENT)
        if before == now or is_same_file(before, old_folder, now, str(folder.path)):
            continue
        if reference := next((text for section, text in references.items() if is_under(key, section)), None):
            if before is ABSENT or not may_be_credential(key, now):
                changes[key] = f"{key}: {_shown(before, is_safe=False)} -> {reference!r}"
        else:
            is_safe = not isinstance(before, str) or (is_concealed and not names_credential(key))
            changes[key] = f"{key}: {_shown(before, is_safe)} -> {_shown(now, not names_credential(key))}"
    for key in old_references.keys() & references.keys():
        before, now = old_references[key], references[key]
        if _around_variables(before) != _around_variables(now) and not now.startswith("/"):
            changes[key] = f"{key}: {before!r} -> {now!r}"
    for key, digest in folder.read_manifest().get("env_digests", {}).items():
        if key not in changes and _digest(dict(all_leaves(values)).get(key)) != digest:
            changes[key] = f"{key}: {old_references.get(key, 'it')} has another value"
    return changes


def _changed_files(folder: RunFolder, recipe: Recipe) -> dict[str, str]:
    """A line for each key that names code or a model whose contents have changed."""
    old, shown = folder.read_manifest().get("fingerprints", {}), dict(all_leaves(recipe.concealed))
    changed = [key for key, digest in fingerprints(recipe.values()).items() if old.get(key, digest) != digest]
    return {key: f"{key}: {shown.get(key, 'the file that it names')}" for key in changed}


def _env_digests(recipe: Recipe) -> dict[str, str]:
    """By key, a digest of each setting that comes from the environment. Credentials and paths have none."""
    references = _references(recipe.concealed)
    return {
        key: _digest(value)
        for key, value in fixed_keys(recipe.values()).items()
        if key in references and not may_be_credential(key, value) and not str(value).startswith("/")
    }


def _listed(changes: Sequence[str]) -> str:
    return "".join(f"\n  {change}" for change in changes[:_CHANGES_SHOWN])


def fixed_keys(saved: Nested) -> dict[str, Any]:
    """The values of a saved recipe that decide what its run learns, by dotted key."""
    patterns = [pattern + ending for pattern in (*MAY_CHANGE, *UNREAD) for ending in ("", ".*")]
    patterns += [f"{name}{ending}" for name in ("steps", "epochs", "demonstrations") for ending in ("", ".*")]

    def is_free(key: str) -> bool:
        return any(fnmatchcase(_OF_A_PHASE.sub("", key), pattern) for pattern in patterns)

    return {key: value for key, value in all_leaves(saved) if not is_free(key)}


def _without_default_parameters(saved: Nested, recipe: Recipe) -> Nested:
    """A copy with every `agentic` key, in which a plugin has only the parameters that differ from their defaults."""
    defaults, keys = default_keys(), copy.deepcopy(saved["agentic"])
    keys = defaults | keys | {name: defaults[name] | keys.get(name, {}) for name in ("columns", "prices", "validation")}
    for _, choice, name, field in given_parameters(keys, Registry(recipe.plugins)):
        if choice[name] == field.get_default(call_default_factory=True):
            del choice[name]
    return saved | {"agentic": keys}


def _references(saved: Nested) -> dict[str, str]:
    return {key: value for key, value in fixed_keys(saved).items() if is_reference(value)}


def _filled(saved: Any, values: Any) -> Any:
    """A copy of a saved recipe with today's value in place of each reference to the environment."""
    if isinstance(saved, dict) and isinstance(values, dict):
        return {name: _filled(item, values[name]) if name in values else item for name, item in saved.items()}
    if isinstance(saved, list) and isinstance(values, list):
        return [*map(_filled, saved, values), *saved[len(values) :]]
    return copy.deepcopy(values) if is_reference(saved) else saved


def _around_variables(reference: str) -> list[str]:
    return re.split(r"\$\{[^{}]*\}", reference)


def _digest(value: Any) -> str:
    return hashlib.sha256(str(value).encode(errors="replace")).hexdigest()


def _shown(value: Any, is_safe: bool) -> str:
    return "not set" if value is ABSENT else repr(value) if is_safe else HIDDEN
