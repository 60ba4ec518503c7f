"""Turns `agentic.phases` into a recipe for each phase, each of which starts from the weights that the last one left."""

import copy
import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from verl_agentic.errors import InputError
from verl_agentic.plugin.base import derive_seed
from verl_agentic.recipe.compose import Draft, compose_phase
from verl_agentic.recipe.files import BUNDLED, RecipeFiles
from verl_agentic.recipe.named_model import trained
from verl_agentic.recipe.nested import Nested, all_leaves, is_under, literal, map_text
from verl_agentic.recipe.paths import locate
from verl_agentic.recipe.phase_keys import SECTIONS, PhaseKeys
from verl_agentic.recipe.recipe import Recipe
from verl_agentic.recipe.verl_keys import ACTOR, MODEL, ROLLOUT, plugin_keys
from verl_agentic.runs.marker import read_marker
from verl_agentic.runs.phases import RunPhase

PHASES = "agentic.phases"
_OF_A_METHOD = (
    *(f"agentic.{name}" for name in ("strategy", "selectors", "guides", "signals", "shapers", "advantage", "loss")),
    "agentic.searcher",
    *plugin_keys("advantage"),
    *plugin_keys("loss"),
    "algorithm.filter_groups",
)
"""What a phase with a `method` or `demonstrations` doesn't inherit."""
_OF_RL = (
    *(f"{ACTOR}.{name}" for name in ("use_kl_loss", "entropy_coeff", "ppo_epochs", "ppo_mini_batch_size")),
    *("algorithm", "critic", "trainer.critic_warmup", "trainer.v1", f"{ROLLOUT}.temperature"),
)
"""What a supervised phase doesn't inherit either."""
_SUPERVISED = {"agentic": {"advantage": {"name": "zero"}, "loss": {"name": "sft"}}}
_OF_THE_RUN = (
    *(f"{MODEL}.{name}" for name in ("path", "tokenizer_path", "hf_config_path")),
    *(f"trainer.{name}" for name in ("default_local_dir", "resume_mode", "resume_from_path", "val_only")),
    *("agentic.run_dir", PHASES),
)
"""What no phase may set."""
_ADAPTERS = (f"{MODEL}.lora_adapter_path", f"{MODEL}.lora.adapter_path")

Load = Callable[[Draft, RunPhase], Recipe]


def locate_phase_files(draft: Draft, keys: Nested, recipes: RecipeFiles) -> None:
    """Makes the paths of demonstrations, and of methods that lie beside the recipe, absolute."""
    for phase in keys["phases"]:
        key = f"{PHASES}.{phase['name']}"
        if (files := phase.get("demonstrations")) == []:
            cause = f"name the conversations or episodes to imitate. Write {key}.demonstrations=PATH"
            raise draft.error(f"{key}.demonstrations", cause)
        if files is not None:
            phase["demonstrations"] = locate(draft, f"{key}.demonstrations", files)
        if method := phase.get("method"):
            try:
                file = recipes.choice("method", method, draft.folder)
            except InputError as error:
                raise InputError(f"{key}.{error}") from None
            phase["method"] = method if recipes.holds(file) else str(file)


def load_phases(recipe: Recipe, draft: Draft, overrides: Sequence[str], folders: Sequence[Path], load: Load) -> None:
    """Gives the recipe its `phase_recipes`. `draft` is the recipe as it was composed, before any check changed it."""
    trainer = recipe.config.trainer
    if trainer.val_only or trainer.resume_mode == "resume_path":
        key = "trainer.val_only" if trainer.val_only else "trainer.resume_mode"
        raise draft.error(
            key, f"it cannot go with {PHASES}. To start from a checkpoint, `export-model` it as the model"
        )
    names, recipes = tuple(keys.name for keys in recipe.phases), RecipeFiles([BUNDLED, *folders])
    loaded, drafts, problems = [], [], []
    for index, keys in enumerate(recipe.phases):
        place = RunPhase(keys.name, index, names, supervised=keys.demonstrations is not None)
        try:
            drafts.append(own := _compose(draft, keys, recipe.concealed["agentic"]["phases"][index], recipes))
            loaded.append(phase := load(own, place))
            _check_handover(own, phase)
            _store_absolute_paths(recipe, own, phase)
            recipe.files = [*dict.fromkeys([*recipe.files, *own.files])]
        except InputError as error:
            problems.append(f"in the phase '{keys.name}', whose own keys start with {PHASES}.{keys.name}: {error}")
    if problems:
        raise InputError("\n\n".join(problems))
    _refuse_unused_overrides(draft, drafts, overrides, recipe.phases)
    recipe.phase_recipes = loaded


