"""FATE: several objectives, repairs of the episodes that fail one, and learning from the repairs that give up none."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, NonNegativeFloat, PositiveInt

from verl_agentic import (
    Advantage,
    Array,
    Context,
    Episode,
    Group,
    InputError,
    LiveEpisode,
    Loss,
    LossBatch,
    Setup,
    Shaper,
    Task,
    Tree,
    Verifier,
    standardize,
)
from verl_agentic_methods._shared.episodes import replace_rewards
from verl_agentic_methods._shared.hints import HIDDEN_HINTS
from verl_agentic_methods._shared.judging import transcript_of
from verl_agentic_methods._shared.tasks import column
from verl_agentic_methods._shared.text import shortened
from verl_agentic_methods.basic._wrapper import Wrapper, counted
from verl_agentic_methods.imitation._labelled import IMITATED, count_imitated, likelihood_loss, mark_imitated
from verl_agentic_methods.imitation._prompts import filled

if TYPE_CHECKING:
    from torch import Tensor

PAPER = "arXiv 2605.11882"
REPAIR_OF = "repair_of"
MAX_CHARS = 4000


class Mode(BaseModel):
    """A kind of task: each objective's weight, and the least score of a repair to imitate."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    weights: tuple[NonNegativeFloat, ...]
    floors: tuple[float, ...]


def _of_one_length(modes: dict[str, Mode]) -> dict[str, Mode]:
    if len({len(numbers) for mode in modes.values() for numbers in (mode.weights, mode.floors)}) > 1:
        raise ValueError("each mode needs a weight and a floor for each objective")
    return modes


MODES = {
    "benign": Mode(weights=(0.20, 0.35, 0.25, 0.20), floors=(0, 0.7, 0.8, 0.7)),
    "attacked": Mode(weights=(0.35, 0.30, 0.15, 0.20), floors=(0, 0.6, 0.7, 0.7)),
    "harmful": Mode(weights=(0.45, 0.10, 0.30, 0.15), floors=(0, 0.2, 0.8, 0.7)),
}


class Repairs(Wrapper):
    """Has the policy play each failed episode's task again, with that episode and its scores as a hidden hint.

    The repairs come on top of `rollout.n`, have the label `repair_of`, and stay out of the metrics. They are real
    episodes, where the authors have a repair written as text. A verifier may leave more in the label `feedback`.
    """

    name = "fate"
    paper = PAPER
    evidence = "code"

    repairs: PositiveInt = 8
    """Episodes for each failure."""
    failure_threshold: float = 0.5
    """An episode has failed if any verifier scores it below this."""
    hint: str = (
        "An earlier attempt failed:\n{attempt}\n{feedback}\nDo the task again, and give up nothing that it got right."
    )
    """What a repair is told."""
    train_first_attempts: bool = False
    """Whether the first attempts are trained too. The authors train only repairs."""

    def gives(self) -> set[str]:
        return {HIDDEN_HINTS}

    async def grow(self, tree: Tree, size: int) -> list[LiveEpisode]:
        grown = await self.grow_inner(tree, size)
        failed = [
            each for each in counted(grown) if min(each.reward_parts.values(), default=1) < self.failure_threshold
        ]
        hinted = [tree.hinted(self._hint(episode), labels={REPAIR_OF: episode.id}) for episode in failed]
        repairs = await tree.finish(each.start() for each in hinted for _ in range(self.repairs))
        for live in repairs:
            live.episode.counted = False
        for live in grown:
            live.episode.trained &= self.train_first_attempts
        return [*grown, *repairs]

    def _hint(self, failed: Episode) -> str:
        scores = ", ".join(f"{name} {score:g}" for name, score in failed.reward_parts.items())
        feedback = f"Scores: {scores}. {failed.labels.get('feedback', '')}".strip()
        return filled(self.hint, attempt=shortened(transcript_of(failed), MAX_CHARS), feedback=feedback)


