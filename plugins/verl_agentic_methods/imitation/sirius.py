"""SiriuS: a team learns from its successes, and from failures that were mended in one role's turn."""

import asyncio
import logging
import re
from contextlib import suppress

from pydantic import NonNegativeInt, PositiveInt

from verl_agentic import (
    Agent,
    Episode,
    InfrastructureError,
    InputError,
    LiveEpisode,
    Message,
    Need,
    Setup,
    Task,
    Tree,
    Turn,
    add_to_message,
)
from verl_agentic_methods._shared.parameters import ChatModel
from verl_agentic_methods._shared.tasks import accepted_answers, question_of
from verl_agentic_methods._shared.teacher import ask
from verl_agentic_methods.basic._wrapper import Wrapper
from verl_agentic_methods.roles.workflow import CUT_OFF, ROUND, Workflow

logger = logging.getLogger("verl_agentic")

CRITIQUE = """A team got this task wrong.

Task: {question}
{turns}
The right answer: {answer}

Tell the {role} what was wrong in turn {number}, and how to do better. Don't give the answer away."""
RETRY = "Your first attempt:\n{attempt}\n\nFeedback:\n{feedback}\n\nWrite it again."
REPHRASE = "Write this again as a first attempt, without a word of feedback or of earlier attempts:\n{attempt}"


class Sirius(Wrapper):
    """Mends a workflow's wrong episodes, for `filtered_bc` to imitate beside the right ones.

    A critic that knows the answer writes feedback for one turn. The role writes the turn again, then rephrases it as a
    first attempt, and the later roles play on from there. That turn is trained after its ordinary prompt. Feedback that
    holds the answer is discarded, as it would teach guessing. A repair has the label `mended_turn`, comes on top of
    `rollout.n` and stays out of the metrics. The authors tune a model for each role, which `agentic.models` can do.
    """

    name = "sirius"
    paper = "arXiv 2502.04780"
    evidence = "code"

    critic: ChatModel | None = None
    """The model that writes the feedback. By default the role's own."""
    max_repairs: NonNegativeInt = 2
    """How many of a wrong episode's turns are tried, in order, until a repair works."""
    max_tokens: PositiveInt = 128
    """The most tokens of feedback."""
    success_threshold: float = 1.0
    """The least accuracy that is right."""

    def needs(self) -> set[str]:
        return {Need.FORKS}

    def check(self, setup: Setup) -> None:
        super().check(setup)
        for agent in (plugin for plugin in setup.plugins if isinstance(plugin, Agent)):
            if not isinstance(agent, Workflow):
                raise ValueError(f"it mends the turns of a workflow's roles, such as unitymas_o's, not the {agent}")
            if setup.max_turns <= (turns := agent.turns_needed()):
                raise ValueError(f"a workflow ends after its mended turn, so agentic.max_turns must be above {turns}")

    async def grow(self, tree: Tree, size: int) -> list[LiveEpisode]:
        grown = await self.grow_inner(tree, size)
        wrong = [live for live in grown if live.episode.counted and not self._is_right(live.episode)]
        for live in wrong:
            live.episode.trained = False
        return [*grown, *(repair for own in await asyncio.gather(*map(self._repairs, wrong)) for repair in own)]

    def _is_right(self, episode: Episode) -> bool:
        return episode.accuracy >= self.success_threshold

    async def _repairs(self, wrong: LiveEpisode) -> list[LiveEpisode]:
        repairs: list[LiveEpisode] = []
        sampled = [index for index, turn in enumerate(wrong.episode.turns) if turn.action_tokens and turn.context]
        for index in sampled[: self.max_repairs]:
            try:
                text = await self._rewrite(wrong, index)
            except InfrastructureError as error:
                logger.warning("sirius skips a repair of task %s: %s", wrong.tree.task.id, error)
                break
            if text:
                repairs.append(repair := await self._play_on(wrong, index, text))
                if repair.episode.trained:
                    break
        return repairs

    async def _rewrite(self, wrong: LiveEpisode, index: int) -> str:
        """The turn's new text, or none if a step of that gave nothing to use."""
        turn, task, scratch = wrong.episode.turns[index], wrong.tree.task, await wrong.imagine()

        async def say(context: list[Message], max_tokens: int | None = None) -> Turn:
            return await scratch.generate(context, turn.role, max_tokens=max_tokens, cut_off_ends=False)

        async def write(request: str) -> str:
            said = await say(add_to_message(turn.context or [], "user", request))
            return "" if scratch.turn_cut_off or scratch.done else said.text

        request = _critique(wrong.episode, index, task)
        if self.critic:
            feedback = await ask(self.critic, request, self.max_tokens)
        else:
            feedback = (await say([{"role": "user", "content": request}], self.max_tokens)).speech.strip()
        if not feedback or scratch.done or _gives_away(feedback, task):
            return ""
        attempt = await write(RETRY.format(attempt=turn.speech.strip(), feedback=feedback))
        return attempt.strip() and await write(REPHRASE.format(attempt=attempt.strip()))

    async def _play_on(self, wrong: LiveEpisode, index: int, text: str) -> LiveEpisode:
        old, repair = wrong.episode.turns[index], wrong.fork(turns=index)
        repair.episode.labels["mended_turn"] = index
        turn = await repair.write(text, old.context, old.role, trained=True)
        turn.signals |= {ROUND: old.signals.get(ROUND, 0), CUT_OFF: 0.0}
        await wrong.tree.finish([repair])
        repair.episode.counted, repair.episode.trained = False, not repair.failed and self._is_right(repair.episode)
        return repair


def _answers(task: Task) -> list[str]:
    with suppress(InputError):  # Such as unit tests, which the critic is not shown.
        return accepted_answers(task)
    return []


def _critique(episode: Episode, index: int, task: Task) -> str:
    turns = "\n".join(f"Turn {n}, {turn.role}: {turn.speech.strip()}" for n, turn in enumerate(episode.turns, 1))
    answer, role = " | ".join(_answers(task)) or "not known", episode.turns[index].role
    return CRITIQUE.format(question=question_of(task), turns=turns, answer=answer, role=role, number=index + 1)


def _gives_away(feedback: str, task: Task) -> bool:
    return any(re.search(rf"(?<!\w){re.escape(each.strip())}(?!\w)", feedback, re.I) for each in _answers(task))
