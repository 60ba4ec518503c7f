import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from statistics import fmean

from pydantic import NonNegativeInt, PositiveInt

from verl_agentic import Context, Episode, Group, InputError, Score, Shaper, State, Task, Verifier
from verl_agentic_methods._shared.tasks import accepted_answers
from verl_agentic_methods.search_tasks._names import Name, listed, normalized
from verl_agentic_methods.search_tasks.medical_records import MAX_LOOKUPS

PAPER = "arXiv 2508.15746"
_MAX_WORDS = 12
"""Of a name, unless a true one is longer. Else one name could list the words of every disease."""


class DeepDxSearch(Verifier):
    """Grades a list of diagnoses, and the calls to `lookup`, `match` and `search` that led to it, from 0 to 1.

    The task's answer is its disease, or a list of them. The accuracy is whether the model's list names one. Unlike in
    the authors' code, an episode that never matches is scored, and a name of over 12 words breaks the format.
    """

    name = "deep_dxsearch"
    paper = PAPER
    evidence = "code"

    max_diseases: PositiveInt = 5
    """An answer that lists more scores 0."""
    max_calls: PositiveInt = 3
    """So does an episode with more calls to one tool."""

    async def verify(self, episode: Episode, task: Task) -> float:
        if not (truth := set(map(normalized, accepted_answers(task))) - {()}):
            raise InputError("its answer names no disease")
        whole = normalized(episode.answer or "")  # One name may have commas.
        answer = [whole] if whole in truth else _names(episode.answer or "")
        if not answer or len(answer) > self.max_diseases or _is_stuffed(answer, truth):
            return Score(0.0)
        accuracy = float(not truth.isdisjoint(answer))
        if (
            max(Counter(call.name for turn in episode.turns for call in turn.calls).values(), default=0)
            > self.max_calls
        ):
            return Score(0.0, accuracy)

        lookups = [_names(text) for text, _ in _calls(episode, "lookup")]
        is_fair = lookups and all(len(names) <= MAX_LOOKUPS and not _is_stuffed(names, truth) for names in lookups)
        lookup = fmean(_cover(names, truth) for names in lookups) if is_fair else 0.0
        queries = [set(normalized(text)) for text, _ in _calls(episode, "search")]
        search = 0.3 * any(query.issuperset(disease) for query in queries for disease in truth)

        matches = list(_calls(episode, "match"))
        is_hit = any(not truth.isdisjoint(_diagnoses(result)) for _, result in matches)
        diagnosis = 0.2 + 0.6 * _cover(answer, truth) + 0.5 * is_hit - 0.1 * len(matches)
        if any(len(one ^ other) < 2 for one, other in pairwise(set(_names(text)) for text, _ in matches)):
            diagnosis = 0.0
        return Score(min(max(0.1 * lookup + 0.1 * search + 0.8 * diagnosis, 0.0), 1.0), accuracy)


class RarePatterns(Shaper):
    """Multiplies a positive reward by 1 less the share of the run's episodes that called the same tools in that order.

    It works with any tools. Episodes without calls are neither counted nor discounted. The counts change after a step,
    where the authors' change within a batch.
    """

    name = "rare_patterns"
    paper = PAPER
    evidence = "code"

    warm_up: NonNegativeInt = 320
    """It starts once more episodes than this have been counted."""

    def shape(self, groups: Sequence[Group], context: Context) -> None:
        counts = context.state(self).get("counts", {})
        if (total := sum(counts.values())) > self.warm_up and not context.validating:
            for episode in (episode for group in groups for episode in group.episodes):
                episode.reward -= max(episode.reward, 0) * counts.get(_pattern(episode), 0) / total

    def after_step(self, state: State, groups: Sequence[Group], context: Context) -> None:
        patterns = Counter(filter(None, (_pattern(episode) for group in groups for episode in group.counted)))
        state["counts"] = dict(patterns + Counter(state.get("counts", {})))


def _pattern(episode: Episode) -> str:
    """Invalid calls are no part of it, or the model could make any pattern rare with one."""
    pairs = (pair for turn in episode.turns for pair in zip(turn.calls, turn.results, strict=False))
    return " ".join(call.name for call, result in pairs if result.status != "invalid")


def _calls(episode: Episode, name: str) -> Iterator[tuple[str, str]]:
    """The argument and the result of each call to this tool."""
    for turn in episode.turns:
        for call, result in zip(turn.calls, turn.results, strict=False):
            if call.name == name:
                yield "; ".join(map(str, call.arguments.values())), result.text if result.status == "ok" else ""


def _names(text: str) -> list[Name]:
    return list(map(normalized, listed(text)))


def _is_stuffed(names: Sequence[Name], truth: set[Name]) -> bool:
    return any(len(name) > max(_MAX_WORDS, *map(len, truth)) for name in names)


def _cover(names: Sequence[Name], truth: set[Name]) -> float:
    wanted = {word for disease in truth for word in disease}
    return (len(wanted & {word for name in names for word in name}) / len(wanted)) ** (1 / 3)


def _diagnoses(result: str) -> Iterator[Name]:
    for line in result.split("\n"):
        with suppress(ValueError, KeyError, TypeError):  # A long result is cut.
            yield from map(normalized, json.loads(line)["diseases"])
