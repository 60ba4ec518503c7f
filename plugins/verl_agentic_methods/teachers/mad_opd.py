from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from verl_agentic import (
    Aggregation,
    Episode,
    Loss,
    LossBatch,
    Message,
    Need,
    Setup,
    SideModel,
    Signal,
    Tree,
    add_to_message,
)
from verl_agentic_methods._shared.episodes import response_ids, token_ids
from verl_agentic_methods._shared.parameters import Rate
from verl_agentic_methods.basic._turn_clip import aggregate_by_turn, turn_divisors
from verl_agentic_methods.teachers._debate import shared_debate, unless_all_fail

if TYPE_CHECKING:
    from torch import Tensor

TEACHER_LOGITS = "teacher_logits"
EMPTY_LOGIT = -1e4
"""The logit of an empty place among the candidates. Unlike -inf, it keeps every product finite."""
SERVED_TOP_K = 20
"""The most that vLLM gives, unless it is started with `--max-logprobs`."""


class DebatingTeachers(Signal):
    """Teachers debate each turn's state, then score the turn with the debate in their context.

    It sets the tables `candidate_ids`, `teacher_logits` and `confidences`, by token and teacher. They debate at
    temperature 0.7, with a prompt of ours, and episodes that reach the same state share its debate. The policy never
    sees it. One of `models` with `debate_rounds: 0` is plain on-policy distillation. The authors' default is the whole
    vocabulary, `top_k: null`, which costs 8 bytes for each id, teacher and sampled token.

    Teachers need the policy's tokenizer, and a context that holds a whole row and the debate. They score at temperature
    1, so sample at 1 too, and they don't score helper episodes. If one writes no `<confidence>` tag, all weigh the
    same. If one's server fails, the others share its weight, and if all fail, the episode is left out.
    """

    name = "mad_opd"
    paper = "arXiv 2605.01347"
    evidence = "abstract"

    models: list[SideModel] = Field(min_length=1, examples=[["FOLDER_OR_HUB_NAME", "ANOTHER"]])
    """The teachers. They must have the policy's tokenizer."""
    debate_rounds: NonNegativeInt = 2
    """How often each teacher speaks. At 0 the teachers see what the policy saw, and weigh the same."""
    max_tokens: PositiveInt = 96
    """The most tokens that a teacher writes in a round."""
    top_k: PositiveInt | None = 64
    """How many of its likeliest tokens a teacher gives at each position. With null, the whole vocabulary. Unless it is
    set, a served teacher gives 20."""

    def gives(self) -> set[str]:
        return {TEACHER_LOGITS}

    def teachers(self) -> list[SideModel]:
        return self.models

    async def measure(self, episode: Episode, tree: Tree) -> None:
        sampled = [index for index, turn in enumerate(episode.turns) if turn.action_tokens]
        if turns := [await self._teacher_tables(episode, index, tree) for index in sampled]:
            episode.tables |= {name: np.concatenate([tables[name] for tables in turns]) for name in turns[0]}

    async def _teacher_tables(self, episode: Episode, index: int, tree: Tree) -> dict[str, np.ndarray]:
        """One turn's tables. The places that a teacher leaves empty have the logit -inf."""
        state, vocabulary = _messages_before(episode, index), tree.vocab_size
        outcome = await shared_debate(tree, self.models, state, self.debate_rounds, self.max_tokens)
        context, segments = _context(episode, index, outcome.transcript, tree), episode.turns[index].action
        action = token_ids(segments)
        shape = (len(action), len(self.models), min(self.top_k or vocabulary, vocabulary))
        ids, logits = np.zeros(shape, np.int32), np.full(shape, -np.inf, np.float32)
        served = shape[2] if "top_k" in self.model_fields_set else min(shape[2], SERVED_TOP_K)
        tops = await unless_all_fail(
            model.top_logprobs(context, action, served if model.url else shape[2]) for model in self.models
        )
        for teacher, top in enumerate(tops):
            if top is None:
                continue
            for position, (own_ids, own_logits) in enumerate(zip(*top, strict=True)):
                ids[position, teacher, : len(own_ids)], logits[position, teacher, : len(own_ids)] = own_ids, own_logits
        # A teacher's output layer may be padded beyond the tokenizer, and beyond the policy's.
        unknown = ids >= vocabulary
        ids[unknown], logits[unknown] = 0, -np.inf
        confidences = np.broadcast_to(outcome.confidences, shape[:2])
        sampled = np.array([segment.kind == "action" for segment in segments for _ in segment.ids])
        return {"candidate_ids": ids[sampled], TEACHER_LOGITS: logits[sampled], "confidences": confidences[sampled]}


