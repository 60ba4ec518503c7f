"""EPO and CoPlanner: a piece of advice before each step of a frozen actor."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from verl_agentic import (
    Advantage,
    Array,
    Context,
    Episode,
    Group,
    LiveEpisode,
    Loss,
    LossBatch,
    Setup,
    Signal,
    Tree,
    discount,
)
from verl_agentic_methods._shared.judging import QUOTING_NOTE, ask_within_context, quoted, transcript_of
from verl_agentic_methods._shared.parameters import ChatModel, Rate
from verl_agentic_methods._shared.tasks import last_user_message
from verl_agentic_methods._shared.text import shortened
from verl_agentic_methods.advice._adviser import Adviser

if TYPE_CHECKING:
    from torch import Tensor

PAPER = "arXiv 2502.12486"
DECISIVE, SHARE = "decisive", "strategy_share"

REQUEST = """{note}

An agent was given a strategy before each step of this task: {task}

{play}

It scored {score:g}. Which strategies were decisive for the goal? Reply with their numbers, such as [1, 3] or []."""


class Strategist(Adviser):
    """Before each turn of a frozen actor, the policy writes a strategy, which the actor sees for that turn alone.

    Each strategy is a row, after the task, the earlier strategies and what the actor did. In a dialogue only one side
    is advised. For CoPlanner (arXiv 2410.20007, from its abstract), set `stepwise` and `agentic.max_turns=3`, and train
    with the advantage `gae`, the loss `ppo_clip` and no signal.
    """

    name = "strategist"
    paper = PAPER
    evidence = "code"
    role = "strategist"

    actor: ChatModel
    """The model that acts."""
    instruction: str = "An agent works on the user's task. In a few words, give it a strategy for its next step."
    """Added to the policy's system message, before the list of tools."""
    max_tokens: PositiveInt = 32
    """The most tokens in a strategy."""
    hints: tuple[str, ...] = ()
    """Strategies to choose from, by number, in place of free text. Any other reply gives the actor none."""
    stepwise: bool = False
    """Whether the actor reasons a step at a time, until it calls a tool or answers in the tool manager's tag."""

    def check(self, setup: Setup) -> None:
        super().check(setup)
        managers = (plugin for plugin in setup.plugins if plugin.kind == "tool_manager")
        if self.stepwise and any(getattr(manager, "answer_tag", None) is None for manager in managers):
            raise ValueError("`stepwise` needs agentic.tool_manager.answer_tag, to tell an answer from a step")

    async def step(self, live: LiveEpisode) -> None:
        task = "Write only the next step of your reasoning, or the answer if you have it." if self.stepwise else ""
        actor = self._actor(live, self.actor, advice=task, stepwise=self.stepwise)
        menu = "\n".join(f"{number}. {hint}" for number, hint in enumerate(self.hints, 1))
        while not actor.done:
            text = await self._advise(live, _play(actor.episode), menu and f"Reply with a strategy's number:\n{menu}")
            strategy = self._chosen(text) if self.hints else text
            await actor.step(strategy and f"Strategy: {strategy}")
        live.take_outcome([await actor.finish()])
        live.end()

    def _chosen(self, text: str) -> str:
        number = int(found[0]) if (found := re.search(r"\d{1,6}", text)) else 0
        return self.hints[number - 1] if 1 <= number <= len(self.hints) else ""


def _play(episode: Episode) -> str:
    """The actor's numbered turns, each after its strategy."""
    return "\n".join(
        f"{number}. {' '.join(turn.note.split()) or 'No strategy.'}\n{transcript_of(replace(episode, turns=[turn]))}"
        for number, turn in enumerate(episode.turns, 1)
    )