def _compose(draft: Draft, keys: PhaseKeys, written: Nested, recipes: RecipeFiles) -> Draft:
    """`written` is the phase as the run folder stores it, so that a resume composes the same."""
    values: Nested = {name: written[name] for name in SECTIONS if name in written}
    for key, _ in all_leaves(values):
        if shared := next((each for each in _OF_THE_RUN if is_under(key, each)), None):
            raise InputError(f"{shared}: all phases share it, so it belongs outside {PHASES}")
    supervised = keys.demonstrations is not None
    steps, epochs = keys.steps, keys.epochs or keys.trainer.get("total_epochs") or int(supervised)
    length: Nested = {"total_training_steps": steps} if steps else {}
    if epochs and not steps:
        length = {"total_training_steps": None, "total_epochs": epochs}
    values["trainer"] = length | values.get("trainer", {})
    dropped = (*_OF_A_METHOD, *_OF_RL) if supervised else _OF_A_METHOD if keys.method else ()
    method = recipes.method(keys.method, draft.folder) if keys.method else []
    own = compose_phase(draft, f"{PHASES}.{keys.name}", dropped, method, [*[_SUPERVISED] * supervised, values])
    if own[PHASES]:
        raise InputError(f"method: '{keys.method}' has phases of its own. List those here, in place of this one")
    return own


def _check_handover(draft: Draft, recipe: Recipe) -> None:
    """Refuses what would keep a phase from leaving its weights, or from starting with those that it is left."""
    assert recipe.phase
    actor, is_last = recipe.config.actor_rollout_ref.actor, recipe.phase.name == recipe.phase.names[-1]
    if len(recipe.phase.names) > 1 and trained(recipe.models):
        raise draft.error("agentic.models", "only the policy's weights pass from phase to phase. Make it two runs")
    if recipe.phase.supervised and recipe.config.trainer.v1.trainer_mode != "sync":
        raise draft.error("trainer.v1.trainer_mode", "a supervised phase samples nothing, so it must be sync")
    if not is_last:
        if recipe.searcher:
            raise draft.error("agentic.searcher", "the next phase would not get what it found, so it must be the last")
        if not recipe.loss:
            raise draft.error("agentic.loss", "without one the phase changes no weight, so it must be the last")
        if actor.strategy not in ("fsdp2", "megatron"):
            raise draft.error(f"{ACTOR}.strategy", "the next phase can read only the checkpoints of fsdp2 and megatron")
        if "model" not in actor.checkpoint.save_contents:
            raise draft.error(f"{ACTOR}.checkpoint.save_contents", "the next phase starts from its `model`. Add that")
    for key in (*_ADAPTERS, f"{ACTOR}.megatron.dist_checkpointing_path") if recipe.phase.index else ():
        if OmegaConf.select(recipe.config, key):
            raise draft.error(key, "this phase starts from the weights of the last. Set it in the first phase alone")


def _store_absolute_paths(recipe: Recipe, draft: Draft, phase: Recipe) -> None:
    """The run folder's recipe lies elsewhere, so the phase's relative paths are stored as they were found."""
    assert phase.phase
    found = {value for _, value in all_leaves(phase.values()) if isinstance(value, str) and value.startswith("/")}
    index, folders = phase.phase.index, draft.folders(PHASES) + [file.parent for file in draft.files]

    def absolute(text: str) -> str:
        places = (os.path.abspath(folder / os.path.expanduser(text)) for folder in folders)  # noqa: PTH100, PTH111
        return next((place for place in places if place in found), text) if text.strip(".") else text

    stored = recipe.concealed["agentic"]["phases"][index]
    for name in stored.keys() & SECTIONS:
        stored[name] = map_text(stored[name], absolute)
        written: Any = OmegaConf.to_container(recipe.config.agentic.phases[index][name])
        recipe.config.agentic.phases[index][name] = map_text(written, absolute)


