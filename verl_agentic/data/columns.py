"""Finds the columns that hold the prompt, the answer and the id."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from verl_agentic.data.row import RowError, as_object
from verl_agentic.errors import nearest

Role = Literal["prompt", "answer", "id"]

GROUND_TRUTH = "reward_model.ground_truth"
_NO_PROMPT = "Tasks may go without one only if the recipe's environment opens the episode."

# The first rank that a file has is used. Names of one rank are equally likely, so a row that has two
# of them must have the same value in both.
USUAL_NAMES: dict[Role, list[list[str]]] = {
    "prompt": [
        ["prompt"],
        ["messages"],
        ["question", "problem", "query"],
        ["instruction", "input"],
        ["conversations", "conversation"],
        ["problem_statement"],
    ],
    "answer": [
        [GROUND_TRUTH],
        ["ground_truth", "golden_answers", "gold_answer", "final_answer", "expected_answer", "correct_answer"],
        ["answer", "answers"],
        ["target", "label", "solution", "output"],
    ],
    "id": [["task_id"], ["id"], ["uid"], ["unique_id"], ["question_id"], ["problem_id"]],
}


class Columns(BaseModel):
    """Where a task file keeps each part of a task. A dotted path, such as `extra_info.question`, reaches inside one."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    prompt: str | None = Field(default=None, min_length=1)
    """The column with the question: text or chat messages. By default `prompt`, `question`, `problem` or the like."""
    answer: str | None = Field(default=None, min_length=1)
    """The column with the answer. By default `reward_model.ground_truth`, `golden_answers`, `answer` or the like."""
    id: str | None = Field(default=None, min_length=1)
    """The column with a unique id. By default `id` or the like if it is unique, else the row's number."""
    images: str | None = Field(default=None, min_length=1)
    """The column with the prompt's images. By default `images` or `image`."""
    fetch_images: bool = False
    """Whether an image that a row gives as a web address is downloaded."""


class OptionalPrompt(Columns):
    """The columns of tasks whose environment opens the episode, so that a seed or an id is enough."""


def marks_a_task(keys: Iterable[str], columns: Columns) -> bool:
    """Whether an object or a header with these keys is a task's, and not something around the tasks."""
    keys = list(keys)
    is_named = mentions(keys, columns, "id") or "seed" in map(fold, keys)
    return mentions(keys, columns, "prompt") or (isinstance(columns, OptionalPrompt) and is_named)


def ranks(columns: Columns, role: Role) -> list[list[str]]:
    """The names to look for, best first."""
    chosen = getattr(columns, role)
    return [[chosen]] if chosen else USUAL_NAMES[role]


def names(columns: Columns, role: Role) -> list[str]:
    return [name for rank in ranks(columns, role) for name in rank]


def mentions(keys: Iterable[str], columns: Columns, role: Role) -> bool:
    """Whether one of `keys` is the role's column, or the column that it is nested in."""
    return not _spellings(columns, role).isdisjoint(map(fold, keys))


@lru_cache
def _spellings(columns: Columns, role: Role) -> frozenset[str]:
    return frozenset(fold(part) for name in names(columns, role) for part in (name, name.partition(".")[0]))


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """The name without case or separators: `Ground Truth:`, `groundTruth` and `ground_truth` are one."""
    return re.sub(r"[\s_\-:*\u200b\ufeff]", "", unicodedata.normalize("NFKC", name)).casefold()


def find(values: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The values that `name` reaches, by their paths as the row spells them."""
    folded = fold(name)
    found = {key: value for key, value in values.items() if fold(key) == folded}
    head, _, rest = name.partition(".")
    if found or not rest:
        return found
    return {
        f"{key}.{path}": value
        for key, parent in find(values, head).items()
        for path, value in find(_children(parent), rest).items()
    }


def pick(values: Mapping[str, Any], rank: Sequence[str], role: Role) -> dict[str, Any]:
    """The row's values under these names, without blank ones. They are all equal."""
    found = {path: value for name in rank for path, value in find(values, name).items() if not is_blank(value)}
    if len(rank) == 1 and rank[0] in found:  # The exact spelling settles `Answer` against `answer`.
        return {rank[0]: found[rank[0]]}
    paths = list(found)
    for other in paths[1:]:
        if found[other] != found[paths[0]]:
            raise RowError(f"both '{paths[0]}' and '{other}' could be the {role}. {_how_to_choose(role)}")
    return found


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _how_to_choose(role: Role) -> str:
    return f"Name the column with agentic.columns.{role} in a recipe, or --{role} for `verl-agentic data`."


def missing_column(values: Mapping[str, Any], columns: Columns, role: Role) -> str:
    """Says that the file lacks the role's column, and what it has instead."""
    known = [path[:60] for path in _paths(values)][:50]
    if chosen := getattr(columns, role):
        return f"no column '{chosen}' for the {role}. {nearest(chosen, known)}"
    hint = nearest(misspelt(known, role) or "", known)
    cause = f"no column for the {role}, such as {', '.join(names(columns, role))}. {hint} {_how_to_choose(role)}"
    return f"{cause} {_NO_PROMPT}" if role == "prompt" and not misspelt(known, role) else cause


def misspelt(keys: Iterable[str], role: Role) -> str | None:
    """A key that is nearly one of the role's usual names, but is not."""
    usual = [fold(name) for name in names(Columns(), role)]
    return next((key for key in keys if fold(key) not in usual and get_close_matches(fold(key), usual, 1, 0.8)), None)


def _children(value: Any) -> Mapping[str, Any]:
    if isinstance(value, list):
        return {str(index): item for index, item in enumerate(value)}
    return as_object(value) or {}


def _paths(values: Mapping[str, Any]) -> Iterator[str]:
    yield from values
    for key, value in values.items():
        if isinstance(value, dict):
            yield from (f"{key}.{path}" for path in _paths(value))
