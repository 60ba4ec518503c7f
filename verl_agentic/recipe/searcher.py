"""Checks a recipe's searcher, and writes what it has found as a recipe file."""

from collections.abc import Sequence

from omegaconf import OmegaConf

from verl_agentic.episode import Task
from verl_agentic.errors import InputError
from verl_agentic.recipe.compose import Draft
from verl_agentic.recipe.named_model import trained
from verl_agentic.recipe.nested import Nested, literal
from verl_agentic.recipe.recipe import Recipe
from verl_agentic.recipe.verl_keys import ACTOR, ROLLOUT
from verl_agentic.rollout.overrides import Overrides
from verl_agentic.runs.files import write_atomically
from verl_agentic.training.searcher import Searcher, Settings


def check_searcher(draft: Draft, recipe: Recipe, training_tasks: Sequence[Task]) -> None:
    if (searcher := recipe.searcher) and training_tasks:
        try:
            _check(draft, recipe, searcher, training_tasks)
        except (ValueError, InputError) as error:
            raise InputError(f"agentic.searcher: the {searcher} cannot run: {error}") from None


def _check(draft: Draft, recipe: Recipe, searcher: Searcher, tasks: Sequence[Task]) -> None:
    if recipe.selectors:
        raise ValueError(f"it picks its own tasks, so the {recipe.selectors[0]} would be ignored")
    if recipe.strategy.name != "flat":
        raise ValueError(f"it plays as validation does, so the {recipe.strategy} would be ignored")
    if recipe.guides and not recipe.validation.guides:
        raise ValueError(f"it plays as validation does, so the {recipe.guides[0]} needs agentic.validation.guides=true")
    if draft["trainer.v1.trainer_mode"] != "sync":
        raise ValueError("it waits for each trial, so trainer.v1.trainer_mode must be sync")
    if bool(recipe.loss) != searcher.needs_loss:
        raise ValueError("name a loss" if searcher.needs_loss else "it gives a loss no rows. Write 'agentic.loss=[]'")
    if searcher.adds_noise and (draft.backend == "megatron" or draft[f"{ACTOR}.strategy"] != "fsdp2"):
        raise ValueError("only the FSDP2 engine can add noise to its weights. Use backend=fsdp or cpu")
    if searcher.adds_noise and trained(recipe.models):
        raise ValueError("it changes only the policy's weights, and agentic.models has others to train")
    batch, samples = draft["data.train_batch_size"], draft[f"{ROLLOUT}.val_kwargs.n"]
    if not (budget := batch * draft[f"{ROLLOUT}.n"] // samples):
        raise ValueError(f"a step has fewer episodes than the {samples} of {ROLLOUT}.val_kwargs.n, which a task takes")
    searcher.check_settings(Settings(recipe, batch, budget), tasks)


def write_found(recipe: Recipe, overrides: Overrides) -> None:
    """The run folder's `found.yaml`, which another recipe can list in its `defaults`."""
    if not overrides:
        return recipe.folder.found.unlink(missing_ok=True)
    keys: Nested = {}
    for key, value in overrides.items():
        *sections, name = key.split(".", 3 if key.startswith("validation.") else 2)
        place = keys
        for section in sections:
            place = place.setdefault(section, {})
        place[name] = literal(value)  # A model wrote it, so `${...}` in it is only text.
    text = OmegaConf.to_yaml({"agentic": keys})
    write_atomically(recipe.folder.found, ["# The best settings that the search has found.\n", text])