class DecisiveStrategies(Signal):
    """A judge reads the finished episode with its score, and lists the strategies that were decisive.

    Their turns get the signal `decisive`. An unreadable verdict lists none. If the judge is down, the episode is left
    out.
    """

    name = "strategist"
    paper = PAPER
    evidence = "code"

    judge: ChatModel
    """The model that lists them."""
    max_tokens: PositiveInt = 64
    """The most tokens of its verdict."""
    max_chars: int = Field(8000, ge=32)
    """A longer episode loses its middle."""

    def gives(self) -> set[str]:
        return {DECISIVE}

    def check(self, setup: Setup) -> None:
        if not any(isinstance(plugin, Strategist) for plugin in setup.plugins):
            raise ValueError("it judges the strategies of the agent 'strategist', and this recipe has another agent")

    async def measure(self, episode: Episode, tree: Tree) -> None:
        played = [helper.episode for live in tree.episodes if live.episode is episode for helper in live.helpers]
        verdict = await ask_within_context(partial(self._ask, played[0]), self.max_chars) if played else ""
        lists = re.findall(r"\[[\d,\s]*\]", verdict) or re.findall(r"\A[\d,.\s]+\Z", verdict) or [""]
        listed = re.findall(r"\d+", lists[-1])
        for number, turn in enumerate(episode.turns, 1):
            turn.signals[DECISIVE] = float(str(number) in listed)

    async def _ask(self, played: Episode, chars: int) -> str:
        task = shortened(last_user_message(played.turns[0].context or []) if played.turns else "", chars)
        play = quoted(_play(played), chars)
        request = REQUEST.format(note=QUOTING_NOTE, task=task, play=play, score=played.total_reward)
        return await self.judge.chat([{"role": "user", "content": request}], max_tokens=self.max_tokens)


class StrategistCredit(Advantage):
    """EPO's weights: the discounted sum of the rewards from a turn on, over the episode's largest.

    A decisive turn's reward is 1. The last turn, if it is not decisive, has the outcome. There is no baseline, so a
    failure with a decisive turn is reinforced too, and it works with `rollout.n=1`.
    """

    name = "strategist"
    paper = PAPER
    evidence = "code"

    gamma: Rate = 0.99
    """The discount per turn."""
    worst_reward: float = 0.0
    """The total reward that counts as 0."""
    best_reward: float = 1.0
    """The one that counts as 1."""
    center: bool = False
    """Whether to subtract the mean weight of the group's turns. The authors don't."""

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.best_reward <= self.worst_reward:
            raise ValueError("`best_reward` must be above `worst_reward`")
        return self

    def needs(self) -> set[str]:
        return {DECISIVE}

    def assign(self, groups: Sequence[Group], context: Context) -> None:
        for group in groups:
            weights = {episode: self._weights(episode) for episode in group.counted if episode.turns}
            mean = np.concatenate([*weights.values()]).mean() if self.center and weights else 0.0
            for episode, own in weights.items():
                episode.advantages = episode.per_token(own - mean)

    def _weights(self, episode: Episode) -> Array:
        rewards = [float(turn.signals.get(DECISIVE, 0) > 0) for turn in episode.turns]
        outcome = (episode.total_reward - self.worst_reward) / (self.best_reward - self.worst_reward)
        rewards[-1] = rewards[-1] or min(max(outcome, 0.0), 1.0)
        returns = discount(rewards, self.gamma)
        return returns / (returns.max() or 1.0)


class StrategistLoss(Loss):
    """REINFORCE, with no ratio or clip: the mean over an episode's turns of the advantage times their mean log p."""

    name = "strategist"
    paper = PAPER
    evidence = "code"
    scales_with_advantage = True

    def annotate(self, groups: Sequence[Group], context: Context) -> None:
        for episode in (episode for group in groups for episode in group.episodes):
            lengths = np.array([turn.action_tokens for turn in episode.turns])
            episode.arrays[SHARE] = episode.per_token(1 / np.maximum(lengths * np.count_nonzero(lengths), 1))

    def compute(self, batch: LossBatch) -> Tensor:
        return batch.aggregate(-batch[SHARE] * batch.advantages * batch.logprobs, "seq-mean-token-sum")
