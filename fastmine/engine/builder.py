"""Joins the pieces that growth yields into a fitted tree, turning ranks back into values."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmine.core import threads
from fastmine.engine.tree import Tree
from fastmine_kernels.engine import building as kernels

_BUNDLE_NODES = 1 << 13


class NodeChunk(NamedTuple):
    """Consecutive nodes of the preorder."""

    place: tuple[int, int]  # the first node's first row and depth, which order the pieces
    nodes: np.ndarray
    values: np.ndarray
    branches: np.ndarray


def midpoints(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    """Thresholds t with below <= t < above. Above the last value, where only holes lie, t is infinite."""
    middle = below / 2 + above / 2
    return np.where((below <= middle) & (middle < above), middle, np.where(above == above, below, np.inf))


def lengthened(array: np.ndarray, length: int) -> np.ndarray:
    """A copy with zeros below, for a pool of nodes that has run out."""
    longer = np.zeros((length, *array.shape[1:]), array.dtype)
    items = array.view(np.uint8) if array.dtype.names else array  # as NumPy copies records slowly
    longer.view(items.dtype)[: len(items)] = items
    return longer


def build_binary_tree(
    pieces: list[NodeChunk], values: Callable[[np.ndarray, np.ndarray], np.ndarray], nominal: np.ndarray, n_threads: int
) -> Tree:
    """`values(columns, names)` looks up the values that the pieces name. The list is emptied, to free them early."""
    pieces.sort(key=lambda piece: piece.place)
    n_nodes = sum(len(piece.nodes) for piece in pieces)
    depth, feature, rows, n_branches, side = (np.empty(n_nodes, np.int32) for _ in range(5))
    impurity, weight, value = np.empty(n_nodes), np.empty(n_nodes), np.empty((n_nodes, 1, pieces[0].values.shape[1]))

    def fill(task: tuple[slice, list[NodeChunk]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        span, bundle = task
        nodes, branches = bundle[0].nodes, np.concatenate([piece.branches for piece in bundle])
        if len(bundle) > 1:  # as bytes, since NumPy joins records slowly
            nodes = np.concatenate([piece.nodes.view(np.uint8) for piece in bundle]).view(nodes.dtype)
        np.concatenate([piece.values for piece in bundle], out=value[span, 0])
        bundle.clear()
        fields = [field[span] for field in (depth, feature, rows, weight, impurity, n_branches, side)]
        cuts: np.ndarray = np.empty((3, len(nodes)), np.int32)
        columns, below, above = cuts[:, : kernels.unpack(nodes, cuts, *fields)]
        keys = values(feature[span].repeat(n_branches[span]), branches >> 1) if len(branches) else np.empty(0)
        return midpoints(values(columns, below), values(columns, above)), keys, (branches & 1).astype(np.int32)

    bundles = _bundles(pieces)
    pieces.clear()
    parts = [(np.zeros(1), np.empty(0), np.empty(0, np.int32)), *threads.run(fill, bundles, n_threads)]
    cuts, keys, branch_child = map(np.concatenate, zip(*parts, strict=True))
    threshold, missing_child, branch_start = np.empty(n_nodes), np.empty_like(depth), np.empty(n_nodes + 1, np.int64)
    links = threshold, missing_child, branch_start, branch_child
    kernels.connect(depth, feature, n_branches, side, weight, cuts, *links, np.zeros((depth.max() + 2, 2), np.int32))
    return Tree(
        nominal=nominal.copy(),
        depth=depth,
        feature=feature,
        threshold=threshold,
        missing_child=missing_child,
        saw_missing=side >= 0,
        branch_start=branch_start,
        branch_key=keys,
        branch_child=branch_child,
        value=value,
        impurity=impurity,
        n_node_samples=rows,
        weighted_n_node_samples=weight,
    )


def _bundles(pieces: list[NodeChunk]) -> list[tuple[slice, list[NodeChunk]]]:
    """Runs of pieces that are long enough to be worth a task, and their nodes' places in the tree."""
    bundles = []
    first = start = stop = 0
    for last, piece in enumerate(pieces, 1):
        stop += len(piece.nodes)
        if stop - start >= _BUNDLE_NODES or last == len(pieces):
            bundles.append((slice(start, stop), pieces[first:last]))
            first, start = last, stop
    return bundles
