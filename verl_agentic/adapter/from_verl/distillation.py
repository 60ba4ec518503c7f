"""verl's on-policy distillation: a signal that asks the teacher, and the loss on what it gave."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from verl_agentic import (
    Episode,
    InputError,
    Loss,
    LossBatch,
    Need,
    Setup,
    SideModel,
    Signal,
    Task,
    Tree,
    clipped_loss,
    importance_ratio,
)

if TYPE_CHECKING:
    from torch import Tensor

LOGPROBS, TOP_LOGPROBS, SCORED = "teacher_logprobs", "teacher_top_logprobs", "teacher_scored"
_DUAL_CLIP = 3.0
_NO_CHANCE = -1e4
"""Unlike -inf, it keeps every product finite."""


class Teacher(Signal):
    """A teacher's log-probability of each sampled token, or its likeliest tokens there, at temperature 1.

    It scores every row of an episode, where verl scores the last. It doesn't score helper episodes.
    """

    name = "verl.distillation"
    evidence = "code"

    model: SideModel | None = None
    """The teacher of every task that has none in `models`. It needs the policy's tokenizer."""
    models: dict[str, SideModel] = {}  # noqa: RUF012
    """Teachers by a task's value in `column`."""
    column: str = "data_source"
    """verl's `teacher_key`."""
    top_k: PositiveInt | None = None
    """How many of its likeliest tokens it gives, for the mode `forward_kl_topk`."""

    @model_validator(mode="after")
    def _has_a_teacher(self) -> Self:
        if not self.teachers():
            raise ValueError("name a teacher in `model`, or several in `models`")
        return self

    def gives(self) -> set[str]:
        return {TOP_LOGPROBS if self.top_k else LOGPROBS}

    def teachers(self) -> list[SideModel]:
        return [*filter(None, [self.model]), *self.models.values()]

    def check(self, setup: Setup) -> None:
        for task in setup.tasks:
            if not task.id.startswith(f"{task.environment}/val/"):
                self._teacher_of(task)

    async def measure(self, episode: Episode, tree: Tree) -> None:
        teacher = self._teacher_of(tree.task)
        ids: list[np.ndarray] = []
        logprobs: list[np.ndarray] = []
        for turns in episode.rows():
            segments = [segment for turn in turns for segment in turn.segments]
            sampled = np.flatnonzero([segment.kind == "action" for segment in segments for _ in segment.ids])
            if not (prompt := turns[0].prompt) or not sampled.size:
                continue
            response = [token for segment in segments for token in segment.ids][: sampled[-1] + 1]
            if self.top_k:
                top_ids, top_logprobs = await teacher.top_logprobs(prompt.ids, response, self.top_k)
                ids.append(np.array(top_ids, np.int32)[sampled])
                logprobs.append(np.array(top_logprobs, np.float32)[sampled])
            else:
                logprobs.append(np.array(await teacher.logprobs(prompt.ids, response))[sampled])
        if not logprobs:
            return
        episode.arrays[SCORED], scores = 1.0, np.concatenate(logprobs)
        if self.top_k:
            # A teacher's output layer may be padded beyond the tokenizer, and beyond the policy's.
            known = (candidates := np.concatenate(ids)) < tree.vocab_size
            episode.tables |= {"candidate_ids": candidates * known, TOP_LOGPROBS: np.where(known, scores, _NO_CHANCE)}
        else:
            episode.arrays[LOGPROBS] = scores

    def _teacher_of(self, task: Task) -> SideModel:
        value = task.extra.get(self.column)
        if teacher := self.models.get(str(value), self.model):
            return teacher
        known = ", ".join(self.models)
        raise InputError(f"task {task.id} has the {self.column} {value!r}, and there are teachers only for {known}")


class Distillation(Loss):
    """The policy's divergence from the teacher, as verl's `distillation.distillation_loss` sets it."""

    name = "verl.distillation"
    evidence = "code"

    loss_mode: Literal["kl", "k1", "abs", "mse", "k2", "low_var_kl", "k3", "forward_kl_topk"] = "k3"
    """An estimate of the reverse KL from the sampled token, or the forward KL over the teacher's likeliest tokens."""
    loss_max_clamp: PositiveFloat | None = None
    """A limit on each token's divergence, in both directions."""
    log_prob_min_clamp: float | None = None
    """A floor under both models' log-probabilities in `forward_kl_topk`."""
    use_policy_gradient: bool = False
    """Whether minus the divergence is the advantage of PPO's clipped loss, and not itself the loss."""
    clip_ratio_low: NonNegativeFloat = 0.2
    """That loss clips the ratio at 1 - clip_ratio_low."""
    clip_ratio_high: NonNegativeFloat = 0.2
    """And at 1 + clip_ratio_high."""

    @model_validator(mode="after")
    def _learns_from_the_teacher(self) -> Self:
        if self.loss_mode in ("kl", "k1") and not self.use_policy_gradient:
            raise ValueError(f"the gradient of {self.loss_mode} ignores the teacher, so it needs use_policy_gradient")
        return self

    def needs(self) -> set[str]:
        return {TOP_LOGPROBS, Need.CANDIDATES} if self.loss_mode == "forward_kl_topk" else {LOGPROBS}

    def compute(self, batch: LossBatch) -> Tensor:
        divergence = self._divergence(batch)
        if SCORED in batch:
            divergence = divergence * batch[SCORED][:, None]
        if self.loss_max_clamp is not None:
            divergence = divergence.clamp(-self.loss_max_clamp, self.loss_max_clamp)
        batch.report("teacher_divergence", divergence)
        if not self.use_policy_gradient:
            return batch.aggregate(divergence, corrected=False)
        ratio = importance_ratio(batch.logprobs - batch.old_logprobs)
        clipped = ratio.clamp(1 - self.clip_ratio_low, 1 + self.clip_ratio_high)
        return batch.aggregate(clipped_loss(ratio, clipped, -divergence.detach(), _DUAL_CLIP))

    def _divergence(self, batch: LossBatch) -> Tensor:
        from verl.trainer.ppo.core_algos import kl_penalty

        if self.loss_mode != "forward_kl_topk":
            return kl_penalty(batch.logprobs, batch[LOGPROBS], self.loss_mode)
        student, teacher = batch["candidate_logprobs"], batch[TOP_LOGPROBS]
        if self.log_prob_min_clamp is not None:
            student, teacher = student.clamp_min(self.log_prob_min_clamp), teacher.clamp_min(self.log_prob_min_clamp)
        # Over a part of the vocabulary, the sum can be negative.
        return (teacher.exp() * (teacher - student)).sum(-1).clamp_min(0)
