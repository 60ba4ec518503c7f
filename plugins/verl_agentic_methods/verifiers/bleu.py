import math
from collections import Counter
from collections.abc import Sequence

from verl_agentic import Episode, Task, Verifier
from verl_agentic_methods._shared.answers import word_pairs
from verl_agentic_methods._shared.tasks import accepted_answers

MAX_ORDER = 4


class Bleu(Verifier):
    """BLEU against the closest of the task's answers, with no n-grams longer than the answer: one right word gets 1."""

    name = "bleu"

    async def verify(self, episode: Episode, task: Task) -> float:
        pairs = [pair for reference in accepted_answers(task) for pair in word_pairs(episode.answer or "", reference)]
        return max((bleu(candidate, reference) for candidate, reference in pairs), default=0.0)


def bleu(candidate: Sequence[str], reference: Sequence[str]) -> float:
    if not candidate:
        return 0.0
    orders = range(1, min(MAX_ORDER, len(candidate)) + 1)
    precisions = [(_grams(candidate, n) & _grams(reference, n)).total() / (len(candidate) - n + 1) for n in orders]
    brevity = min(1.0, math.exp(1 - len(reference) / len(candidate)))
    return brevity * math.prod(precisions) ** (1 / len(orders))


def _grams(text: Sequence[str], n: int) -> Counter[tuple[str, ...]]:
    return Counter(tuple(text[start : start + n]) for start in range(len(text) - n + 1))
