"""Any tree as nodes that only ask `value <= threshold`, which every ONNX runtime does alike."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from fastmine.engine.tree import LEAF, Tree

_MOST_LEAVES = 2**24  # float32 numbers them exactly
_MOST_DEPTH = 2000


class Cuts(NamedTuple):
    """The tree's own nodes come first. Several may say yes to the same node, but ONNX Runtime lets only one say no."""

    column: np.ndarray
    threshold: np.ndarray
    yes: np.ndarray
    no: np.ndarray
    holes_say_yes: np.ndarray


def cuts_of(tree: Tree) -> Cuts:
    """A node with branches becomes a test for holes, and then a binary search among its ranges of values."""
    if tree.max_depth > _MOST_DEPTH or tree.n_leaves > _MOST_LEAVES:
        raise ValueError(
            f"A tree in ONNX can have at most {_MOST_DEPTH:,} levels and {_MOST_LEAVES:,} leaves, and this one has "
            f"{tree.max_depth:,} and {tree.n_leaves:,}. Fit a smaller one."
        )
    branching = np.flatnonzero(np.isnan(tree.threshold))
    threshold, yes, no = tree.threshold.copy(), tree.children_left.copy(), tree.children_right.copy()
    threshold[branching], yes[branching] = -np.inf, tree.missing_child[branching]
    added: list[tuple[int, float, int, int]] = []

    def add(*node: Any) -> int:
        added.append(node)
        return tree.node_count + len(added) - 1

    def search(column: int, ranges: list[tuple[float, int]], after_no: bool) -> int:
        """It calls itself log2(ranges) deep."""
        if len(ranges) == 1:  # a no leads to a child through a node that always says yes
            return add(column, np.inf, ranges[0][1], add(LEAF, 0.0, 0, 0)) if after_no else ranges[0][1]
        lower, upper = ranges[: len(ranges) // 2], ranges[len(ranges) // 2 :]
        return add(column, lower[-1][0], search(column, lower, False), search(column, upper, True))

    for node in branching.tolist():
        no[node] = search(int(tree.feature[node]), _ranges(tree, node), True)
    own = tree.feature, threshold, yes, no
    more = np.reshape(added, (-1, 4)).T
    column, threshold, yes, no = (np.append(old, new.astype(old.dtype)) for old, new in zip(own, more, strict=True))
    holes_say_yes = np.append(yes[: tree.node_count] == tree.missing_child, np.zeros(len(added), bool))
    return Cuts(column, threshold, yes, no, holes_say_yes & (column != LEAF))


def _ranges(tree: Tree, node: int) -> list[tuple[float, int]]:
    """The top of each range of encoded values, and the child that it leads to."""
    keys, children = (array.tolist() for array in tree.branches(node))
    rest, nominal = int(tree.missing_child[node]), tree.nominal[tree.feature[node]]
    ranges: list[tuple[float, int]] = []
    for below, key, child in zip([-1.0, *keys], keys, children, strict=False):
        ranges += [(key - 1, rest), (key, child)] if nominal and key - 1 > below else [(key, child)]
    if not keys or keys[-1] < np.inf:
        ranges.append((np.inf, rest))
    return [span for span, above in itertools.pairwise(ranges) if span[1] != above[1]] + ranges[-1:]
