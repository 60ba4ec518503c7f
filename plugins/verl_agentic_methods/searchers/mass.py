"""MASS: a team made of blocks, and the search for its prompts and its shape."""

from collections.abc import Mapping, Sequence
from random import Random

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from verl_agentic import Overrides, Settings, Task, Turn
from verl_agentic_methods._shared.answers import same_answer
from verl_agentic_methods.roles.workflow import Team, Workflow
from verl_agentic_methods.searchers._reflection import ROLE
from verl_agentic_methods.searchers._replay import Replay, mean_score
from verl_agentic_methods.searchers.prompt_search import PromptSearch

ROLES = {
    "summariser": "Sum up what in the task matters for its answer. Do not answer it.",
    "predictor": "Answer the task.",
    "critic": "Check the answer that you are shown, and say what is wrong with it, if anything.",
    "reviser": "Read the answer and its review, and give the final answer.",
    "debater": "Weigh the answers that you are shown, and give the one that you now think is right.",
}
BLOCKS = {
    "summarise": ((1, 2, 3), ["summariser"]),
    "reflect": ((1, 2, 3), ["critic", "reviser"]),
    "debate": ((1, 2, 3), ["debater"]),
    "voters": ((3, 5), []),
}
"""Each one's sizes, and the roles that it brings."""
_LOWEST_SCORE = 0.01


class MassTeam(Workflow):
    """A team whose blocks run in a fixed order: summarise, predict, reflect, debate, vote. By default it only predicts.

    Voters and debaters differ only by sampling, so they need a temperature above 0. The roles call no tools.
    """

    name = "mass"
    paper = "arXiv 2502.02533"
    evidence = "paper"

    summarise: NonNegativeInt = 0
    """Rounds of summing up the task."""
    reflect: NonNegativeInt = 0
    """Rounds of critique and revision, for each answer."""
    debate: NonNegativeInt = 0
    """Rounds in which each of at least two agents sees all the answers."""
    voters: PositiveInt = 1
    """Parallel answers, of which the commonest wins, and of equally common ones the first."""

    def roles(self) -> Mapping[str, str]:
        return ROLES

    def turns_needed(self) -> int:
        return self.summarise + self._width * (1 + 2 * self.reflect + self.debate)

    async def play(self, team: Team) -> str | None:
        summary = ""
        for _ in range(self.summarise):
            summary = f"Summary: {(await team.ask('summariser', summary)).speech}"
        turns = [await self._answer(team, summary) for _ in range(self._width)]
        for round in range(self.debate):
            shown = [f"Answer {number}: {turn.speech}" for number, turn in enumerate(turns, 1)]
            turns = [await team.ask("debater", summary, *shown, round=round) for _ in turns]
        answers = [answer for turn in turns if (answer := team.answer_in(turn)) is not None]
        return max(answers, key=lambda own: sum(same_answer(own, other) for other in answers), default=None)

    @property
    def _width(self) -> int:
        return max(self.voters, 2 if self.debate else 1)

    async def _answer(self, team: Team, summary: str) -> Turn:
        turn = await team.ask("predictor", summary)
        for round in range(self.reflect):
            answer = f"Answer: {turn.speech}"
            review = await team.ask("critic", summary, answer, round=round)
            turn = await team.ask("reviser", summary, answer, f"Review: {review.speech}", round=round)
        return turn


class Mass(PromptSearch):
    """Searches for the prompts and the shape of the agent `mass`: each block's prompts, then teams, then all prompts.

    A block is switched on with the softmax of its influence, which is its score over the lone predictor's. The paper
    optimises prompts with MIPRO, and has a block for tools; this uses `prompt_search`, and has none. Whatever scores
    best on the selection set in any stage is adopted. The run must be long enough: see `search/finished`.
    """

    name = "mass"
    paper = "arXiv 2502.02533"
    evidence = "paper"  # type: ignore[assignment]

    rounds: NonNegativeInt = 10
    """Of prompt search, for the predictor, for each block and for the chosen team."""
    teams: PositiveInt = 10
    """How many teams are drawn."""
    repeats: PositiveInt = 3
    """How many times each plays the selection set."""
    max_agents: int = Field(10, ge=4)
    """The most calls of roles in a team. `agentic.max_turns` must allow as many."""
    influence_temperature: PositiveFloat = 0.05

    def check_settings(self, settings: Settings, tasks: Sequence[Task]) -> None:
        if not isinstance(settings.agent, MassTeam) or settings.agent.turns_needed() > 1:
            raise ValueError("it shapes the agent `mass`, which must be the recipe's, with no block switched on")
        if self.keys:
            raise ValueError("it rewrites the roles of the team, so `keys` would be ignored")
        if settings["max_turns"] < self.max_agents:
            raise ValueError(f"each call of a role is a turn, so agentic.max_turns must be at least {self.max_agents}")
        super().check_settings(settings, tasks)

    def _run(self, replay: Replay) -> None:
        split = self._split(replay)
        alone, lone_score = self._improve(replay, split, {}, [f"{ROLE}predictor"], self.rounds)
        prompts, influences = {}, []
        for block, (sizes, roles) in BLOCKS.items():
            smallest: Overrides = {**alone, f"agent.{block}": sizes[0]}
            if roles:
                smallest, score = self._improve(replay, split, smallest, [ROLE + role for role in roles], self.rounds)
            else:
                replay.consider(smallest, score := mean_score(replay.play(split[1], smallest)))
            prompts[block] = {key: text for key, text in smallest.items() if key.startswith(ROLE)}
            influences.append(score / max(lone_score, _LOWEST_SCORE))

        chances = block_chances(influences, self.influence_temperature)
        drawn = [draw_team(chances, self.max_agents, replay.rng) for _ in range(self.teams)]
        scored: list[tuple[float, Overrides, list[str]]] = []
        for team in (team for index, team in enumerate(drawn) if team not in drawn[:index]):
            overrides = dict(alone)
            for block, size in team.items():
                overrides |= {f"agent.{block}": size, **prompts[block]}
            replay.consider(overrides, score := mean_score(replay.play(split[1] * self.repeats, overrides)))
            scored.append((score, overrides, ["predictor", *(role for block in team for role in BLOCKS[block][1])]))

        _, best, roles = max(scored, key=lambda each: each[0])
        self._improve(replay, split, best, [ROLE + role for role in roles], self.rounds)


def block_chances(influences: Sequence[float], temperature: float) -> list[float]:
    logits = np.nan_to_num(np.array(influences) / temperature, neginf=-1e9)
    return np.exp(logits - np.logaddexp.reduce(logits)).tolist()


def draw_team(chances: Sequence[float], max_agents: int, rng: Random) -> dict[str, int]:
    """The sizes of the blocks that are switched on."""
    while True:
        switches = zip(BLOCKS.items(), chances, strict=True)
        team = {block: rng.choice(sizes) for (block, (sizes, _)), chance in switches if rng.random() < chance}
        if MassTeam.model_validate(team).turns_needed() <= max_agents:
            return team
