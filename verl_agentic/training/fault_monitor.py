"""Reports failures and exceptions in rollouts, and stops a run that has too many."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from verl_agentic.episode import Episode, Group
from verl_agentic.errors import TrainingError
from verl_agentic.rollout.decisions import decisions
from verl_agentic.rollout.faults import reward_source, tool_source, tracebacks

WINDOW = 4
"""How many of the latest rounds of rollouts are judged together."""
HOPELESS = 32
"""So many exceptions without a success show that code is broken, even if other episodes never reach the bug."""


@dataclass
class _Streak:
    """The exceptions of one tool, verifier or agent since it last worked."""

    episodes: int = 0
    rounds: int = 0
    has_worked: bool = False
    example: str = ""


class FaultMonitor:
    """Watches the rounds of rollouts of one run."""

    def __init__(self, max_failure_rate: float, notify: Callable[[str], None]) -> None:
        self._max_failure_rate, self._notify = max_failure_rate, notify
        self._rounds: deque[tuple[int, int]] = deque(maxlen=WINDOW)
        """How many episodes failed, and how many there were."""
        self._streaks: dict[tuple[str, str], _Streak] = defaultdict(_Streak)
        """By environment and source."""
        self._scored = 0
        self._reported: set[object] = set()

    def observe(self, groups: Sequence[Group], decisive: bool = True) -> None:
        """Raises TrainingError if the run must stop.

        A round that is not `decisive`, such as a few greedy held-out episodes, never shows alone that code is broken.
        """
        self._check_failures(groups)
        for environment in {group.task.environment for group in groups}:
            own = [episode for group in groups if group.task.environment == environment for episode in group.counted]
            self._count(environment, own)
        for (_, source), streak in self._streaks.items() if decisive else ():
            long = streak.episodes >= HOPELESS and (streak.rounds >= WINDOW or not streak.has_worked)
            if long or 0 < streak.episodes == self._scored:
                raise TrainingError(
                    f"the {source} raised an exception in every episode that it ran in, so its code is probably "
                    "broken. If the model is at fault, a tool should raise CallError, and a verifier return a score.\n"
                    + streak.example
                )
        for group in groups:
            for episode in group.episodes:
                self._report_tracebacks(episode, group.task.id)

    def _check_failures(self, groups: Sequence[Group]) -> None:
        causes = Counter(episode.labels["failure"] for group in groups for episode in group.failed)
        self._rounds.append((causes.total(), causes.total() + sum(len(group.episodes) for group in groups)))
        failed, episodes = map(sum, zip(*self._rounds, strict=True))
        for cause, count in causes.most_common(1):
            if failed > self._max_failure_rate * episodes:
                raise TrainingError(
                    f"the infrastructure failed {failed} of the last {episodes} episodes, more than "
                    f"agentic.max_failure_rate={self._max_failure_rate:g} allows. The most common cause: {cause}"
                )
            self._report(cause, f"Failed episodes are left out. The cause of {count} of them: {cause}")

    def _count(self, environment: str, episodes: Sequence[Episode]) -> None:
        self._scored += len(episodes)
        examples = {source: text for episode in episodes for source, text in tracebacks(episode).items()}
        for source, count in Counter(source for episode in episodes for source in tracebacks(episode)).items():
            streak = self._streaks[environment, source]
            streak.episodes, streak.rounds = streak.episodes + count, streak.rounds + 1
            streak.example = examples[source]
        agents = {source for own, source in self._streaks if own == environment and source.startswith("agent ")}
        for source in _working_tools(episodes).union(*(_working_sources(episode, agents) for episode in episodes)):
            self._streaks[environment, source] = _Streak(has_worked=True)

    def _report_tracebacks(self, episode: Episode, task: str) -> None:
        for source, text in tracebacks(episode).items():
            outcomes = {"tool": "The model is shown the error", "guard": "The call is refused"}
            outcome = outcomes.get(source.split()[0], "It gets the lowest score")
            # Messages quote the model's output, so exceptions are told apart by where they were raised.
            place = tuple(re.findall(r'File ".*", line \d+', text)[-1:])
            self._report((source, place), f"The {source} raised in an episode of task {task}. {outcome}.\n{text}")

    def _report(self, key: object, message: str) -> None:
        if key not in self._reported:
            self._reported.add(key)
            self._notify(message)


def _working_tools(episodes: Sequence[Episode]) -> set[str]:
    names: set[str] = set()
    for episode in episodes:
        for turn in episode.turns:
            for call in turn.calls:
                if call.name not in names:  # Most turns call only tools that are known to work.
                    answers = zip(turn.calls, turn.results, strict=False)
                    names.update(each.name for each, result in answers if result.status == "ok")
    return set(map(tool_source, names))


def _working_sources(episode: Episode, agents: set[str]) -> set[str]:
    """Those others that did their job. A verifier that gives 0 for no answer may not have reached its real work."""
    has_work = episode.answer is not None or any(episode.reward_parts.values())
    verifiers = {reward_source(part) for part in episode.reward_parts if has_work}
    working = (each for each in decisions(episode) if "error" not in each.get("details", ()))
    guards = {f"guard '{each['guard']}'" for each in working}
    return guards | ((verifiers | agents) - tracebacks(episode).keys())
