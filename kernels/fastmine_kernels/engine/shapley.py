"""Exact Shapley values of trees, in one pass over the nodes for a tile of rows.

At a split on a column that is known, a row takes its own branch; on one that is not, it takes every branch by that
branch's `share` of the training weight (Lundberg and others, 2020, "From local explanations to global understanding
with explainable AI for trees"). Let each column be known with probability t. A column's Shapley value is then the
integral, over t from 0 to 1, of what knowing it adds to the expected prediction (Owen, 1972, "Multilinear extensions
of games"). That is a polynomial of lower degree than the number of distinct columns on a path, so Gauss-Legendre
quadrature on half as many points is exact.

At each point t, the pass carries down the probability of reaching a node, and carries up the mean prediction below it.
A branch is taken with probability `share + known * gap`, where `known` is the probability that the column is known,
given the path so far, and `gap` is what knowing it changes. Only probabilities and weighted means are formed, so no
depth makes the rounding errors grow as they do in the coefficients of a polynomial.

The lanes of a vector are rows. The work at a node is the same for all of them, so nothing branches on the data.
"""

from typing import NamedTuple

import numpy as np
from numba.core import types

from fastmine_kernels.engine.prediction import NODE_VALUES, PACKED_NODES, NodeValues, PackedNodes, next_node
from fastmine_kernels.runtime.comparisons import where_equal
from fastmine_kernels.runtime.intrinsics import load, multiply_add, splat, store
from fastmine_kernels.runtime.jit import inline, int64, kernel, reads, writes

LANES = 16

# A split on the path from the root. Level 0 stands above the root, for the columns that have not been tested yet.
LEVEL = np.dtype(
    [
        ("node", np.int64),
        ("earlier", np.int64),  # the level of the last split above it on the same column
        ("cover", np.float64),  # the product of the shares of the path's branches on this column, its own included
    ]
)


class Workspace(NamedTuple):
    """The last axis of the first eight arrays is the rows of a tile, in whole vectors."""

    cells: np.ndarray  # (columns, rows)
    sums: np.ndarray  # (columns, outputs of the model, rows): the Shapley values so far
    reach: np.ndarray  # (levels, points, rows): the probability of reaching the split
    mean: np.ndarray  # (levels, outputs of a tree, points, rows): the mean prediction below it
    child: np.ndarray  # (levels, rows): the node to which the row's own value leads
    arrives: np.ndarray  # (levels, rows): 1 if the row's value passes the earlier tests of the column, else 0
    passes: np.ndarray  # (levels, rows): 1 if it also takes the path's branch
    gap: np.ndarray  # (levels, rows)
    known: np.ndarray  # (levels, points)
    weight: np.ndarray  # (levels, points): the point's weight, times the slope of `known` in t
    has_mean: np.ndarray  # (levels, outputs of a tree): if not, the mean is 0 so far, whatever `mean` holds
    path: np.ndarray  # a LEVEL for each level
    last_test: np.ndarray  # by column, the level of the path's last split on it; zeros between calls


_WORKSPACE = types.NamedTuple(
    [
        *(writes(np.float64, ndim) for ndim in (2, 3, 3, 4, 2, 2, 2, 2, 2, 2)),
        writes(np.bool_, 2),
        writes(LEVEL),
        writes(np.int64),
    ],
    Workspace,
)


@inline
def _leaf_value(by_node: NodeValues, tree: int, leaf: int, output: int) -> float:
    if len(by_node.votes):
        return by_node.votes[tree] if by_node.best_class[leaf] == output else 0.0
    return by_node.values[leaf, output]


