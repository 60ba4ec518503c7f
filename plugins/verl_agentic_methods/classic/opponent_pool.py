"""A game for two, and the win rates against a model of `snapshots`. The recipe `opponent_pool` joins them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from pydantic import Field

from verl_agentic import Context, Episode, Group, Score, Selector, Setup, State, Task, Verifier

PAPER = "after Fictitious Cross-Play"


def _check_role(role: str, setup: Setup) -> None:
    if not any(role in plugin.role_names() for plugin in setup.plugins):
        raise ValueError(f"no plugin of this recipe plays the role '{role}'")


class Duel(Verifier):
    """1 if the last move beats the opponent's, -1 if it loses, and 0 for a draw. The accuracy is the share of wins.

    A move is the first word of a turn. One that the game doesn't have loses, even against another such.
    """

    name = "duel"

    beats: dict[str, str] = Field({"rock": "scissors", "paper": "rock", "scissors": "paper"}, min_length=1)
    """Each move, and the one that it beats."""
    opponent: str = "opponent"
    """The role of the other seat."""

    def check(self, setup: Setup) -> None:
        _check_role(self.opponent, setup)

    async def verify(self, episode: Episode, task: Task) -> float:
        beats = {move.casefold(): beaten.casefold() for move, beaten in self.beats.items()}
        words = {turn.role == self.opponent: re.findall(r"\w+|$", turn.speech.casefold())[0] for turn in episode.turns}
        ours, theirs, moves = words.get(False, ""), words.get(True, ""), {*beats, *beats.values()}
        if ours not in moves or beats.get(theirs) == ours:
            return Score(-1, accuracy=0)
        return float(theirs not in moves or beats.get(ours) == theirs)


class WinRates(Selector):
    """Logs the accuracy against each opponent, as `win_rate/current` and `win_rate/step_N`. It drops nothing.

    With `snapshots`, this is the paper's fictitious self-play, without its second population of trained counters.
    """

    name = "opponent_pool"
    paper = PAPER
    evidence = "abstract"

    opponent: str = "opponent"
    """The role that the snapshots play."""

    def check(self, setup: Setup) -> None:
        _check_role(self.opponent, setup)

    def after_step(self, state: State, groups: Sequence[Group], context: Context) -> None:
        results = defaultdict(list)
        for episode in (episode for group in groups for episode in group.counted):
            for turn in [turn for turn in episode.turns if turn.role == self.opponent and turn.action][:1]:
                step = turn.action[-1].weight_version
                results["current" if step == context.step - 1 else f"step_{step}"].append(episode.accuracy)
        context.metrics.update({f"win_rate/{opponent}": fmean(own) for opponent, own in results.items()})
