"""A layout that was kept when its tree arrived must be what laying the episode out again would give."""

import copy
import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest

from tests.kit.episodes import random_groups
from verl_agentic import Segment, Turn
from verl_agentic.rollout.layout import keep_layouts, row_layouts, token_sums
from verl_agentic.training.rows import Spread

OTHER = Segment("action", [7, 8], [-0.5, -0.25])
CHANGES = {
    "nothing": lambda episode: None,
    "train_from": lambda episode: setattr(episode, "train_from", 1),
    "trained": lambda episode: setattr(episode, "trained", False),
    "replayed": lambda episode: setattr(episode, "replayed", True),
    "a further turn": lambda episode: episode.turns.append(Turn(action=[OTHER])),
    "a turn less": lambda episode: episode.turns.pop(),
    "a further segment": lambda episode: episode.turns[0].action.append(OTHER),
    "a segment's kind": lambda e: e.turns[0].action.append(replace(e.turns[0].action.pop(), kind="forced")),
    "a moved segment": lambda episode: episode.turns[-1].action.append(episode.turns[0].action.pop()),
    "prompt": lambda episode: setattr(episode.turns[-1], "prompt", Segment("prompt", [1])),
    "trained_prompt": lambda episode: setattr(episode.turns[0], "trained_prompt", Segment("prompt", [1])),
    "observation": lambda episode: setattr(episode.turns[0], "observation", Segment("observation", [1] * 9)),
    "predicted_positions": lambda episode: episode.turns[0].predicted_positions.append(0),
}


def layouts(episode):
    return [*row_layouts(episode, as_sampled=False), *row_layouts(episode, as_sampled=True), token_sums(episode)]


@pytest.mark.parametrize("rebuilt", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_a_kept_layout_follows_each_change_of_its_episode(change, rebuilt):
    groups = random_groups(rebuilt=rebuilt)
    episodes = [episode for group in groups for episode in group.episodes if len(episode.turns) > 1]
    for episode in episodes:
        episode.turns[0].predicted_positions = []
    keep_layouts(groups)
    for episode in episodes:
        before = row_layouts(episode, as_sampled=False)
        CHANGES[change](episode)
        np.testing.assert_equal(layouts(episode), layouts(copy.copy(episode)))
        assert (row_layouts(episode, as_sampled=False) is before) == (change == "nothing")


def test_a_layout_is_freed_with_its_episode():
    keep_layouts(groups := random_groups())
    ids = weakref.ref(row_layouts(groups[0].episodes[0], as_sampled=False)[0].actions)
    gc.disable()
    try:
        del groups
        assert ids() is None
    finally:
        gc.enable()


def test_advantages_are_found_without_being_spread():
    actions = [np.array([True, False, True])] * 6
    masks = [np.array([False, False, True])] * 5 + [np.zeros(3, bool)]
    spread = Spread([0.0, 1e-60, 2.0, np.array([1.0, 0.0]), np.array([0.0, 1.0]), 2.0], actions)
    expected = [own[mask].any() for own, mask in zip(spread, masks, strict=True)]
    assert spread.nonzero_under(masks) == expected == [False, False, True, False, True, False]
