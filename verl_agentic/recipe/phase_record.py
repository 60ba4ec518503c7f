"""What `run.json` records of a run's phases, so that a resume cannot change those that have begun."""

import hashlib
from collections.abc import Iterator
from typing import Any

from verl_agentic.recipe.recipe import Recipe
from verl_agentic.runs.folder import RunFolder, training_digest
from verl_agentic.training.demonstration import Demonstration


def phase_record(recipe: Recipe) -> dict[str, Any]:
    """The fields that a recipe with phases adds to `run.json`."""
    phases = [
        {"name": place.name, "supervised": place.supervised, "start": place.start, "steps": place.steps}
        | {"sampled": 0 if place.supervised else sampled_episodes(phase), "tasks_digest": _digest(phase)}
        for phase in recipe.phase_recipes
        if (place := phase.phase)
    ]
    return {"phases": phases, "total_steps": sum(phase["steps"] for phase in phases)} if phases else {}


def sampled_episodes(phase: Recipe) -> int:
    return phase.training.total_steps * phase.training.tasks_per_step * phase.rollout.training.group_size


def phases_begun(folder: RunFolder) -> int:
    """How many phases have trained a step, or else 1 if there are any."""
    done = max(folder.steps_done(), 1)
    return sum(phase["start"] < done for phase in folder.read_manifest().get("phases", []))


def changed_phases(folder: RunFolder, recipe: Recipe) -> Iterator[str]:
    """A line for each phase that has begun and has other tasks, or that would no longer hold the steps that it took."""
    old, new = folder.read_manifest().get("phases", [])[: phases_begun(folder)], phase_record(recipe).get("phases", [])
    saved = max(folder.checkpoint_steps(), default=0)
    for before, now in zip(old, new, strict=False):
        name, taken = before["name"], min(saved - before["start"], before["steps"])
        if before["tasks_digest"] != now["tasks_digest"]:
            yield f"the {'demonstrations' if before['supervised'] else 'training tasks'} of the phase '{name}' differ"
        elif saved > before["start"] + before["steps"] and now["steps"] != before["steps"]:
            yield f"the phase '{name}' ended after {before['steps']} steps, and would now have {now['steps']}"
        elif now["steps"] < taken:
            yield f"the phase '{name}' has trained {taken} steps, and would now have {now['steps']}"


def _digest(phase: Recipe) -> str:
    """Of a demonstration, the text and not the tokens, which hold the date in some chat templates."""
    digest = hashlib.sha256(training_digest(phase.train_tasks).encode())
    for task in phase.train_tasks:
        for turn in task.episode.turns if isinstance(task, Demonstration) else ():
            digest.update(repr((turn.text, turn.reply, turn.action_tokens > 0)).encode())
    return digest.hexdigest()
