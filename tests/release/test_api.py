"""A program or a recipe that was written against a release keeps working."""

import re
from pathlib import Path

import pytest

import verl_agentic
from tests.release.offered import offered
from tests.release.pin import breaks, pinned
from verl_agentic import Episode, Selector, Tree


@pytest.fixture(scope="module")
def now():
    return offered()


def test_nothing_that_was_released_is_broken(now):
    assert list(breaks(pinned(), now)) == []


def test_nothing_is_offered_by_accident(now):
    old = pinned()
    new = [f"{name} {option}" for name in now for option in now[name] if option not in old.get(name, ())]
    assert [*now.keys() - old.keys(), *new] == [], "make it private, or run `python -m tests.release.pin`"


def _other_start(self, *, prompt=None, system_prompt=None, prefix="", tools=True, banned_ids=(), labels=None, seed): ...
def _other_prefix(self, *, prompt=None, system_prompt=None, prefix="A", tools=True, banned_ids=(), labels=None): ...
def _swapped(self, context, tasks): ...
async def _awaited(self, per_turn): ...


@pytest.mark.parametrize(
    ("owner", "name", "replacement", "found"),
    [
        (Tree, "hinted", None, "Tree.hinted is gone"),
        (Tree, "start", _other_start, "seed= is new and required"),
        (Tree, "start", _other_prefix, "prefix= was 'default \"\"'"),
        (Selector, "pick", _swapped, "tasks= was 'position 0, required'"),
        (Episode, "per_token", _awaited, "call was 'plain'"),
    ],
)
def test_a_break_is_noticed(now, monkeypatch, owner, name, replacement, found):
    if replacement is None:
        monkeypatch.delattr(owner, name)
    else:
        monkeypatch.setattr(owner, name, replacement)
    assert found in "\n".join(breaks(now, offered()))


def test_the_manual_lists_every_public_name():
    page = (Path(__file__).parents[2] / "docs" / "api.md").read_text("utf-8")
    assert [name for name in verl_agentic.__all__ if not re.search(rf"`(await )?{name}\b", page)] == []
