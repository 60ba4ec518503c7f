from collections.abc import Iterator, Sequence

from pydantic import NonNegativeFloat

from verl_agentic import Context, Episode, Group, Turn
from verl_agentic_methods._shared.costs import CostShaper
from verl_agentic_methods.classic._observations import observed_text


class Novelty(CostShaper):
    """A bonus for each turn that reaches a state which its episode has never been in. It fades to 0 over the run.

    A state is the environment's key, or else the observation's text. Observations with clocks or counters, or that
    echo the model, need a key, or they all look new. Failed and invalid calls earn nothing.
    """

    name = "novelty"
    paper = "after curiosity with persistent worlds"
    evidence = "abstract"

    bonus: NonNegativeFloat = 0.05
    """For a new state, in the first step."""
    cap: NonNegativeFloat = 0.5
    """The most that an episode can earn."""

    def add_costs(self, groups: Sequence[Group], context: Context) -> None:
        bonus = self.bonus * min(max(1 - (context.step - 1) / context.total_steps, 0), 1)
        for group in groups:
            for episode in group.episodes:
                for found, turn in enumerate(_discoveries(episode)):
                    turn.reward += min(bonus, max(self.cap - found * bonus, 0))


def _discoveries(episode: Episode) -> Iterator[Turn]:
    turns = episode.turns
    seen = {turn.state for turn in turns[:1]}
    for index, turn in enumerate(turns):
        keys = [*(result.state for result in turn.results), *(later.state for later in turns[index + 1 : index + 2])]
        # The last turn has no successor to tell its state, and a key that the environment doesn't renew still holds.
        state = next((key for key in [*reversed(keys), turn.state] if key is not None), observed_text(turn))
        if state not in seen and observed_text(turn):
            yield turn
        seen.add(state)