def _context(episode: Episode, index: int, transcript: str, tree: Tree) -> list[int]:
    """The policy's tokens before a turn, with the debate added to the last user message of its row's prompt."""
    start, prompt = [(i, turn.prompt) for i, turn in enumerate(episode.turns[: index + 1]) if turn.prompt][-1]
    if transcript:
        advice = f"Teachers have debated your next turn:\n{transcript}"
        # Any other tool manager has described the tools in the messages already.
        tools = episode.turns[start].offered_tools if tree.tool_manager.uses_template else None
        prompt = tree.prompt(add_to_message(_messages_before(episode, start), "user", advice), tools)
    return [*prompt.ids, *response_ids(episode.turns[start:index])]


def _messages_before(episode: Episode, index: int) -> list[Message]:
    return episode.turns[index].context or Episode(episode.id, episode.turns[:index]).messages()


class MadOpd(Loss):
    """The policy's divergence from each teacher's distribution, weighted by the teachers' confidences.

    It reads no advantage, so rewards only feed the metrics. `beta: 0.5` is the Jensen-Shannon divergence, which the
    paper uses for agents, and 1 the reverse KL, which it uses for code. A turn whose loss is 0 counts in the mean over
    turns, where the authors' trainer leaves it out. Fused kernels and Ulysses are refused, as the loss then cannot read
    the logits.
    """

    name = "mad_opd"
    paper = DebatingTeachers.paper
    evidence = "code"

    beta: Rate = 0.5
    """0 is KL(teacher, policy), 1 is KL(policy, teacher), and in between it is a Jensen-Shannon divergence."""
    tau_conf: PositiveFloat = 1.0
    """The temperature of the softmax over confidences, which are scaled to lie from 0 to 1."""
    top_k: PositiveInt | None = None
    """Compares only each teacher's likeliest tokens. With null, all that the signal gives."""
    agg: Aggregation | None = "seq-mean-token-mean"
    """How tokens are averaged. With null, verl's `loss_agg_mode` decides."""
    per_turn: bool = False
    """Whether a "seq" is a turn, and not an episode."""

    def needs(self) -> set[str]:
        return {TEACHER_LOGITS, Need.CANDIDATES}

    def check(self, setup: Setup) -> None:
        for signal in setup.plugins:
            if isinstance(signal, DebatingTeachers) and (self.top_k or 0) > (signal.top_k or math.inf):
                raise ValueError(f"its top_k is {self.top_k}, but the {signal} gives only {signal.top_k} tokens")

    def prepare(self, batch: LossBatch) -> dict[str, Tensor | float]:
        return turn_divisors(batch) if self.per_turn else {}

    def compute(self, batch: LossBatch) -> Tensor:
        student, teacher = batch["candidate_logprobs"], batch[TEACHER_LOGITS]
        if self.top_k and self.top_k < teacher.shape[-1]:
            teacher, places = teacher.topk(self.top_k)
            student = student.gather(-1, places)
        empty = teacher.isneginf()
        student, teacher = (each.masked_fill(empty, EMPTY_LOGIT).log_softmax(-1) for each in (student, teacher))
        divergences = self._divergence(student, teacher)
        scores = batch["confidences"] / 100 / self.tau_conf
        # If any teacher stated no confidence, all weigh the same. One that failed weighs nothing.
        scores = scores.masked_fill(scores.isnan().any(-1, keepdim=True), 0).masked_fill(empty.all(-1), EMPTY_LOGIT)
        losses = (scores.softmax(-1) * divergences).sum(-1)
        return aggregate_by_turn(batch, losses, self.agg) if self.per_turn else batch.aggregate(losses, self.agg)

    def _divergence(self, student: Tensor, teacher: Tensor) -> Tensor:
        def kl(first: Tensor, second: Tensor) -> Tensor:
            return (first.exp() * (first - second)).sum(-1)

        if self.beta in (0, 1):
            return kl(student, teacher) if self.beta else kl(teacher, student)
        mixture = (teacher + math.log(self.beta)).logaddexp(student + math.log(1 - self.beta))
        return self.beta * kl(teacher, mixture) + (1 - self.beta) * kl(student, mixture)
