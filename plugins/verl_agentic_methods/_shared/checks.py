"""Checks of a run's setup that several methods make."""

from verl_agentic import Setup, Tool


def refuse_environments(setup: Setup, reason: str) -> None:
    for tool in setup.plugins:
        if isinstance(tool, Tool) and tool.is_environment:
            raise ValueError(f"{reason}, so it cannot play the {tool}, which is an environment")
