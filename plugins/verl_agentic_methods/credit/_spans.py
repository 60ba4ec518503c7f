"""Finding the tokens of a piece of text."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from verl_agentic import Tree


def tokens_overlapping(ids: Sequence[int], start: int, end: int, tree: Tree) -> slice:
    """The tokens that overlap these characters of their text."""
    cuts, text = range(len(ids) + 1), tree.decode(ids)[:end]
    first = bisect_right(cuts, start, key=lambda cut: len(tree.decode(ids[:cut]))) - 1
    # Counting characters would stop at the first byte of a last one that takes several tokens.
    return slice(first, bisect_left(cuts, True, key=lambda cut: tree.decode(ids[:cut]).startswith(text)))
