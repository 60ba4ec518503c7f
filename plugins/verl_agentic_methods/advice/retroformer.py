from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from statistics import fmean

import numpy as np
from pydantic import Field

from verl_agentic import Array, Context, Episode, Group, LiveEpisode, Setup, State, standardize
from verl_agentic_methods._shared.judging import transcript_of
from verl_agentic_methods._shared.once import once_per_tree
from verl_agentic_methods._shared.parameters import ChatModel
from verl_agentic_methods._shared.turn_credit import TurnCredit
from verl_agentic_methods.advice._adviser import Adviser

PAPER = "arXiv 2308.02151"
RETURNS = "attempt_returns"


class Retroformer(Adviser):
    """A frozen actor tries the task. The policy reflects on a failure, and the actor tries again with the reflections.

    A group's reflections are all on one first attempt, and a task that this solves gives no row. A reflection's turn
    has the change in return as its reward; the episode's accuracy is its last attempt's. `retroformer/solved_by_N` is
    the share of episodes solved within N attempts. The policy sees the attempt and its return, and never the answer.

    The authors fit a reward model to those changes, after supervised tuning. Measuring them online is our form.
    """

    name = "retroformer"
    paper = PAPER
    evidence = "code"
    role = "reflector"

    actor: ChatModel
    """The model that plays the task."""
    instruction: str = "An agent failed at the user's task. Say briefly what went wrong, and what to do next time."
    """Added to the policy's system message, before the list of tools."""
    trials: int = Field(2, ge=2)
    """The most attempts, the first included."""
    success_threshold: float = 1.0
    """The least return that needs no further attempt."""

    def check(self, setup: Setup) -> None:
        super().check(setup)
        if self.trials - 1 > setup.max_turns:
            raise ValueError(f"{self.trials} trials take {self.trials - 1} reflections, more than agentic.max_turns")

    async def step(self, live: LiveEpisode) -> None:
        first = attempt = await once_per_tree(live.tree, self.name, lambda: self._actor(live, self.actor).finish())
        returns, reflections = [first.total_reward], list[str]()
        while returns[-1] < self.success_threshold and len(returns) < self.trials:
            play = "\n\n".join([*_numbered(reflections), f"The attempt:\n{transcript_of(attempt)}"])
            reflections.append(await self._advise(live, play, f"Its return was {returns[-1]:g}."))
            if live.done:
                break
            advice = "\n".join(["You have tried this task before.", *_numbered(reflections)])
            attempt = await self._actor(live, self.actor, advice=advice).finish()
            returns.append(attempt.total_reward)
            live.episode.turns[-1].reward += returns[-1] - returns[-2]
        live.episode.labels[RETURNS] = returns
        # With the turns' rewards, the first return adds up to the last.
        live.take_outcome([replace(attempt, turns=[], reward=returns[0])])
        live.end()

    def after_step(self, state: State, groups: Sequence[Group], context: Context) -> None:
        played = [each.labels[RETURNS] for group in groups for each in group.counted if RETURNS in each.labels]
        for count in range(1, self.trials + 1) if played else ():
            solved = fmean(max(returns[:count]) >= self.success_threshold for returns in played)
            context.metrics[f"{self.name}/solved_by_{count}"] = solved

    def after_validation(self, state: State, groups: Sequence[Group], context: Context) -> None:
        self.after_step(state, groups, context)


def _numbered(reflections: Sequence[str]) -> list[str]:
    return [f"Reflection {number}: {text}" for number, text in enumerate(reflections, 1)]


class RetroformerCredit(TurnCredit):
    """Each turn's own reward, relative to the group's turns of the same number. The outcome is not read."""

    name = "retroformer"
    paper = PAPER
    evidence = "code"

    norm_by_std: bool = True
    """Whether to divide by the sample standard deviation."""

    def credit(self, episodes: Sequence[Episode]) -> Array:
        credit: dict[int, float] = {}
        for trial in zip_longest(*(episode.turns for episode in episodes)):
            turns = [turn for turn in trial if turn and turn.action_tokens]
            values = standardize([turn.reward for turn in turns], scale=self.norm_by_std, eps=self.eps)
            credit |= zip(map(id, turns), values, strict=True)
        return np.array([credit.get(id(turn), 0.0) for episode in episodes for turn in episode.turns])
