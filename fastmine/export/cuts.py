"""Any tree as nodes that only ask `value <= threshold`, which every ONNX runtime does alike."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from fastmine.engine.tree import LEAF, Tree

_MOST_LEAVES = 2**24  # float32 numbers them exactly
_MOST_DEPTH = 2000


class ThresholdTree(NamedTuple):
    """The tree's own nodes come first. Several may share a true child, but ONNX Runtime lets none share a false one."""

    column: np.ndarray
    threshold: np.ndarray
    if_true: np.ndarray
    if_false: np.ndarray
    missing_is_true: np.ndarray


def threshold_tree(tree: Tree) -> ThresholdTree:
    """A node with branches becomes a test for missing values, and then a binary search among its ranges of values."""
    if tree.max_depth > _MOST_DEPTH or tree.n_leaves > _MOST_LEAVES:
        raise ValueError(
            f"A tree in ONNX can have at most {_MOST_DEPTH:,} levels and {_MOST_LEAVES:,} leaves, and this one has "
            f"{tree.max_depth:,} and {tree.n_leaves:,}. Fit a smaller one."
        )
    branching = np.flatnonzero(np.isnan(tree.threshold))
    threshold = tree.threshold.copy()
    if_true, if_false = tree.children_left.copy(), tree.children_right.copy()
    threshold[branching], if_true[branching] = -np.inf, tree.missing_child[branching]
    added: list[tuple[int, float, int, int]] = []

    def add(*node: Any) -> int:
        added.append(node)
        return tree.node_count + len(added) - 1

    def search(column: int, ranges: list[tuple[float, int]], after_false: bool) -> int:
        """It calls itself log2(ranges) deep."""
        if len(ranges) == 1:  # a false branch reaches a child through a node that is always true
            return add(column, np.inf, ranges[0][1], add(LEAF, 0.0, 0, 0)) if after_false else ranges[0][1]
        lower, upper = ranges[: len(ranges) // 2], ranges[len(ranges) // 2 :]
        return add(column, lower[-1][0], search(column, lower, False), search(column, upper, True))

    for node in branching.tolist():
        if_false[node] = search(int(tree.feature[node]), _ranges(tree, node), True)
    own = tree.feature, threshold, if_true, if_false
    more = np.reshape(added, (-1, 4)).T
    column, threshold, if_true, if_false = (
        np.append(old, new.astype(old.dtype)) for old, new in zip(own, more, strict=True)
    )
    missing_is_true = np.append(if_true[: tree.node_count] == tree.missing_child, np.zeros(len(added), bool))
    return ThresholdTree(column, threshold, if_true, if_false, missing_is_true & (column != LEAF))


def _ranges(tree: Tree, node: int) -> list[tuple[float, int]]:
    """The top of each range of encoded values, and the child that it leads to."""
    keys, children = (array.tolist() for array in tree.branches(node))
    rest, nominal = int(tree.missing_child[node]), tree.nominal[tree.feature[node]]
    ranges: list[tuple[float, int]] = []
    for below, key, child in zip([-1.0, *keys], keys, children, strict=False):
        if nominal and key - 1 > below:  # the codes in between have no branch
            ranges.append((key - 1, rest))
        ranges.append((key, child))
    if not keys or keys[-1] < np.inf:
        ranges.append((np.inf, rest))
    return [span for span, above in itertools.pairwise(ranges) if span[1] != above[1]] + ranges[-1:]
