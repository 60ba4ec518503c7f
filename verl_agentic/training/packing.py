"""Rows of token ids as a trie: what they share, how to lay them out once, and where to cut them.

Sorting the rows walks their trie depth first, so all that a row shares with earlier rows it shares with the last one.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise

import numpy as np

PART_COST = 64
"""What one more micro-batch costs, in tokens. A prefix shorter than this is not worth an extra cut."""
_WINDOW = 512
"""Rows are compared in growing windows of tokens, as much of a row lies after where it leaves the others."""


@dataclass(frozen=True)
class PackedTree:
    """Every distinct prefix of some rows as one token, in depth-first order."""

    tokens: np.ndarray
    positions: np.ndarray
    """Each token's position in its rows."""
    subtree_ends: np.ndarray
    """Token `q` attends to token `k` exactly if `k <= q < subtree_ends[k]`."""
    paths: list[np.ndarray]
    """For each row, where its tokens are: `tokens[paths[i]]` is row `i`."""


def pack(rows: Sequence[np.ndarray]) -> PackedTree:
    walk = _Walk(rows)
    tokens, positions, subtree_ends = np.empty((3, walk.totals[-1]), dtype=np.int64)
    path = np.empty(0, dtype=np.int64)
    paths = [path] * len(rows)
    for index, shared, (start, stop) in zip(walk.order, walk.shared, pairwise(walk.totals), strict=True):
        tokens[start:stop] = rows[index][shared:]
        positions[start:stop] = np.arange(shared, len(rows[index]))
        paths[index] = path = np.concatenate([path[:shared], np.arange(start, stop)])
        subtree_ends[path] = stop
    return PackedTree(tokens, positions, subtree_ends, paths)


def split_evenly(rows: Sequence[np.ndarray], parts: int) -> list[list[int]]:
    """Row indices for `parts` parts, cut along the trie so that the largest packs smallest. Some may be empty."""
    if parts < 1:
        raise ValueError(f"Rows cannot be split into {parts} parts.")
    walk = _Walk(rows)
    too_small, enough = walk.longest - 1, walk.totals[-1]
    while enough - too_small > 1:
        budget = (too_small + enough) // 2
        if walk.fill(parts, budget)[-1] == len(rows):
            enough = budget
        else:
            too_small = budget
    return walk.cut(walk.fill(parts, enough))


def split_by_budget(rows: Sequence[np.ndarray], budget: int) -> list[list[int]]:
    """Row indices for parts of at most `budget` packed tokens, cut where the fewest tokens are repeated.

    A row is never cut, so the longest row raises a budget that is too small for it.
    """
    walk = _Walk(rows)
    budget = max(budget, walk.longest)
    cost = 0
    last_start = [0] * (len(rows) + 1)  # For the cheapest cut of the first n rows, where its last part starts.
    starts: deque[tuple[int, int]] = deque()  # (cost, row) of the rows that may start the last part, cheapest first
    for row, shared in enumerate(walk.shared):
        cost += shared + PART_COST
        while starts and starts[-1][0] >= cost:
            starts.pop()
        starts.append((cost, row))
        while walk.reach(starts[0][1], budget) <= row:
            starts.popleft()
        cost, last_start[row + 1] = starts[0]
    cuts = [len(rows)]
    while cuts[-1]:
        cuts.append(last_start[cuts[-1]])
    return walk.cut(cuts[::-1])


class _Walk:
    """The rows in depth-first order. `shared`, `totals` and all cuts count rows in that order."""

    def __init__(self, rows: Sequence[np.ndarray]) -> None:
        self.order = _sorted(rows, range(len(rows)))
        walked = [rows[index] for index in self.order]
        self.shared = [_common_length(*pair) for pair in pairwise([np.empty(0), *walked])]
        added = (len(row) - shared for row, shared in zip(walked, self.shared, strict=True))
        self.totals = list(accumulate(added, initial=0))
        self.longest = max(map(len, rows), default=0)

    def reach(self, start: int, budget: int) -> int:
        """Where a part that begins at row `start` must end. It pays again for the prefix of its first row."""
        if start == len(self.order):
            return start
        return bisect_right(self.totals, self.totals[start] + budget - self.shared[start]) - 1

    def fill(self, parts: int, budget: int) -> list[int]:
        """The cuts that make each part as long as the budget allows. They may not reach the last row."""
        cuts = [0]
        for _ in range(parts):
            cuts.append(self.reach(cuts[-1], budget))
        return cuts

    def cut(self, cuts: list[int]) -> list[list[int]]:
        """Each part's rows, by their indices in the given order."""
        return [sorted(self.order[start:stop]) for start, stop in pairwise(cuts)]


def _sorted(rows: Sequence[np.ndarray], indices: Sequence[int], start: int = 0) -> list[int]:
    """Those of rows that agree before `start`."""
    end, order = 4 * start + _WINDOW, []
    # Big-endian bytes sort as the ids do, and compare much faster than lists.
    keys = {index: np.asarray(rows[index][start:end], dtype=">u8").tobytes() for index in indices}
    for key, run in groupby(sorted(indices, key=keys.__getitem__), keys.__getitem__):
        tied = list(run)
        order += _sorted(rows, tied, end) if key and len(tied) > 1 else tied
    return order


def _common_length(first: np.ndarray, second: np.ndarray) -> int:
    length, end = min(len(first), len(second)), 0
    while end < length:
        start, end = end, min(4 * end + _WINDOW, length)
        differs = first[start:end] != second[start:end]
        if differs[place := int(differs.argmax())]:
            return start + place
    return length