def _refuse_unused_overrides(
    draft: Draft, drafts: Sequence[Draft], overrides: Sequence[str], phases: Sequence[PhaseKeys]
) -> None:
    """The command line changes the recipe under its phases, so what all of them replace would have no effect."""
    typed = [key for key, origin in draft.origins.items() if origin.file is None and not is_under(key, PHASES)]
    unused = [key for key in typed if not any(own.origins.get(key) is draft.origins[key] for own in drafts)]
    if all(phase.method or phase.demonstrations for phase in phases):
        unused += ["method" for text in overrides if re.match(r"\+*method=", text)]
    for key in unused:
        own = {"trainer.total_training_steps": "steps", "trainer.total_epochs": "epochs"}.get(key, key)
        raise InputError(f"{key}: not used: every phase has its own. Write {PHASES}.{phases[-1].name}.{own}=...")


def schedule(recipe: Recipe) -> None:
    """Gives each phase its steps and its first weights. A supervised one must have its demonstrations as its tasks."""
    lengths, start = [_steps(phase) for phase in recipe.phase_recipes], 0
    for index, (phase, steps) in enumerate(zip(recipe.phase_recipes, lengths, strict=True)):
        assert phase.phase
        phase.phase = replace(phase.phase, start=start, steps=steps, run_steps=sum(lengths))
        phase.training = replace(phase.training, total_steps=steps)
        trainer, start = phase.config.trainer, start + steps
        trainer.total_training_steps = steps
        trainer.val_before_train = trainer.val_before_train and not index
        if trainer.save_freq <= 0 and index < len(lengths) - 1:
            trainer.save_freq = steps
        if any(earlier.train_tasks == phase.train_tasks for earlier in recipe.phase_recipes[:index]):
            # Otherwise it would go through the same tasks in the same order.
            phase.seed = phase.source["seed"] = derive_seed(recipe.seed, index)


def _steps(phase: Recipe) -> int:
    trainer, tasks, batch = phase.config.trainer, len(phase.train_tasks), phase.config.data.train_batch_size
    if phase.phase and phase.phase.supervised:  # Rounded up, so that an epoch leaves no demonstration out.
        return trainer.total_training_steps or math.ceil(tasks * trainer.total_epochs / batch)
    return trainer.total_training_steps or max(1, tasks // batch) * trainer.total_epochs


def on_first_model(phase: Recipe, checkpoints: Path) -> Recipe:
    """The phase with the weights that it starts from in place of the recipe's model."""
    if not phase.phase or not (folder := phase.phase.first_model(checkpoints)):
        return phase
    config = copy.deepcopy(phase.config)
    model = config.actor_rollout_ref.model
    if config.critic.model.path == model.path:
        config.critic.model.path = literal(str(folder))
    model.tokenizer_path = literal(model.tokenizer_path or model.path)
    model.path, model.hf_config_path = literal(str(folder)), None
    return phase.model_copy(update={"config": config})


def recipe_of_checkpoint(recipe: Recipe, checkpoint: Path | None) -> Recipe:
    """The phase that saved the checkpoint, and for any other model the last. Without phases, the recipe itself."""
    if not recipe.phase_recipes:
        return recipe
    last = recipe.phase_recipes[-1]
    if checkpoint is None:
        return last
    checkpoint = checkpoint.absolute().parent if checkpoint.name == "actor" else checkpoint.absolute()
    name = read_marker(checkpoint).phase
    phase = next((phase for phase in recipe.phase_recipes if phase.phase and phase.phase.name == name), None)
    if phase and not (checkpoint / "config.json").exists():
        on_own = on_first_model(phase, checkpoint.parent)
        path = on_own.config.actor_rollout_ref.model.path
        if on_own is not phase and not Path(path).is_dir():
            raise InputError(f"{checkpoint} was trained from the weights in {path}, which is missing")
        return on_own
    return phase or last
