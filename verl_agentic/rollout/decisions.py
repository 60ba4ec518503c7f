"""How an episode records its guards' decisions, and the samples that they rejected."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from verl_agentic.episode import Episode, Group, Segment, StopReason, Turn
from verl_agentic.rollout.routing import with_routing_of

DECISIONS = "guard_decisions"
"""The label that lists them. Each has `turn`, `guard` and `verdict`, and may have `call`, `reason` and `details`.

One that had the turn sampled again has `sample`, the id of the episode that holds what it rejected.
"""
REJECTED = "rejected_sample"
"""The label of such an episode."""
REFUSED, RESAMPLED, FALLBACK, PENALTY = "refused", "resampled", "fallback", "guard_penalty"
"""A turn's signals: how many of its calls were refused and samples rejected, whether a guard wrote it, and the cost."""

Decision = dict[str, Any]


def decisions(episode: Episode) -> list[Decision]:
    return episode.labels.get(DECISIONS, [])


def add_decisions(episode: Episode, new: Iterable[Decision]) -> None:
    """Records them for its last turn. Forks share the list, so it is never changed in place."""
    episode.labels[DECISIONS] = [*decisions(episode), *({"turn": len(episode.turns) - 1} | each for each in new)]


def renumber_decisions(episode: Episode, before: Sequence[Turn]) -> None:
    """Follows the turns, which were in another order."""
    if DECISIONS in episode.labels:
        places = {id(turn): index for index, turn in enumerate(episode.turns)}
        episode.labels[DECISIONS] = [each | {"turn": places[id(before[each["turn"]])]} for each in decisions(episode)]


def as_rejected(episode: Episode, number: int, inherited: int) -> Episode:
    """Its last turn as an episode of one row, after the same tokens. The first `inherited` were not sampled for it."""
    *_, (*earlier, turn) = episode.rows()
    if earlier and (prompt := earlier[0].prompt):
        before = [prompt, *(segment for past in earlier for segment in past.segments)]
        ids, images = [token for each in before for token in each.ids], [one for each in before for one in each.images]
        turn = replace(turn, prompt=Segment("prompt", ids, images=images), action=with_routing_of(before, turn.action))
    if turn.context is None:
        turn = replace(turn, context=Episode("", episode.turns[:-1]).messages())
    labels = {"caller": episode.id, REJECTED: True}
    sample = Episode(f"{episode.id}/r{number}", [turn], labels=labels, stop=StopReason.ENVIRONMENT)
    sample.counted, sample.trained, sample.train_from = False, False, inherited
    return sample


def credit_rejected(groups: Sequence[Group]) -> None:
    """Gives each rejected sample the advantage of the turn that replaced it, in every episode that trains that turn.

    The policy chose it as it chose the turn, so without it the gradient would not be that of the guarded reward.
    """
    for group in groups:
        credit = {episode.id: 0.0 for episode in group.episodes if REJECTED in episode.labels}
        for episode in group.episodes if credit else ():
            turns = {each["sample"]: each["turn"] for each in decisions(episode) if each.get("sample") in credit}
            for sample, turn in turns.items():
                # A replayed episode names the samples of its own step, whose ids recur.
                if f"{episode.id}.".startswith(sample.rpartition("/")[0] + "."):
                    credit[sample] += _trained_advantage(episode, turn)
        for episode in group.episodes:
            if episode.id in credit:
                episode.advantages = credit[episode.id]


def train_rejected(groups: Sequence[Group]) -> None:
    """Only an advantage lets a rejected sample reach the loss, so that none imitates it."""
    for episode in (episode for group in groups for episode in group.episodes if REJECTED in episode.labels):
        episode.trained = bool(episode.advantages.any())


def _trained_advantage(episode: Episode, index: int) -> float:
    """The mean over the turn's tokens. A fallback has none, and takes that of the nearest."""
    if not episode.trained or sum(turn.tokens for turn in episode.turns[: index + 1]) <= episode.train_from:
        return 0.0
    if not episode.action_tokens:
        return float(np.sum(episode.arrays.get("advantages", 0.0)))
    start = min(sum(turn.action_tokens for turn in episode.turns[:index]), episode.action_tokens - 1)
    return float(episode.advantages[start : start + max(episode.turns[index].action_tokens, 1)].mean())
