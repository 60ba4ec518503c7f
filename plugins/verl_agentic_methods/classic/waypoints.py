import re
from collections.abc import Sequence

from pydantic import NonNegativeFloat

from verl_agentic import Context, Episode, Group, Setup, Task
from verl_agentic_methods._shared.costs import CostShaper
from verl_agentic_methods._shared.tasks import list_column
from verl_agentic_methods.classic._observations import observed_text


class Waypoints(CostShaper):
    """Pays a turn for getting further along the observations of a successful run. It needs no reference actions.

    Progress is the furthest waypoint that an observation has contained, over their number. One that the model has
    written itself doesn't count, as a tool may echo it; code can still print one, so keep them hard to guess. The
    paper's learnt generator of subgoals is left out.
    """

    name = "waypoints"
    paper = "after subgoals from action-free data"
    evidence = "abstract"

    column: str = "waypoints"
    """The task's column that lists them, in order. A task without any earns nothing."""
    regex: bool = False
    """Whether they are regular expressions."""
    weight: NonNegativeFloat = 0.5
    """What reaching the last one earns in all."""

    def check(self, setup: Setup) -> None:
        listed = [self._patterns(task) for task in setup.tasks]
        if listed and not any(listed):
            raise ValueError(f"no task lists observations in the column '{self.column}'")

    def add_costs(self, groups: Sequence[Group], context: Context) -> None:
        for group in groups:
            if patterns := self._patterns(group.task):
                for episode in group.episodes:
                    self._pay(episode, patterns)

    def _pay(self, episode: Episode, patterns: Sequence[re.Pattern[str]]) -> None:
        reached, written = 0, ""
        for turn in episode.turns:
            before, observed = reached, observed_text(turn)
            written += f"{turn.text}\n"
            for number, pattern in enumerate(patterns[before:], before + 1):
                if any(match[0] not in written for match in pattern.finditer(observed)):
                    reached = number
            turn.reward += self.weight * (reached - before) / len(patterns)

    def _patterns(self, task: Task) -> list[re.Pattern[str]]:
        listed = list_column(task, self.column) or []
        texts = [listed] if isinstance(listed, str) else listed
        if not isinstance(texts, list) or not all(isinstance(text, str) and text for text in texts):
            raise ValueError(f"'{self.column}' of task {task.id} must be a list of texts, not {str(listed)[:80]}")
        try:
            return [re.compile(text if self.regex else re.escape(text)) for text in texts]
        except re.error as error:
            raise ValueError(
                f"the waypoint {error.pattern!r} of task {task.id} is no regular expression: {error}"
            ) from None