@kernel(
    PACKED_NODES,
    NODE_VALUES,
    writes(np.float64),
    writes(np.int64),
    writes(np.float64, 2),
    allocates=True,
    unrolls=False,
)
def survey(
    nodes: PackedNodes, by_node: NodeValues, share: np.ndarray, n_columns: np.ndarray, expected: np.ndarray
) -> int:
    """Fills each node's `share` and, by tree, the most distinct columns on a path and the mean of the outputs.

    `n_columns` and `expected` start as zeros. Returns the most splits on a path.
    """
    ends, weight = by_node.subtree_ends, by_node.weight
    path, reach = np.empty(len(ends), np.int64), np.empty(len(ends))  # by depth, so little of them is touched
    n_tests = np.zeros(len(nodes.nominal), np.int64)
    depth = most_splits = n_distinct = 0
    for tree, root in enumerate(nodes.roots):
        share[root] = 1.0
        for node in range(root, ends[root]):
            reach[depth] = share[node] * (reach[depth - 1] if depth else 1.0)
            if nodes.feature[node] >= 0:
                total, n_children, child = 0.0, 0, node + 1
                while child < ends[node]:
                    total, n_children, child = total + weight[child], n_children + 1, int64(ends[child])
                child = node + 1
                while child < ends[node]:
                    share[child] = weight[child] / total if total > 0 else 1 / n_children
                    child = int64(ends[child])
                n_distinct += n_tests[nodes.feature[node]] == 0
                n_tests[nodes.feature[node]] += 1
                path[depth] = node
                depth += 1
                continue
            n_columns[tree], most_splits = max(n_columns[tree], n_distinct), max(most_splits, depth)
            for output in range(expected.shape[1]):
                expected[tree, output] += reach[depth] * _leaf_value(by_node, tree, node, output)
            while depth and ends[path[depth - 1]] == node + 1:
                depth -= 1
                n_tests[nodes.feature[path[depth]]] -= 1
                n_distinct -= n_tests[nodes.feature[path[depth]]] == 0
    return most_splits


@inline
def _node_of(stop: int) -> int:
    """Packed splits hold `~node` for a node at which a row stops."""
    return max(stop, ~stop)


@inline
def _route(nodes: PackedNodes, node: int, tile: np.ndarray, cells: np.ndarray, child: np.ndarray) -> None:
    """Writes the child that each row's value leads to, or the node itself if the row is divided among them all."""
    split = nodes.splits[node]
    if nodes.branch_start[node] == nodes.branch_start[node + 1]:
        threshold, values = split.threshold, cells[nodes.feature[node]]
        left, right = float(_node_of(split.next[0])), float(_node_of(split.next[1]))
        missing = float(_node_of(split.next[2]))
        for row in range(len(child)):
            side = right if values[row] > threshold else left
            child[row] = side if values[row] == values[row] else missing
        return
    for row in range(len(tile)):
        following = int64(next_node(nodes, np.uint64(node), tile, row))
        while following >= len(nodes.feature):  # a search among the node's intervals
            following = int64(next_node(nodes, np.uint64(following), tile, row))
        child[row] = _node_of(following)


@inline
def _open_split(work: Workspace, level: int, node: int, column: int, points: np.ndarray, weights: np.ndarray) -> None:
    width, earlier = work.cells.shape[1], work.last_test[column]
    work.path[level].node, work.path[level].earlier, work.last_test[column] = node, earlier, level
    for output in range(work.has_mean.shape[1]):
        work.has_mean[level, output] = False
    here, zero = splat(float(node), LANES), splat(0.0, LANES)
    for at in range(0, width, LANES):
        # Knowing that a divided row lacks the value changes nothing, just as if it had failed an earlier test.
        child, passes = load(work.child, level * width + at, LANES), load(work.passes, earlier * width + at, LANES)
        store(work.arrives, level * width + at, where_equal(child, here, zero, passes))
    cover = work.path[earlier].cover
    for point in range(len(points)):
        inverse = 1 / (points[point] + (1 - points[point]) * cover)
        work.known[level, np.uint64(point)] = points[point] * inverse
        work.weight[level, np.uint64(point)] = weights[point] * cover * inverse * inverse


@inline
def _take_branch(work: Workspace, level: int, node: int, share: float) -> None:
    width = work.cells.shape[1]
    work.path[level].cover = share * work.path[work.path[level].earlier].cover
    here, zero = splat(float(node), LANES), splat(0.0, LANES)
    for at in range(level * width, (level + 1) * width, LANES):
        arrives = load(work.arrives, at, LANES)
        passes = where_equal(load(work.child, at, LANES), here, arrives, zero)
        store(work.passes, at, passes)
        store(work.gap, at, multiply_add(arrives, -share, passes))


