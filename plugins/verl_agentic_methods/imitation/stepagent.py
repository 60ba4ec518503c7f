"""StepAgent: at a point of an expert's demonstration, the policy's own actions are contrasted with the expert's."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import NonNegativeFloat

from verl_agentic import (
    Call,
    Context,
    Group,
    InfrastructureError,
    InputError,
    LiveEpisode,
    LossBatch,
    Message,
    Need,
    Result,
    Setup,
    Strategy,
    Task,
    Tree,
    Turn,
)
from verl_agentic_methods._shared.episode_loss import EpisodeLoss, Episodes
from verl_agentic_methods._shared.tasks import list_column
from verl_agentic_methods.imitation._labelled import IMITATED, count_imitated, likelihood_loss, mark_imitated

if TYPE_CHECKING:
    from torch import Tensor

logger = logging.getLogger("verl_agentic")

PAPER = "arXiv 2411.03817"
COLUMN = "demonstration"


class Step(NamedTuple):
    """What the expert wrote, and the messages that answered it."""

    text: str
    answers: list[Message]


class Inspection(Strategy):
    """Writes the expert's steps up to a random one, and there adds the expert's turn and `rollout.n` sampled ones.

    The column `demonstration` lists chat messages that follow the prompt: the assistant's, with any calls in the
    recipe's own format, and the `tool` or `user` messages that answer them. A supervised phase reads the same file, and
    is a good start. No tool or verifier is run, so only held-out tasks have an accuracy. A sampled turn that makes the
    expert's calls, or gives its answer, is left untrained.
    """

    name = "stepagent"
    paper = PAPER
    evidence = "abstract"
    needs_scores = False

    def check(self, setup: Setup) -> None:
        if setup.tasks and not [task for task in setup.tasks if _steps(task)]:
            raise ValueError(f"no task has a column `{COLUMN}`, with an expert's messages")

    async def grow(self, tree: Tree, size: int) -> list[LiveEpisode]:
        if not (steps := _steps(tree.task)[: tree.max_turns]):
            return []
        *history, step = steps[: tree.rng.randrange(len(steps)) + 1]
        expert, *sampled = await asyncio.gather(*(_after(history, tree) for _ in range(size + 1)))
        if not expert.done:
            await expert.write(step.text, trained=True)
        fits, wanted = not expert.done, _action(expert.episode.turns[-1], tree)
        expert.episode.labels[IMITATED] = True
        episodes = [expert, *filter(None, await asyncio.gather(*map(_act, sampled if fits else ())))]
        for live in episodes:
            live.end()
            live.take_outcome([live.episode])  # In place of the verifiers', which have no whole episode to score.
            differs = live is expert or _action(live.episode.turns[-1], tree) != wanted
            live.episode.counted, live.episode.trained = False, fits and differs
        return episodes


async def _after(history: Sequence[Step], tree: Tree) -> LiveEpisode:
    live, manager = tree.start(), tree.tool_manager
    for step in history:
        turn = await live.write(step.text)
        if live.done:
            break
        turn.calls = manager.parse(turn.speech, live.specs)
        turn.results = [Result(each["content"]) for each in step.answers if each["role"] == "tool"]
        if turn.results and len(turn.results) != len(turn.calls):
            cause = f"{len(turn.results)} results follow {step.text!r:.80}, in which the {manager} reads"
            raise InputError(f"task {tree.task.id}: {cause} {len(turn.calls)} calls")
        live.reply(manager.reply(turn.calls, turn.results) if turn.results else step.answers)
        if live.done:
            break
    return live


async def _act(live: LiveEpisode) -> LiveEpisode | None:
    try:
        await live.generate()
    except InfrastructureError as error:
        logger.warning("stepagent skips a turn of task %s: %s", live.tree.task.id, error)
        return None
    return live


def _action(turn: Turn, tree: Tree) -> list[Call] | str:
    """What the turn does, whatever its reasoning."""
    manager = tree.tool_manager
    return manager.parse(turn.speech, tree.specs) or manager.answer(turn.speech) or turn.speech.strip()


def _steps(task: Task) -> list[Step]:
    steps: list[Step] = []
    messages: Any = list_column(task, COLUMN) or []
    for message in messages if isinstance(messages, list) else [messages]:
        is_text = isinstance(message, Mapping) and isinstance(message.get("content"), str)
        if not is_text or message.get("tool_calls") or not (steps or message.get("role") == "assistant"):
            cause = "must list messages of text, the assistant's first, with calls as the model would write them"
            raise InputError(f"task {task.id}: `{COLUMN}` {cause}, unlike {message!r:.80}")
        if message.get("role") != "assistant":
            steps[-1].answers.append({"role": message.get("role"), "content": message["content"]})
        elif steps and not steps[-1].answers:
            raise InputError(f"task {task.id}: in `{COLUMN}`, nothing answers {steps[-1].text!r:.80}")
        else:
            steps.append(Step(message["content"], []))
    return steps


class ImplicitReward(EpisodeLoss):
    """DPO on pairs of the expert's turn and a sampled one, with the likelihood loss on the expert's.

    The paper's second variant, which learns a reward model by inverse RL, is left out. The formulas are our reading.
    """

    name = "stepagent"
    paper = PAPER
    evidence = "abstract"
    against = Need.REFERENCE

    beta: NonNegativeFloat = 0.1
    """Scales the gap between the pair's log-ratios to the reference policy. At 0 only the expert is imitated."""
    sft_weight: NonNegativeFloat = 0.1
    """The weight of the expert's mean -log p, which keeps both sides of a pair from sinking together."""

    def annotate(self, groups: Sequence[Group], context: Context) -> None:
        mark_imitated(groups)

    def objective(self, episodes: Episodes) -> Tensor:
        from torch.nn.functional import logsigmoid

        ratios, is_expert, group = episodes.log_ratios, episodes[IMITATED].bool(), episodes["group"]
        pairs = is_expert[:, None] & ~is_expert & (group[:, None] == group)
        losses = -logsigmoid(self.beta * (ratios[:, None] - ratios))
        return losses[pairs].sum() / pairs.sum().clamp(min=1)

    def prepare(self, batch: LossBatch) -> dict[str, Tensor]:
        return super().prepare(batch) | count_imitated(batch)

    def compute(self, batch: LossBatch) -> Tensor:
        return super().compute(batch) + self.sft_weight * likelihood_loss(batch)
