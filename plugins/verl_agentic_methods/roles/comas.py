import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from random import Random
from statistics import fmean

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from verl_agentic import (
    Advantage,
    Array,
    Context,
    Episode,
    Group,
    InputError,
    Need,
    Setup,
    Shaper,
    Turn,
    discount,
    standardize,
)
from verl_agentic_methods._shared.episodes import split_by_turn
from verl_agentic_methods._shared.hints import has_hidden_hint, plugin_hiding_hints
from verl_agentic_methods.roles.workflow import ROUND, UNREWARDED, Team, Workflow

PAPER = "arXiv 2510.08529"
SCORE = "comas_score"
"""The signal on a scorer's turn with its verdict, from 1 to 3. It is missing if the verdict cannot be read."""
KL_UNDER_HINTS = (
    "Set it to 0, and use algorithm.use_kl_in_reward=true with algorithm.kl_ctrl.kl_coef, "
    "which is summed in the same way"
)
_INSTRUCTIONS = {
    "solver": "Solve the task. If there is a discussion, improve on its solutions.",
    "critic": "Find the faults in the last solution. Do not solve the task yourself.",
    "scorer": "Judge the solution by the criticism: 3 if it is right and the criticism idle, 2 if the faults "
    "found are small, 1 if a fault is fatal. End with <score>1</score>, <score>2</score> or <score>3</score>.",
}


class Discussion(Workflow):
    """Rounds in which a solver answers, critics look for faults, and a scorer judges each criticism.

    The paper draws each speaker from four models: write `agents: [policy, b, c, d]`, and give `agentic.models` b, c and
    d. By default one model plays all, which is the paper's one-agent ablation, and that gained nothing. Solver and
    critic never see a score. SmolLM2-135M is too small to keep to the scorer's format, which `score_pattern` and
    `instructions` change.
    """

    name = "comas"
    paper = PAPER
    evidence = "abstract"

    agents: tuple[str, ...] = ()
    """Roles for `agentic.models`, of which one is drawn for each turn. By default: solver, critic and scorer."""
    rounds: PositiveInt = 8
    """How many solutions are written for a task. The last is the episode's answer."""
    num_evaluations: PositiveInt = 1
    """How many criticisms each solution gets."""
    horizon: NonNegativeInt = 2
    """How many earlier rounds the solver and the critics see."""
    score_pattern: re.Pattern[str] = re.compile(r"<score>\s*([123])\s*</score>")
    """A regular expression whose group is the score. Its last match counts."""

    @field_validator("score_pattern")
    @classmethod
    def _has_one_group(cls, pattern: re.Pattern[str]) -> re.Pattern[str]:
        if pattern.groups > 1:
            raise ValueError("it may have only one group, the score. Write the others as (?:...)")
        return pattern

    def gives(self) -> set[str]:
        return {SCORE}

    def roles(self) -> Mapping[str, str]:
        return _INSTRUCTIONS

    def role_names(self) -> set[str]:
        return set(self.agents or self.roles())

    def turns_needed(self) -> int:
        return self.rounds * (1 + 2 * self.num_evaluations)

    async def play(self, team: Team) -> str | None:
        history: list[str] = []
        rng = Random(f"{team.live.tree.seed} {team.live.episode.id}")

        async def ask(role: str, *material: str) -> Turn:
            return await team.ask(role, *material, round=number, speaker=rng.choice(self.agents or [role]))

        for number in range(self.rounds):
            recent = history[max(0, number - self.horizon) :]
            solution = await ask("solver", *recent)
            said = [f"Solution: {solution.speech.strip()}"]
            for _ in range(self.num_evaluations):
                criticism = await ask("critic", *recent, said[0])
                said.append(f"Criticism: {criticism.speech.strip()}")
                scoring = await ask("scorer", said[0], said[-1])
                if (found := self.score_pattern.findall(scoring.speech)) and found[-1] in ("1", "2", "3"):
                    scoring.signals[SCORE] = int(found[-1])
            history.append("\n\n".join(said))
        return team.answer_in(solution)


