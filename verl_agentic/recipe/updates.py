"""Gives a loss the updates a step that it asks for."""

from verl_agentic.recipe.compose import Draft
from verl_agentic.recipe.recipe import Recipe
from verl_agentic.recipe.verl_keys import ACTOR

_MINI_BATCH, _EPOCHS = f"{ACTOR}.ppo_mini_batch_size", f"{ACTOR}.ppo_epochs"


def resolve_updates(draft: Draft, recipe: Recipe) -> None:
    """Raises one update a step to `min_updates`, by the keys that the recipe left unset.

    Mini-batches come first, as they compute no token twice. Epochs make up the rest, so any batch size will do.
    """
    wanted, tasks = max((term.min_updates for term in recipe.loss), default=1), draft["data.train_batch_size"]
    if wanted == 1 or draft[_MINI_BATCH] != tasks or draft[_EPOCHS] != 1:
        return
    # A run goes on as it began. Its saved recipe spells out what followed, but not for each phase.
    if any(map(draft.is_saved, draft.origins)) and not recipe.phase:
        return
    parts = 1 if draft.is_set(_MINI_BATCH) else max(count for count in range(1, wanted + 1) if tasks % count == 0)
    if parts > 1:
        draft[_MINI_BATCH] = tasks // parts
    if not draft.is_set(_EPOCHS):
        draft[_EPOCHS] = max(1, round(wanted / parts))
