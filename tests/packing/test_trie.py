"""Properties of the trie and of its splits, against brute force."""

from itertools import combinations_with_replacement, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from verl_agentic.training.packing import PART_COST, pack, split_by_budget, split_evenly

# Few distinct tokens make much sharing. These differ in different bytes.
forests = st.lists(st.lists(st.sampled_from([0, 1, 256, 70_000]), max_size=7).map(np.array), max_size=7)
seeded = settings(derandomize=True, max_examples=60, deadline=None)


def prefixes(rows):
    return {tuple(row[:length]) for row in rows for length in range(1, len(row) + 1)}


def sizes(rows, parts):
    assert sorted(index for part in parts for index in part) == list(range(len(rows)))
    return [len(prefixes([rows[index] for index in part])) for part in parts]


def all_cuts(rows, parts):
    """The sizes of the parts, for each way of cutting the sorted rows."""
    ordered = sorted(rows, key=tuple)
    for cuts in combinations_with_replacement(range(len(rows) + 1), parts - 1):
        yield [len(prefixes(ordered[start:stop])) for start, stop in pairwise([0, *cuts, len(rows)])]


@seeded
@given(forests)
def test_each_prefix_is_one_token_that_sees_exactly_its_row(rows):
    tree = pack(rows)
    assert len(tree.tokens) == len(prefixes(rows))
    for row, path in zip(rows, tree.paths, strict=True):
        assert list(tree.tokens[path]) == list(row)
        assert list(tree.positions[path]) == list(range(len(row)))
        for position, query in enumerate(path):
            assert [key for key in range(query + 1) if query < tree.subtree_ends[key]] == list(path[: position + 1])


@seeded
@given(forests, st.integers(1, 4))
def test_no_cut_is_more_even(rows, parts):
    split = split_evenly(rows, parts)
    assert len(split) == parts
    assert max(sizes(rows, split)) == min(map(max, all_cuts(rows, parts)))


@seeded
@given(forests.filter(len), st.integers(1, 16))
def test_no_cut_within_the_budget_is_cheaper(rows, budget):
    def cost(part_sizes):
        return sum(part_sizes) + PART_COST * len(part_sizes)

    limit = max(budget, *map(len, rows))
    found = sizes(rows, split_by_budget(rows, budget))
    assert max(found) <= limit
    assert cost(found) == min(
        cost(cut) for n in range(len(found)) for cut in all_cuts(rows, n + 1) if max(cut) <= limit
    )


def test_groups_stay_whole_where_they_fit():
    rows = [np.array([task] * 100 + [10 + sample] * 10) for sample in range(4) for task in range(3)]
    groups = [[0, 3, 6, 9], [1, 4, 7, 10], [2, 5, 8, 11]]
    assert split_by_budget(rows, 260) == groups
    assert split_evenly(rows, 3) == groups


def test_zero_parts_are_refused():
    with pytest.raises(ValueError, match="0 parts"):
        split_evenly([np.arange(3)], 0)


@pytest.mark.parametrize("seed", range(5))
def test_comparing_rows_in_windows_changes_no_tree(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    trunk = rng.integers(2, size=30)
    rows = [np.append(trunk[: rng.integers(31)], rng.integers(2, size=rng.integers(3))) for _ in range(40)]
    whole = pack(rows), split_evenly(rows, 3)
    monkeypatch.setattr("verl_agentic.training.packing._WINDOW", 2)
    np.testing.assert_equal((vars(pack(rows)), split_evenly(rows, 3)), (vars(whole[0]), whole[1]))