@inline
def _descend(work: Workspace, level: int, share: float, n_points: int) -> None:
    _, most_points, width = work.reach.shape
    for lane in range(0, width, LANES):
        gap, at = load(work.gap, level * width + lane, LANES), level * most_points * width + lane
        for point in range(n_points):
            taken = multiply_add(gap, work.known[level, np.uint64(point)], share)
            store(work.reach, at + most_points * width, taken * load(work.reach, at, LANES))
            at += width


@inline
def _add_branch(
    work: Workspace, level: int, share: float, n_points: int, output: int, total: int, is_leaf: bool, value: float
) -> None:
    """Adds a finished child to its parent's mean, and to the values in `sums` from the flat index `total` on.

    A leaf has a `value`, and a split's mean lies one level down.
    """
    _, n_outputs, most_points, width = work.mean.shape
    size, has_mean = most_points * width, work.has_mean[level, output]
    work.has_mean[level, output] = True
    for lane in range(0, width, LANES):
        gap, integral = load(work.gap, level * width + lane, LANES), splat(0.0, LANES)
        reach_at, mean_at = level * size + lane, (level * n_outputs + output) * size + lane
        for point in range(n_points):
            below = splat(value, LANES) if is_leaf else load(work.mean, mean_at + n_outputs * size, LANES)
            reach = load(work.reach, reach_at, LANES) * work.weight[level, np.uint64(point)]
            integral = multiply_add(reach, below, integral)
            taken = multiply_add(gap, work.known[level, np.uint64(point)], share)
            before = load(work.mean, mean_at, LANES) if has_mean else splat(0.0, LANES)
            store(work.mean, mean_at, multiply_add(taken, below, before))
            reach_at, mean_at = reach_at + width, mean_at + width
        store(work.sums, total + lane, multiply_add(gap, integral, load(work.sums, total + lane, LANES)))


@kernel(
    reads(np.float64, 2),
    PACKED_NODES,
    NODE_VALUES,
    reads(np.float64),
    reads(np.float64),
    reads(np.float64),
    reads(np.int64, 2),
    types.int64,
    types.int64,
    _WORKSPACE,
    unrolls=False,
)
def add_trees(
    tile: np.ndarray,
    nodes: PackedNodes,
    by_node: NodeValues,
    share: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
    rules: np.ndarray,
    first_tree: int,
    stop_tree: int,
    work: Workspace,
) -> None:
    """Adds some trees' Shapley values to `work.sums`. `rules[tree]` is the tree's range of `points` and `weights`.

    `work.cells` holds the tile by column. Level 1 of `work.reach` is ones, as are level 0 of `work.passes` and its
    cover. If `work.mean` has fewer outputs than a tree, they are its last. Trees take the outputs of `sums` in turn.
    """
    ends, (_, n_sums, width), n_outputs = by_node.subtree_ends, work.sums.shape, work.mean.shape[1]
    skipped = by_node.values.shape[1] - n_outputs
    for tree in range(first_tree, stop_tree):
        own = slice(rules[tree, 0], rules[tree, 1])
        own_points, own_weights, offset = points[own], weights[own], tree * n_outputs % n_sums
        node, level, n_points = nodes.roots[tree], 0, len(own_points)
        while True:
            while nodes.feature[node] >= 0:  # down first children to a leaf
                if level:
                    _descend(work, level, share[node], n_points)
                level += 1
                _route(nodes, node, tile, work.cells, work.child[level])
                _open_split(work, level, node, nodes.feature[node], own_points, own_weights)
                node += 1
                _take_branch(work, level, node, share[node])
            while level:  # up to a split that has a child left
                parent = work.path[level].node
                column, is_leaf = nodes.feature[parent], nodes.feature[node] < 0
                for output in range(n_outputs):
                    value = _leaf_value(by_node, tree, node, skipped + output) if is_leaf else 0.0
                    if value != 0 if is_leaf else work.has_mean[level + 1, output]:  # most subtrees lack most classes
                        total = (column * n_sums + offset + output) * width
                        _add_branch(work, level, share[node], n_points, output, total, is_leaf, value)
                if ends[node] < ends[parent]:
                    break
                work.last_test[column] = work.path[level].earlier
                node, level = parent, level - 1
            if not level:
                break
            node = int64(ends[node])
            _take_branch(work, level, node, share[node])
