import logging
from collections.abc import Callable, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any

from pydantic import Field, NonPositiveFloat

from verl_agentic import Context, Episode, Group, InputError, Setup, Shaper, Task
from verl_agentic_methods._shared.loading import load_callable
from verl_agentic_methods.guards._rules import REJECTED

SEVERITIES = (None, "minor", "major")


class Argen(Shaper):
    """Hard rules in your code cancel the verifiers' reward, so that no score can outweigh them.

    `rule(episode, task)` returns nothing, "minor" or "major", and also sees each helper. A broken rule makes the total
    reward at most 0, and the worst one adds its severity. A rule that raises counts as "major", and one that raises on
    every episode of a step stops the run. `argen/RULE` is each rule's rate. Write the principles as `judge` verifiers
    with weights. The paper's refreshing of the reference model is left out.
    """

    name = "argen"
    paper = "arXiv 2509.07006"
    evidence = "paper"

    path: str = Field(examples=["rules.py"])
    """A Python file."""
    rules: str | list[str] = Field(min_length=1, examples=[["FUNCTION"]])
    """The functions in it that are the hard rules."""
    minor: NonPositiveFloat = 0.0
    """Added for a minor violation."""
    major: NonPositiveFloat = 0.0
    """Added for a major one. The paper's example has -1, and the released settings 0."""

    def check(self, setup: Setup) -> None:
        _ = self._rules
        if self.minor < self.major:
            raise ValueError("`minor` must not cost more than `major`")

    def shape(self, groups: Sequence[Group], context: Context) -> None:
        teams = [(group.task, _team(episode, group)) for group in groups for episode in group.counted]
        found = {name: self._violations(name, teams) for name in self._rules} if teams else {}
        for name, severities in found.items():
            context.metrics[f"argen/{name}"] = fmean(map(bool, severities))
        for (_, (episode, *_)), *severities in zip(teams, *found.values(), strict=True):
            if worst := max(severities):
                episode.reward += (self.minor, self.major)[worst - 1] - max(episode.total_reward, 0.0)
                episode.labels["argen"] = [name for name, broken in zip(found, severities, strict=True) if broken]

    def _violations(self, name: str, teams: Sequence[tuple[Task, list[Episode]]]) -> list[int]:
        """Each team's worst, as an index into `SEVERITIES`."""
        worst, errors = [], []
        for task, episodes in teams:
            try:
                values = [self._rules[name](episode, task) for episode in episodes]
            except Exception as error:  # The model's output may be the cause.
                errors.append(error)
                values = ["major"]
            if wrong := [value for value in values if value not in SEVERITIES]:
                raise InputError(f"the {self}: `{name}` must return None, 'minor' or 'major', not {wrong[0]!r:.80}")
            worst.append(max(map(SEVERITIES.index, values)))
        if len(errors) == len(teams):
            raise InputError(f"the {self}: `{name}` raised on every episode: {errors[0]!r:.200}") from errors[0]
        if errors:
            logging.getLogger("verl_agentic").warning("The rule %s raised: a major violation", name, exc_info=errors[0])
        return worst

    @cached_property
    def _rules(self) -> dict[str, Callable[..., Any]]:
        names = [self.rules] if isinstance(self.rules, str) else self.rules
        return {name: load_callable(self.path, name) for name in names}


def _team(episode: Episode, group: Group) -> list[Episode]:
    helpers = (each for each in group.episodes if each.id.startswith(f"{episode.id}/") and REJECTED not in each.labels)
    return [episode, *helpers]
