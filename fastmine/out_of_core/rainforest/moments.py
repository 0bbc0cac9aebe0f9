"""The sums of a numeric target in each node, to the same last bit whoever grew the node, and in any order of rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmine.engine.tree import LEAF, Tree
from fastmine.out_of_core.frontier import Frontier
from fastmine.out_of_core.rainforest.rows import TargetSums, new_target_sums
from fastmine.table import Table
from fastmine_kernels.out_of_core.rainforest import passes

MeasureNodes = Callable[[np.ndarray, np.ndarray], TargetSums]  # of some nodes' rows, given their centres and scales


class NodeMoments(NamedTuple):
    centres: np.ndarray
    spreads: np.ndarray  # from the least value to the greatest
    totals: np.ndarray  # about the centres


def take_moments(measure: MeasureNodes, n_rows: np.ndarray, near: np.ndarray, within: np.ndarray) -> NodeMoments:
    """Two passes over some nodes: one finds their means, and one sums about those.

    `near` and `within` are the parents' centres and spreads, which bound the values for the first pass.
    """

    def sums_about(centres: np.ndarray, spreads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        units, point = np.ldexp(1.0, np.maximum(np.frexp(spreads)[1], -500)), passes.FIXED_POINT
        sums, extremes = measure(centres, 1 / units)
        return (sums[:, :, 0] + sums[:, :, 1] / point) / point * units[:, None] ** [1, 2], extremes

    sums, extremes = sums_about(near, within)
    centres, spreads = np.clip(near + sums[:, 0] / n_rows, *extremes.T), extremes[:, 1] - extremes[:, 0]
    return NodeMoments(centres, spreads, np.column_stack([n_rows, sums_about(centres, spreads)[0], n_rows]))


def measure_of(y: np.ndarray, n_rows: np.ndarray) -> MeasureNodes:
    """For values in memory, node after node, with `n_rows` in each."""
    slots, starts = np.arange(len(n_rows), dtype=np.uint32), np.append(0, n_rows.cumsum()).astype(np.uint32)

    def measure(centres: np.ndarray, scales: np.ndarray) -> TargetSums:
        measures = new_target_sums(len(n_rows))
        passes.measure(passes.SelectedRows(slots[:0], y, slots, starts), centres, scales, *measures)
        return measures

    return measure


def subtree_moments(
    frontier: Frontier, node: int, tree: Tree, X: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The centres and totals of a subtree that the engine grew from a node's (columns, rows)."""
    y = y[np.argsort(tree.apply(Table(frontier.schema, len(y), X.T), 1))]
    in_leaves = tree.n_node_samples * (tree.feature == LEAF)
    starts = np.cumsum(in_leaves) - in_leaves
    centres, spreads, totals = np.empty(tree.node_count), np.empty(tree.node_count), np.empty((tree.node_count, 4))
    (centres[0], totals[0]), spreads[0] = frontier.moments(node), np.ptp(y)
    for ids in np.split(np.argsort(tree.depth), np.cumsum(np.bincount(tree.depth)))[1:-1]:
        n_rows, parents = tree.n_node_samples[ids], tree.parent[ids]
        rows = (starts[ids] - np.cumsum(n_rows) + n_rows).repeat(n_rows) + np.arange(n_rows.sum())
        measure = measure_of(y[rows], n_rows)
        centres[ids], spreads[ids], totals[ids] = take_moments(measure, n_rows, centres[parents], spreads[parents])
    return centres, totals
