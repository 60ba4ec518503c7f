from pathlib import Path

from verl_agentic import Task


def seeded(seed, **extra):
    """A task with no prompt."""
    return Task(f"seed-{seed}", [], extra={"seed": seed, **extra})


def opening(episode):
    return episode.turns[0].context[-1]["content"]


def replies(episode):
    return [turn.reply[-1]["content"] for turn in episode.turns if turn.reply]


def results(episode):
    return [result.text for turn in episode.turns for result in turn.results]


def python_with(package):
    """The one that `make test-environments` installs it in."""
    return str(Path(__file__).parents[2] / f".venv-{package}/bin/python")
