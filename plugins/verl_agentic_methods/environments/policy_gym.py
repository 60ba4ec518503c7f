from __future__ import annotations

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from statistics import fmean
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from verl_agentic import (
    Call,
    CallError,
    Environment,
    EnvironmentBuilder,
    Episode,
    Observation,
    Result,
    Segment,
    Setup,
    Task,
    ToolSpec,
    Turn,
    Verifier,
)
from verl_agentic_methods._shared.loading import load_callable, require_extra
from verl_agentic_methods._shared.own_tools import find_wrapped, refuse_other_tools, required_builder
from verl_agentic_methods._shared.tasks import column
from verl_agentic_methods._shared.text import extract_code
from verl_agentic_methods.environments._playing import Play, Simulator, play_all, simulator
from verl_agentic_methods.sandbox import Sandboxed

PAPER = "github.com/Linzwcs/EvoPolicyGym"
_BEST_SCORE = 1.2
_SUBMIT = ToolSpec(
    "submit",
    "Plays your policy, and makes it your current version. `episodes` is 1 unless you say.",
    {
        "type": "object",
        "properties": {"code": {"type": "string"}, "episodes": {"type": "integer", "minimum": 0}},
        "required": ["code"],
    },
)
_OPENING = (
    "Write a policy for {game}: a Python class Policy with the methods reset(self) and act(self, observation). "
    "Observations and actions are JSON values, so an array is a list.{spaces}\n"
    "Try it with submit, on {budget} episodes in all. Your last version is scored on other episodes."
)