class InteractionRewards(Shaper):
    """Replaces the verifiers' reward by the scorer's verdicts, which the solver and its critic share out.

    With a score s from 1 to 3, a solution gets (s - 1) / 2, averaged over its criticisms, and a criticism (3 - s) / 2.
    If a score cannot be read, the scoring turn gets -1, and the others an advantage of 0, which still counts in the
    loss's average. The verifiers only measure the accuracy of the last solution.
    """

    name = "comas"
    paper = PAPER
    evidence = "abstract"

    def needs(self) -> set[str]:
        return {SCORE}

    def shape(self, groups: Sequence[Group], context: Context) -> None:
        for episode in (episode for group in groups for episode in group.counted):
            episode.reward = 0.0
            rounds: dict[float, list[Turn]] = defaultdict(list)
            for turn in episode.turns:
                rounds[turn.signals.get(ROUND, 0)].append(turn)
            for solution, *exchanges in rounds.values():
                _reward_round(solution, exchanges)


def _reward_round(solution: Turn, exchanges: Sequence[Turn]) -> None:
    """`exchanges` alternates criticisms and their scorings. The episode may have ended before the last scoring."""
    criticisms, scorings = exchanges[::2], exchanges[1::2]
    for turn in (solution, *criticisms):
        turn.reward, turn.signals[UNREWARDED] = 0.0, 1.0
    solver_shares = []
    for criticism, scoring in zip(criticisms, scorings, strict=False):
        scoring.reward = 0.0 if SCORE in scoring.signals else -1.0
        if SCORE in scoring.signals:
            solver_shares.append((scoring.signals[SCORE] - 1) / 2)
            criticism.reward, solution.reward = 1 - solver_shares[-1], fmean(solver_shares)
            criticism.signals[UNREWARDED] = solution.signals[UNREWARDED] = 0.0


class Comas(Advantage):
    """REINFORCE++: each turn's own reward, standardised over the step's tokens, or over those of each of `agents`.

    `kl_coef` is refused beside hidden hints. Use `algorithm.use_kl_in_reward` there, whose penalty is also summed to
    each turn's end.
    """

    name = "comas"
    paper = PAPER
    evidence = "abstract"

    kl_coef: NonNegativeFloat = 0.0
    """The weight of the KL to the reference model, summed from each token to its turn's end."""
    eps: PositiveFloat = 1e-8
    """Added to the standard deviation."""

    def needs(self) -> set[str]:
        return {Need.OLD_LOGPROBS, Need.REFERENCE} if self.kl_coef else set()

    def check(self, setup: Setup) -> None:
        # The old log-probabilities follow a hidden hint and the reference's don't, so their gap is no KL.
        if self.kl_coef and (hider := plugin_hiding_hints(setup)) is not None:
            raise ValueError(f"kl_coef cannot apply, as the {hider} hides hints. {KL_UNDER_HINTS}")

    def assign(self, groups: Sequence[Group], context: Context) -> None:
        episodes = [episode for group in groups for episode in group.counted if episode.turns]
        turns = [turn for episode in episodes for turn in episode.turns]
        sizes = [turn.action_tokens for turn in turns]
        returns, advantages = np.concatenate([[], *map(self._returns, episodes)]), np.zeros(sum(sizes))
        judged = np.repeat([not turn.signals.get(UNREWARDED) for turn in turns], sizes)
        agents = np.repeat(["" if turn.role in _INSTRUCTIONS else turn.role for turn in turns], sizes)
        for own in (judged & (agents == agent) for agent in set(agents)):
            advantages[own] = standardize(returns[own], eps=self.eps)
        ends = np.cumsum([episode.action_tokens for episode in episodes])
        for episode, end in zip(episodes, ends, strict=True):
            episode.advantages = advantages[end - episode.action_tokens : end]

    def _returns(self, episode: Episode) -> Array:
        rewards = episode.rewards_by_token()
        if self.kl_coef:
            if has_hidden_hint(episode):  # Another package's strategy may hide hints without saying so.
                raise InputError(f"the {self} cannot apply kl_coef to an episode with a hidden hint. {KL_UNDER_HINTS}")
            rewards -= self.kl_coef * (episode.array("old_logprobs") - episode.array("ref_logprobs"))
        return np.concatenate([discount(turn, 1.0) for turn in split_by_turn(episode, rewards)])
