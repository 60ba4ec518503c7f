"""Refuses a recipe whose tasks have images that its model, or one of its plugins, cannot take."""

import json
from collections.abc import Sequence

from verl_agentic.episode import Task
from verl_agentic.errors import InputError
from verl_agentic.plugin.base import Need
from verl_agentic.recipe.compose import Draft
from verl_agentic.recipe.models import model_file
from verl_agentic.recipe.recipe import Recipe
from verl_agentic.recipe.verl_keys import ACTOR, MODEL
from verl_agentic.vision.images import images_in
from verl_agentic.vision.tokens import CANNOT_SEE, MODEL_TYPES

_FREEZE = f"{ACTOR}.freeze_vision_tower"


def check_images(draft: Draft, recipe: Recipe, tasks: Sequence[Task]) -> None:
    if draft[_FREEZE] and draft[f"{ACTOR}.strategy"] != "fsdp2":
        raise draft.error(_FREEZE, f"it needs {ACTOR}.strategy=fsdp2")
    if not (task := next((task for task in tasks if images_in(task.prompt)), None)):
        return
    cause = f"task {task.id} has an image"
    config = model_file(draft[f"{MODEL}.path"], "config.json")
    if config and json.loads(config.read_bytes()).get("model_type") not in MODEL_TYPES:
        raise draft.error(f"{MODEL}.path", f"{cause}, but {CANNOT_SEE}")
    for plugin in recipe.all_plugins():
        if Need.SCORING in plugin.needs() or plugin.teachers():
            raise InputError(f"{cause}, but the {plugin} has tokens scored by their ids alone, without images")
        if Need.CRITIC in plugin.needs():
            raise InputError(f"{cause}, but the {plugin} needs a critic, which cannot see images")