class PolicyGym(Sandboxed, EnvironmentBuilder):
    """The model writes a control policy as code, tries it in a simulator within a budget, and revises it.

    A row has the mean returns of a `random` and an `expert` policy, which the model never sees. It may name its own
    Gymnasium id in `env`, and its prompt may describe the game. The code runs in the sandbox and the simulator outside.
    In a game of several agents, such as Gathering or Cleanup of github.com/vicgalle/llm-policies-social-dilemmas, each
    runs the same code on its own observation. Score it with the reward `policy_gym`.

    EvoPolicyGym's own suite is not included. Unlike the social dilemmas' code, a policy never sees the whole state.
    """

    name = "policy_gym"
    paper = PAPER
    evidence = "code"
    opens_episodes: ClassVar[bool] = True
    brings_tools: ClassVar[bool] = True

    id: str | None = None
    """An id that Gymnasium knows, for rows without `env`."""
    path: str | None = None
    """A Python file with a `factory`, in place of an id."""
    factory: str | None = None
    """A class or a function that makes the game."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Further arguments for the factory, or for `gymnasium.make`."""
    budget: PositiveInt = 32
    """How many episodes all submissions may play together."""
    hidden_episodes: PositiveInt = 16
    """How many the last version is scored on."""
    feedback: Literal["traces", "reward", "social"] = "traces"
    """Besides errors and the mean return: each episode's return and last steps, nothing, or the social measures."""
    max_steps: PositiveInt = 1000
    """An episode of the simulator ends here at the latest."""
    time_limit: PositiveFloat = 30.0
    """Seconds that the code has in each episode."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.path) != bool(self.factory) or (self.path and self.id):
            raise ValueError("give either `id`, or `path` and `factory`")
        return self

    def check(self, setup: Setup) -> None:
        refuse_other_tools(setup)
        if not self.path:
            require_extra("gymnasium", "gym")
        for task in setup.tasks:
            _baselines(task)
        for game, task in {self.game(task): task for task in setup.tasks}.items():
            try:
                Simulator(partial(self.make, task), seed=0).close()
            except Exception as error:
                raise ValueError(f"{game} cannot start: {type(error).__name__}: {error}") from None
        super().check(setup)

    def game(self, task: Task) -> str:
        return self.factory or str(column(task, "env", self.id) if self.id else column(task, "env"))

    def make(self, task: Task) -> Any:
        if self.path and self.factory:
            return load_callable(self.path, self.factory)(**self.kwargs)
        import gymnasium

        return gymnasium.make(self.game(task), **self.kwargs)

    def build(self, tools: Environment, task: Task, seed: int) -> Environment:
        return _Workbench(tools, self, task, seed)


def _baselines(task: Task) -> tuple[float, float]:
    given = column(task, "random"), column(task, "expert")
    try:
        low, high = map(float, given)
    except (TypeError, ValueError):
        low = high = math.nan
    if not 0 < high - low < math.inf:
        raise ValueError(f"task {task.id}: `random` and `expert` must be numbers, the second higher, not {given!r:.80}")
    return low, high


@dataclass(frozen=True)
class _Submission:
    turn: Segment | None
    """The end of its turn, which a fork shares."""
    code: str
    episodes: int


class _Workbench(Environment):
    def __init__(self, inner: Environment, settings: PolicyGym, task: Task, seed: int) -> None:
        super().__init__(inner)
        self.settings, self.task = settings, task
        seeds = Random(seed).sample(range(2**31), settings.hidden_episodes + settings.budget)
        self.hidden, self.visible = seeds[: settings.hidden_episodes], seeds[settings.hidden_episodes :]
        self.submissions: list[_Submission] = []

    async def open(self) -> Observation:
        game = await simulator(partial(self.settings.make, self.task), self.visible[0])
        spaces = {kind: game.space(kind, game.agents[0]) for kind in ("observation", "action")}
        game.close()
        described = "".join(f"\nThe {kind} space is {space}." for kind, space in spaces.items() if space is not None)
        described += f"\nAll {len(game.agents)} agents run it, and their returns are averaged." if game.keyed else ""
        text = _OPENING.format(game=self.settings.game(self.task), spaces=described, budget=self.settings.budget)
        return Observation(text, tools=[_SUBMIT])

    async def step(self, turn: Turn) -> Observation | None:
        submit = partial(self._submit, turn.action[-1], asyncio.Lock())
        return await self.inner.step_with(submit, turn, [_SUBMIT.name]) if turn.calls else None

    def fork(self, episode: Episode) -> Self:
        other, inherited = super().fork(episode), {turn.action[-1] for turn in episode.turns if turn.action}
        other.submissions = [each for each in self.submissions if each.turn in inherited]
        return other

    async def play(self, code: str, seeds: Sequence[int]) -> list[Play]:
        own = self.settings
        return await play_all(own, code, partial(own.make, self.task), seeds, own.max_steps, own.time_limit)

    async def _submit(self, turn: Segment, in_order: asyncio.Lock, call: Call) -> Result:
        code, episodes = call.arguments.get("code"), call.arguments.get("episodes", 1)
        if not isinstance(code, str) or type(episodes) is not int or episodes < 0:
            raise CallError("submit takes the text `code` and a whole number of `episodes`")
        async with in_order:
            unused = self.visible[sum(each.episodes for each in self.submissions) :]
            if episodes > len(unused):
                raise CallError(f"only {len(unused)} episodes are left. Nothing was submitted")
            self.submissions.append(_Submission(turn, extract_code(code), episodes))
            plays = await self.play(self.submissions[-1].code, unused[:episodes])
        lines = [*_feedback(plays, self.settings.feedback), f"Episodes left: {len(unused) - episodes}"]
        return Result("\n".join(lines), "error" if any(play.error for play in plays) else "ok")


def _feedback(plays: Sequence[Play], kind: str) -> list[str]:
    lines = [f"Error: {error}" for error in dict.fromkeys(play.error for play in plays) if error]
    if whole := [play for play in plays if not play.error]:
        lines.append(f"Mean return: {fmean(play.total for play in whole):.4g}")
    if whole and kind == "social":
        measures = [play.social() for play in whole]
        lines += [f"{name.capitalize()}: {fmean(each[name] for each in measures):.4g}" for name in measures[0]]
    if whole and kind == "traces":
        lines.append(f"Returns: {', '.join(f'{play.total:.4g}' for play in whole)}")
        lines += ["The last steps of the worst:", *min(whole, key=lambda play: play.total).trace]
    return lines


class PolicyScore(Verifier):
    """The last submitted policy's mean return on hidden seeds, from 0 for random play to 1 for the expert, up to 1.2.

    An episode in which the code fails counts as no better than random, or failing early would escape a game's costs.
    With nothing submitted it is 0.
    """

    name = "policy_gym"
    paper = PAPER
    evidence = "code"

    timeout: PositiveFloat = 3600.0
    """Seconds after which it counts as failed, and the episode is left out. The code has a time limit of its own."""

    def timeout_is_failure(self) -> bool:
        return True

    def check(self, setup: Setup) -> None:
        gym = required_builder(setup, PolicyGym)
        if gym.time_limit * gym.hidden_episodes >= self.timeout:
            raise ValueError("`timeout` must be above the environment's `time_limit` times its `hidden_episodes`")

    async def verify(self, episode: Episode, task: Task, environment: Environment) -> float:  # type: ignore[override]
        bench, (low, high) = find_wrapped(environment, _Workbench), _baselines(task)
        if not bench.submissions:
            return 0.0
        plays = await bench.play(bench.submissions[-1].code, bench.hidden)
        mean = fmean(min(play.total, low) if play.error else play.total for play in plays)
        return min(max((mean - low) / (high - low), 0.0), _BEST_SCORE)
