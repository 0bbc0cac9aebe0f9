"""Joins the pieces that growth yields into a fitted tree, turning ranks back into values."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmine import threads
from fastmine.tree.model import LEAF, Tree, link_nodes

_BUNDLE_NODES = 1 << 13


class Piece(NamedTuple):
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


def assemble(
    pieces: list[Piece], values: Callable[[np.ndarray, np.ndarray], np.ndarray], nominal: np.ndarray, n_threads: int
) -> Tree:
    """`values(columns, names)` looks up the values that the pieces name."""
    pieces.sort(key=lambda piece: piece.place)
    n_nodes = sum(len(piece.nodes) for piece in pieces)
    depth, feature, rows, n_branches, side = (np.empty(n_nodes, np.int32) for _ in range(5))
    threshold, impurity, weight = (np.empty(n_nodes) for _ in range(3))
    value = np.empty((n_nodes, 1, pieces[0].values.shape[1]))

    def fill(task: tuple[slice, list[Piece]]) -> tuple[np.ndarray, np.ndarray]:
        span, bundle = task
        nodes = bundle[0].nodes
        if len(bundle) > 1:  # as bytes, since NumPy joins records slowly
            nodes = np.concatenate([piece.nodes.view(np.uint8) for piece in bundle]).view(nodes.dtype)
        np.concatenate([piece.values for piece in bundle], out=value[span, 0])
        depth[span], feature[span], rows[span] = nodes["depth"], nodes["column"], nodes["rows"]
        n_branches[span], side[span], weight[span] = nodes["n_branches"], nodes["holes_side"], nodes["weight"]
        np.divide(np.maximum(nodes["cost"], 0), weight[span], out=impurity[span])
        threshold[span] = np.where(n_branches[span], np.nan, LEAF)
        cuts = np.flatnonzero((feature[span] != LEAF) & (n_branches[span] == 0))
        columns = feature[span].take(cuts)
        threshold[span][cuts] = midpoints(*(values(columns, nodes[end][cuts]) for end in ("below", "above")))
        branches = np.concatenate([piece.branches for piece in bundle])
        keys = values(feature[span].repeat(n_branches[span]), branches >> 1) if len(branches) else np.empty(0)
        return keys, branches & 1

    keys, goes_right = map(np.concatenate, zip(*threads.run(fill, _bundles(pieces), n_threads), strict=True))
    links = link_nodes(depth)
    missing_child = np.empty(n_nodes, np.int32)

    def place_holes(span: slice) -> None:
        left, right = links.first_child[span], links.last_child[span]
        heavier_left = weight.take(left) > weight.take(right) * (1 + 1e-12)
        missing_child[span] = np.where(np.where(side[span] < 0, heavier_left, side[span] == 0), left, right)

    threads.run(place_holes, threads.spans(n_nodes, 4 * _BUNDLE_NODES), n_threads)
    branch_start = np.zeros(n_nodes + 1, np.int64)
    branch_child = np.empty(0, np.int32)
    if len(keys):
        np.cumsum(n_branches, out=branch_start[1:])
        branch_child = np.where(goes_right, links.last_child.repeat(n_branches), links.first_child.repeat(n_branches))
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


def _bundles(pieces: list[Piece]) -> list[tuple[slice, list[Piece]]]:
    """Runs of pieces that are long enough to be worth a task, and their nodes' places in the tree."""
    bundles = []
    first = start = stop = 0
    for last, piece in enumerate(pieces, 1):
        stop += len(piece.nodes)
        if stop - start >= _BUNDLE_NODES or last == len(pieces):
            bundles.append((slice(start, stop), pieces[first:last]))
            first, start = last, stop
    return bundles
