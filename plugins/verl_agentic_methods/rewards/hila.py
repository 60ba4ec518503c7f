"""HILA's two loops of learning. Its rollouts are in `hila_team.py`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat, PositiveInt

from verl_agentic import (
    Advantage,
    Context,
    Episode,
    Group,
    LossBatch,
    Need,
    Segment,
    Selector,
    Shaper,
    State,
    clipped_loss,
    importance_ratio,
    standardize,
)
from verl_agentic_methods._shared.episode_loss import EpisodeLoss, Episodes, episode_sums
from verl_agentic_methods._shared.episodes import replace_rewards
from verl_agentic_methods.rewards.hila_team import ACTION, EXPERT, PAPER

if TYPE_CHECKING:
    from torch import Tensor

LESSON = "lesson"


class HilaReward(Shaper):
    """Correctness, less the price of deferring or of writing a new answer. It takes the place of the other rewards.

    An episode defers if that is its `action` label, or if it calls the tool `expert`.
    """

    name = "hila"
    paper = PAPER
    evidence = "code"

    correct_scale: float = 1.0
    """The pay for an accuracy of 1."""
    defer_cost: NonNegativeFloat = 0.3
    """The price of the expert."""
    create_cost: NonNegativeFloat = 0.03
    """The price of a new answer."""

    def shape(self, groups: Sequence[Group], context: Context) -> None:
        for episode in (episode for group in groups for episode in group.counted):
            action = episode.labels.get(ACTION)
            defers = action == "defer" or any(call.name == EXPERT for turn in episode.turns for call in turn.calls)
            price = self.defer_cost * defers + self.create_cost * (action == "create")
            replace_rewards(episode, self.correct_scale * episode.accuracy - price)


class HilaAdvantage(Advantage):
    """GRPO with the population's standard deviation, as a group lists every action."""

    name = "hila"
    paper = PAPER
    evidence = "code"

    def assign(self, groups: Sequence[Group], context: Context) -> None:
        for episodes in (group.counted for group in groups):
            for episode, value in zip(episodes, standardize([e.total_reward for e in episodes], ddof=0), strict=True):
                episode.advantages = value


class Lessons(Selector):
    """Stores the expert's answer at each deferral, and adds stored ones to a step for the `hila` loss to imitate."""

    name = "hila"
    paper = PAPER
    evidence = "abstract"

    every: PositiveInt = 1
    """Steps between two lessons."""
    count: PositiveInt = 8
    """The stored answers that a lesson imitates."""
    capacity: PositiveInt = 4096
    """The tasks whose latest answer is stored. The oldest go first."""

    def needs(self) -> set[str]:
        return {LESSON}

    def keep(self, groups: list[Group], context: Context) -> list[Group]:
        store = list(context.state(self).get("_lessons", {}).values()) if context.step % self.every == 0 else []
        chosen = context.rng(self.name).sample(store, min(self.count, len(store)))
        context.metrics["hila/lessons"] = len(chosen)
        return [*groups, *(Group(task, [replace(lesson, arrays={})]) for task, lesson in chosen)]

    def after_step(self, state: State, groups: Sequence[Group], context: Context) -> None:
        store = state.get("_lessons", {})
        for group in groups:
            for turn in (turn for e in group.episodes if e.answer for turn in e.turns if turn.role == EXPERT):
                said = replace(turn, action=[Segment("action", [i for segment in turn.action for i in segment.ids])])
                lesson = Episode(LESSON, [said], labels={LESSON: True}, counted=False, replayed=True)
                store.pop(group.task.id, None)
                store[group.task.id] = (group.task, lesson)
        state["_lessons"] = dict(list(store.items())[-self.capacity :])


class HilaLoss(EpisodeLoss):
    """PPO's clipped loss on each decision's mean log-probability, a KL penalty and an entropy bonus over a group.

    The expert's answers, which the `hila` selector adds, are imitated instead.
    """

    name = "hila"
    paper = PAPER
    evidence = "code"
    against = Need.OLD_LOGPROBS

    clip_eps: NonNegativeFloat = 0.2
    """The ratio is clipped this far from 1."""
    kl_beta: NonNegativeFloat = 0.02
    """The weight of the divergence from the old policy, estimated at the decisions' own tokens."""
    entropy_beta: NonNegativeFloat = 0.001
    """The weight of the entropy of the softmax over a group's mean log-probabilities."""
    lesson_weight: NonNegativeFloat = 1.0
    """The weight of the mean negative log-probability of the expert's tokens."""

    def gives(self) -> set[str]:
        return {LESSON}

    def annotate(self, groups: Sequence[Group], context: Context) -> None:
        for episode in (episode for group in groups for episode in group.episodes):
            episode.arrays[LESSON] = float(LESSON in episode.labels)

    def objective(self, episodes: Episodes) -> Tensor:
        batch, tokens = episodes.batch, episodes["episode_tokens"]

        def total(per_token: Tensor) -> Tensor:
            return episode_sums(batch, batch.row_sum(per_token).double())[episodes["episode"]]

        logprobs, is_lesson = episodes.log_ratios + total(batch.old_logprobs), episodes[LESSON] > 0
        imitation = -logprobs[is_lesson].sum() / tokens[is_lesson].sum().clamp(min=1)
        own = (tokens > 0) & ~is_lesson
        ratio = importance_ratio(episodes.log_ratios[own] / tokens[own])
        clipped = ratio.clamp(1 - self.clip_eps, 1 + self.clip_eps)
        policy = clipped_loss(ratio, clipped, total(batch.advantages)[own] / tokens[own]).sum() / max(len(ratio), 1)
        means, groups = logprobs[own] / tokens[own], episodes["group"][own]
        choices = [means[groups == index].log_softmax(0) for index in groups.unique()]
        entropy = sum(-(choice.exp() * choice).sum() for choice in choices) / max(len(choices), 1)
        return policy - self.entropy_beta * entropy + self.lesson_weight * imitation

    def prepare(self, batch: LossBatch) -> dict[str, Tensor]:
        return super().prepare(batch) | {"decision_tokens": batch.mask[batch[LESSON] == 0].sum().clamp(min=1)}

    def compute(self, batch: LossBatch) -> Tensor:
        gap = (batch.old_logprobs - batch.logprobs).clamp(-20, 20)
        divergence = batch.row_sum(gap.exp() - gap - 1)[batch[LESSON] == 0].sum() / batch["decision_tokens"]
        return super().compute(batch) + self.kl_beta * divergence
