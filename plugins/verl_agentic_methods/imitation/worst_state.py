"""LLM4Cov: revisions of the worst drafts, of which the best are imitated."""

import asyncio
import logging
from collections.abc import Sequence

from pydantic import NonNegativeFloat, PositiveInt

from verl_agentic import Episode, InfrastructureError, LiveEpisode, Tree, add_to_message
from verl_agentic_methods._shared.parameters import ChatModel
from verl_agentic_methods.basic._wrapper import Wrapper, counted
from verl_agentic_methods.imitation._prompts import filled

logger = logging.getLogger("verl_agentic")


class WorstState(Wrapper):
    """Revises the drafts that most need it, and leaves the best revision of each for `filtered_bc` to imitate.

    The `rollout.n` episodes are the drafts, and their accuracies the scores. A revision is a new episode that sees the
    task, one draft and its feedback. It has the label `revision_of`, and stays out of the metrics. A draft did not run
    if it has no answer, was cut off, or a verifier set its label `did_not_run`. A verifier may also set `feedback`.

    It needs scores between 0 and 1 to tell drafts apart, as `unit_tests` gives with `partial: true`. The authors work
    offline, on hardware testbenches, and keep one revision for each task and file.
    """

    name = "worst_state"
    paper = "arXiv 2602.16953"
    evidence = "code"

    revisions: PositiveInt = 4
    """Revisions of each selected draft."""
    teacher: ChatModel | None = None
    """A model that writes each revision, as one turn. By default the policy plays them."""
    median_gap: NonNegativeFloat = 0.1
    """The median draft is revised too, if it scored more than this above the worst."""
    min_gain: NonNegativeFloat = 0.01
    """A revision must raise the score by more than this, with no verifier's score falling."""
    request: str = "Your draft:\n{draft}\n\n{feedback}\nWrite a better one."
    """What a revision is told, after the task."""
    feedback: str = "It scored {score}."
    """The feedback on a draft that ran, unless a verifier gave its own."""

    async def grow(self, tree: Tree, size: int) -> list[LiveEpisode]:
        grown = await self.grow_inner(tree, size)
        for live in grown:
            live.episode.trained = False
        revised = await asyncio.gather(*(self._revise(draft, tree) for draft in self.select(counted(grown))))
        return [*grown, *(live for own in revised for live in own)]

    def select(self, drafts: Sequence[Episode]) -> list[Episode]:
        """One that did not run, the worst of the imperfect ones, and their median if that is clearly better."""
        selected = [draft for draft in drafts if not _ran(draft)][:1]
        if imperfect := sorted((each for each in drafts if _ran(each) and each.accuracy < 1), key=lambda e: e.accuracy):
            worst, median = imperfect[0], imperfect[len(imperfect) // 2]
            selected += [worst, median] if median.accuracy - worst.accuracy > self.median_gap + 1e-9 else [worst]
        return selected

    async def _revise(self, draft: Episode, tree: Tree) -> list[LiveEpisode]:
        feedback = filled(self.feedback, score=f"{draft.accuracy:.2g}") if _ran(draft) else "It did not run."
        text = draft.turns[-1].speech.strip() if draft.turns else ""
        request = filled(self.request, draft=text, feedback=str(draft.labels.get("feedback", feedback)))
        prompt, labels = add_to_message(tree.task.prompt, "user", request), {"revision_of": draft.id}
        started = [tree.start(prompt=prompt, labels=labels) for _ in range(self.revisions)]
        if self.teacher:
            started = [live for live in await asyncio.gather(*map(self._dictate, started)) if live]
        revisions = [live for live in await tree.finish(started) if not live.failed]
        better = [live.episode for live in revisions if self._improves(live.episode, draft)]
        best = max(better, key=lambda episode: episode.accuracy, default=None)
        for live in revisions:
            live.episode.counted, live.episode.trained = False, live.episode is best
        return revisions

    async def _dictate(self, live: LiveEpisode) -> LiveEpisode | None:
        assert self.teacher
        tree = live.tree
        try:
            settings = {"max_tokens": tree.max_turn_tokens, "seed": tree.seed + int(live.episode.id)}
            text = await self.teacher.chat(await live.opening(), temperature=1, **settings)
        except InfrastructureError as error:
            logger.warning("worst_state skips a revision of task %s: %s", tree.task.id, error)
            return None
        await live.write(text, trained=True)
        live.end()
        return live

    def _improves(self, revision: Episode, draft: Episode) -> bool:
        if not (_ran(revision) and _ran(draft)):
            return _ran(revision)
        falls = any(revision.reward_parts.get(name, 0) < score for name, score in draft.reward_parts.items())
        return revision.accuracy - draft.accuracy > self.min_gain and not falls


def _ran(episode: Episode) -> bool:
    is_whole = episode.stop is not None and not episode.stop.cut_off and "tracebacks" not in episode.labels
    gave_something = episode.answer is not None or episode.stop == "environment"
    return is_whole and gave_something and not episode.labels.get("did_not_run")