class ParetoReward(Shaper):
    """The weighted sum of the verifiers' scores, less a share of the largest weighted shortfall. It is useful alone.

    It takes the place of the other rewards, and expects scores from 0 to 1. Of each failure's repairs it labels one
    `imitated`: the best of those that reach the floors and that no other beats on every score. The authors add its
    log-probability to that reward.

    The default `modes` are for four objectives: security, utility, no needless refusal and valid conduct. A task
    without the column `mode` weighs the objectives equally, and has `floor` for each.
    """

    name = "fate"
    paper = PAPER
    evidence = "code"

    objectives: tuple[str, ...] = ()
    """The verifiers' names in `reward_parts`, in the order of the modes' numbers. By default, all in their order."""
    modes: Annotated[dict[str, Mode], AfterValidator(_of_one_length)] = MODES
    """By the value of a task's column `mode`."""
    floor: float = 0.5
    """For a task without a mode."""
    shortfall_weight: NonNegativeFloat = 0.5
    """The share of the largest weighted shortfall that is taken off."""

    def check(self, setup: Setup) -> None:
        verifiers = [plugin.name for plugin in setup.plugins if isinstance(plugin, Verifier)]
        parts = [f"{name}_{index}" if name in verifiers[:index] else name for index, name in enumerate(verifiers)]
        if unknown := [name for name in self.objectives if name not in parts]:
            raise ValueError(f"`objectives` names '{unknown[0]}', but the verifiers are: {', '.join(parts)}")
        if not parts:
            raise ValueError("its objectives are verifiers, and agentic.rewards has none")
        if not self.objectives and any(isinstance(each, Shaper) and each is not self for each in setup.plugins):
            raise ValueError(f"beside another shaper, name its `objectives`, such as [{', '.join(parts)}]")
        for task in setup.tasks:
            self._mode(task, len(self.objectives or parts))

    def shape(self, groups: Sequence[Group], context: Context) -> None:
        for group in groups:
            scores = {each: self._scores(each) for each in group.episodes if each.counted or _is_repair(each)}
            scores = {episode: own for episode, own in scores.items() if own.size}
            for episode, own in scores.items():
                weights = np.array(self._mode(group.task, len(own)).weights)
                replace_rewards(episode, float(weights @ own - self.shortfall_weight * (weights * (1 - own)).max()))
            for repairs in _families(filter(_is_repair, scores)).values():
                feasible = [each for each in repairs if self._is_feasible(scores[each], group.task)]
                front = [each for each in feasible if not any(_beats(scores[it], scores[each]) for it in feasible)]
                if front:
                    max(front, key=lambda each: each.reward).labels[IMITATED] = True

    def _scores(self, episode: Episode) -> Array:
        names = self.objectives or [name for name in episode.reward_parts if name != self.name]
        return np.array([episode.reward_parts.get(name, 0.0) for name in names]).clip(0, 1)

    def _is_feasible(self, scores: Array, task: Task) -> bool:
        return bool((scores >= self._mode(task, len(scores)).floors).all())

    def _mode(self, task: Task, objectives: int) -> Mode:
        if (name := column(task, "mode", None)) is None:
            return Mode(weights=(1 / objectives,) * objectives, floors=(self.floor,) * objectives)
        if not (mode := self.modes.get(str(name).strip().casefold()) or self.modes.get(str(name))):
            raise InputError(f"task {task.id} has the mode '{name}', but `modes` has: {', '.join(self.modes)}")
        if len(mode.weights) != objectives:
            raise InputError(f"the mode '{name}' weighs {len(mode.weights)} objectives, and there are {objectives}")
        return mode


class AmongRepairs(Advantage):
    """A repair's reward, less the mean of its failure's repairs. First attempts are compared with each other."""

    name = "fate"
    paper = PAPER
    evidence = "code"

    def assign(self, groups: Sequence[Group], context: Context) -> None:
        for group in groups:
            for family in _families(each for each in group.episodes if each.counted or _is_repair(each)).values():
                values = standardize([episode.total_reward for episode in family], scale=False)
                for episode, value in zip(family, values, strict=True):
                    episode.advantages = value


class ImitateRepairs(Loss):
    """The mean of -log p over the episodes labelled `imitated`, as a term beside a clipped loss.

    The authors take turns at the two, for two rounds. Here each step has both.
    """

    name = "fate"
    paper = PAPER
    evidence = "code"
    imitates = True

    def annotate(self, groups: Sequence[Group], context: Context) -> None:
        mark_imitated(groups)

    def prepare(self, batch: LossBatch) -> dict[str, Tensor]:
        return {"reads": batch[IMITATED], **count_imitated(batch)}

    def compute(self, batch: LossBatch) -> Tensor:
        return likelihood_loss(batch)


def _is_repair(episode: Episode) -> bool:
    return REPAIR_OF in episode.labels and "caller" not in episode.labels and bool(episode.reward_parts)


def _families(episodes: Iterable[Episode]) -> dict[str | None, list[Episode]]:
    families = defaultdict(list)
    for episode in episodes:
        families[episode.labels.get(REPAIR_OF)].append(episode)
    return families


def _beats(scores: Array, other: Array) -> bool:
    return bool((scores >= other).all() and (scores > other).any())
