"""Meta-TTL: a coach advises the policy between its attempts at a task, and the coach's instruction is searched for."""

import asyncio
from collections.abc import Sequence

from pydantic import Field, PositiveFloat, PositiveInt

from verl_agentic import Episode, Group, LiveEpisode, Settings, Strategy, Tree
from verl_agentic_methods._shared.parameters import ChatModel
from verl_agentic_methods._shared.teacher import ask, episode_report
from verl_agentic_methods.searchers.prompt_search import PromptSearch

HEADER = (
    "You coach an agent that attempts one task several times. Each attempt starts afresh, and it remembers nothing."
)
FOOTER = "Reply with the guidance for its next attempt, and nothing else."


class CoachedAttempts(Strategy):
    """Plays series of attempts at a task. After each, a coach reads the series so far and writes the next one's hint.

    Only a series' last attempt is counted. Its accuracy is its own, and its reward is the series' score, in which the
    k-th attempt weighs k. A series with a failed attempt is left out, and a coach that is down stops the run. Each
    attempt has the labels `series`, `attempt`, `advice` and `score`.
    """

    name = "meta_ttl"
    paper = "arXiv 2604.00830"
    evidence = "code"

    coach: ChatModel
    """The model that writes the guidance. It never sees the task's answer."""
    instruction: str = (
        "Work out what went well and what went wrong, and tell the agent what to keep and what to change."
    )
    """The middle of the coach's prompt, between a fixed header and footer."""
    attempts: int = Field(5, ge=2)
    max_score: PositiveFloat = 1.0
    """The highest reward that an attempt can get."""
    max_tokens: PositiveInt = 256
    """The most tokens of the guidance."""

    async def grow(self, tree: Tree, size: int) -> list[LiveEpisode]:
        played = await asyncio.gather(*(self._series(tree, index) for index in range(size)))
        return [live for series in played for live in series]

    async def _series(self, tree: Tree, index: int) -> list[LiveEpisode]:
        series: list[LiveEpisode] = []
        for attempt in range(1, self.attempts + 1):
            request = "\n\n".join([HEADER, self.instruction, history([live.episode for live in series]), FOOTER])
            advice = await ask(self.coach, request, self.max_tokens) if series else ""
            labels = {"series": index, "attempt": attempt, "advice": advice}
            (live,) = await tree.finish([tree.hinted(advice, hidden=False).start(labels=labels)])
            if live.failed:
                return []
            live.episode.labels["score"] = live.episode.total_reward
            live.episode.counted = live.episode.trained = attempt == self.attempts
            series.append(live)
        last = series[-1].episode
        added = series_score([live.episode.total_reward for live in series], self.max_score) - last.total_reward
        last.reward, last.reward_parts[self.name] = last.reward + added, added
        return series


class MetaTtl(PromptSearch):
    """Searches for the instruction of `meta_ttl`'s coach, with which the policy improves fastest on a new task.

    That strategy must be validation's. The reflector reads a task's worst series. A task's score is the mean over
    `val_kwargs.n` series, and each takes `attempts` episodes, so a step plays that many times its budget.
    """

    name = "meta_ttl"
    paper = "arXiv 2604.00830"
    evidence = "code"

    minibatch: PositiveInt = 1
    """How many tasks the reflector reads."""

    def _keys(self, settings: Settings) -> list[str]:
        return self.keys or ["validation.strategy.instruction"]

    def _report(self, group: Group) -> str:
        worst = min(group.counted, key=lambda episode: episode.total_reward).labels.get("series")
        if worst is None:
            return super()._report(group)
        series = [each for each in group.episodes if each.labels.get("series") == worst]
        return (
            f"{history(series)}\n\nScores in order: {', '.join(format(each.labels['score'], 'g') for each in series)}"
        )


def series_score(scores: Sequence[float], max_score: float) -> float:
    weights = range(1, len(scores) + 1)
    return sum(weight * score for weight, score in zip(weights, scores, strict=True)) / (sum(weights) * max_score)


def history(series: Sequence[Episode]) -> str:
    return "\n\n".join(
        f"Attempt {number}. Guidance: {each.labels['advice'] or 'none'}\n{episode_report(each)}"
        for number, each in enumerate(series, 1)
    )
