"""Tells whether a task repeats another, or is a near copy of a held-out one."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from verl_agentic.episode import Task

MADE_BY, MADE_AT = "made_by", "made_at_step"
"""The columns that every made task gets."""
NEAR = 0.75
"""A task that has more than this share of a held-out task's words, by weight, is a near copy."""

_INVISIBLE = re.compile("[\u00ad\u0300-\u036f\u200b-\u200f\u2060\ufeff]")
_VARIANTS = str.maketrans({"\u2212": "-", "\u00d7": "*", "÷": "/"})
_WORD = re.compile(r"\d+(?:\.\d+)?|[\u3040-\u30ff\u3400-\u9fff]|[^\W\d_\u3040-\u30ff\u3400-\u9fff]+|[-+*/^=<>%]")
_MARKUP = re.compile(r"\*\*|(?<=\d),(?=\d{3}\b)")
_HYPHEN = re.compile(r"(?<=[^\W\d]{2})-|-(?=[^\W\d]{2})")
_LEAST_WEIGHT = 1e-4
_MISSPELLABLE = range(4, 30)
"""The lengths of words in which a slip of one letter is seen through."""
_EXCERPT_WORDS = 8
_MOST_COUNTED = 10_000

Word = tuple[str, int]
"""A word, and how many times it has come before in its text."""


def words_of(task: Task) -> tuple[str, ...]:
    """The words, numbers and operators of its prompt, without case, accents and the system message."""
    messages = [message for message in task.prompt if message["role"] != "system"] or task.prompt
    text = unicodedata.normalize("NFKD", " ".join(str(message.get("content") or "") for message in messages))
    text = _HYPHEN.sub(" ", _MARKUP.sub("", _INVISIBLE.sub("", text).translate(_VARIANTS))).casefold()
    return tuple(_WORD.findall(text) or text.split())


def is_variant(task: Task, other: Task) -> bool:
    """Whether two tasks of one prompt still differ, as two seeds of a game do: in a column, and not with one answer."""
    columns = {*task.extra} & {*other.extra} - {MADE_BY, MADE_AT}
    return not _same_answer(task, other) and any(task.extra[name] != other.extra[name] for name in columns)


def _same_answer(task: Task, other: Task) -> bool:
    return task.answer is not None and task.answer == other.answer


class KnownTasks:
    """Finds repeats: the same words in the same order, unless a column tells the two apart."""

    def __init__(self, tasks: Iterable[Task] = ()) -> None:
        self._by_words: dict[tuple[str, ...], list[Task]] = defaultdict(list)
        for task in tasks:
            self.add(task)

    def add(self, task: Task) -> None:
        self._by_words[words_of(task)].append(task)

    def alike(self, task: Task) -> Sequence[Task]:
        return self._by_words.get(words_of(task), ())

    def original(self, task: Task) -> Task | None:
        for other in self.alike(task):
            adds_column = not _same_answer(task, other) and {*task.extra} - {*other.extra, MADE_BY, MADE_AT}
            if not (adds_column or is_variant(task, other)):
                return other
        return None


class HeldOutTasks:
    """Finds near copies: reworded, reordered, misspelt, cut short, or set inside other text.

    A word weighs log(tasks / tasks that have it) squared, so what a template repeats counts for almost nothing, and the
    names and numbers that make a task what it is decide. A paraphrase that replaces those is not found.
    """

    def __init__(self, held_out: Sequence[Task], others: Sequence[Task] = ()) -> None:
        self._tasks, others = held_out, others[:_MOST_COUNTED]
        self._known = KnownTasks([*held_out, *others])
        # A last message that other prompts end with too, such as "Go on", says nothing about a task.
        asked = Counter(
            question for question, _ in {(_question(task), words_of(task)) for task in (*held_out, *others)}
        )
        self._questions = {_question(task): task for task in held_out if asked[_question(task)] == 1}
        own = [_numbered(words_of(task)) for task in held_out]
        # Each text counts once, or a question that is listed twice would pass for a template.
        texts = {*map(frozenset, own), *(frozenset(_numbered(words_of(task))) for task in others)}
        counts = Counter(word for text in texts for word in text)
        self._weights = {word: math.log(len(texts) / count) ** 2 + _LEAST_WEIGHT for word, count in counts.items()}
        self._unseen_weight = math.log(len(texts) + 1) ** 2 + _LEAST_WEIGHT
        self._telling = {word for word, count in counts.items() if count <= max(1, len(texts) // 2)}
        self._totals = np.array([sum(map(self._weights.__getitem__, words)) for words in own])
        holders: dict[Word, list[int]] = defaultdict(list)
        for index, words in enumerate(own):
            for word in words:
                holders[word].append(index)
        self._holders = {word: np.array(indices) for word, indices in holders.items()}
        self._spellings = {slip: word for word, _ in sorted(holders) for slip in _slips(word)}

    def original(self, task: Task) -> Task | None:
        """The held-out task that this one copies, if any."""
        words = _numbered(map(self._corrected, words_of(task)))
        shared, telling = np.zeros(len(self._tasks)), np.zeros(len(self._tasks))
        for word in filter(self._holders.__contains__, words):
            shared[self._holders[word]] += self._weights[word]
            telling[self._holders[word]] += word in self._telling
        own_total = sum(self._weights.get(word, self._unseen_weight) for word in words)
        holds_it = shared > (NEAR + 1e-9) * self._totals
        is_excerpt = (shared > NEAR * own_total) & (telling >= _EXCERPT_WORDS)
        both_wordless = (self._totals == 0) & (not words)
        near = [self._tasks[index] for index in np.flatnonzero(holds_it | is_excerpt | both_wordless).tolist()]
        if same := self._questions.get(_question(task)):
            near.append(same)  # Examples before it, which may differ from task to task, would outweigh it.
        return next((other for other in near if not (is_variant(task, other) and self._is_generic(other))), None)

    def _is_generic(self, task: Task) -> bool:
        """Whether its prompt is also that of other tasks, so that its columns say which it is."""
        return not task.prompt or any(is_variant(task, other) for other in self._known.alike(task))

    def _corrected(self, word: str) -> str:
        if (word, 0) in self._weights:
            return word
        return next((self._spellings[slip] for slip in _slips(word) if slip in self._spellings), word)


def _question(task: Task) -> tuple[str, ...]:
    return words_of(replace(task, prompt=task.prompt[-1:]))


def _numbered(words: Iterable[str]) -> list[Word]:
    return [(word, number) for word, count in Counter(words).items() for number in range(count)]


def _slips(word: str) -> list[str]:
    """The word, and the word without each of its letters. Two words one slip apart have one of these in common."""
    if len(word) not in _MISSPELLABLE or not word.isalpha():
        return []
    return [word, *(word[:index] + word[index + 1 :] for index in range(len(word)))]
