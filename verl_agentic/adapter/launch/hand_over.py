"""Hands one phase's weights to the next, as a Hugging Face folder.

The next phase is then a run like any other, on every backend: its reference policy, its critic and its generator start
from those weights, and its optimiser and any LoRA adapter are new.
"""

import gc
import shutil

from omegaconf import DictConfig

from verl_agentic.recipe.recipe import Recipe


def hand_over(settings: DictConfig, recipe: Recipe) -> None:
    """`settings` are the `actor_rollout_ref.model` of the phase before this recipe's."""
    from verl_agentic.adapter.checkpoint import export_model

    assert recipe.phase
    if folder := recipe.phase.first_model(recipe.folder.checkpoints):
        shutil.rmtree(folder, ignore_errors=True)  # The phase before may have trained on since it was written.
        export_model(settings, recipe.folder.checkpoint(recipe.phase.start), folder)
        gc.collect()
