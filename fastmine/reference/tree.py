"""CART by trying every split. `X` is float64, with NaN for a hole and codes in its `nominal` columns."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastmine.reference import criteria

_TIE = 1e-11


class Split(NamedTuple):
    column: int
    left: np.ndarray  # a mask of the node's rows
    gain: float
    merit: float  # what the criterion maximises


@dataclass
class Node:
    rows: np.ndarray
    depth: int
    split: Split | None = None
    children: list["Node"] = field(default_factory=list)

    def preorder(self) -> Iterator["Node"]:
        stack = [self]
        while stack:
            node = stack.pop()
            yield node
            stack += reversed(node.children)


def candidates(values: np.ndarray, nominal: bool) -> Iterator[np.ndarray]:
    """Every way to send rows left, in the order that breaks ties between cuts."""
    holes = np.isnan(values)
    levels = np.unique(values[~holes])
    if nominal:
        groups = [values == level for level in levels] + ([holes] if holes.any() else [])
        for chosen in range(1, 2 ** (len(groups) - 1)):
            yield ~np.any([group for bit, group in enumerate(groups[1:]) if chosen >> bit & 1], axis=0)
        return
    for level in levels:
        yield values <= level
        if holes.any():
            yield (values <= level) | holes


def best_split(
    X: np.ndarray,
    y: np.ndarray,
    w: np.ndarray,
    criterion: str,
    nominal: Collection[int] = (),
    min_rows: int = 1,
    min_weight: float = 0.0,
) -> Split | None:
    tie = _TIE * (criteria.impurity(criterion, y, w) if criterion in criteria.NUMERIC else 1)

    def first_best(splits: list[Split]) -> Split:
        highest = max(split.merit for split in splits)
        return next(split for split in splits if split.merit >= highest - tie)

    winners = []
    for column in range(X.shape[1]):
        splits = []
        for left in candidates(X[:, column], column in nominal):
            parts = left, ~left
            if all(part.sum() >= min_rows and w[part].sum() >= min_weight * (1 - _TIE) for part in parts):
                gain = criteria.gain(criterion, y, w, parts)
                merit = -criteria.distance(y, w, parts) if criterion == "distance" else gain
                splits.append(Split(column, left, gain, merit))
        if splits:
            winners.append(first_best(splits))
    if winners and criterion == "gain_ratio":
        average = np.mean([split.gain for split in winners])
        winners = [
            split._replace(merit=split.gain / criteria.split_information(w, (split.left, ~split.left)))
            for split in winners
            if split.gain >= average - tie
        ]
    return first_best(winners) if winners else None


def grow(
    X: np.ndarray,
    y: np.ndarray,
    w: np.ndarray | None = None,
    *,
    criterion: str,
    nominal: Collection[int] = (),
    max_depth: int | None = None,
    max_leaf_nodes: int | None = None,
    min_samples_split: int = 2,
    min_samples_leaf: int = 1,
    min_weight_fraction_leaf: float = 0.0,
    min_impurity_decrease: float = 0.0,
) -> Node:
    """Grows best first, which is the same as any other order unless the leaves are limited."""
    weights = np.ones(len(y)) if w is None else w
    total = weights.sum()

    def worth(node: Node) -> float:
        return weights[node.rows].sum() / total * node.split.gain if node.split else -np.inf

    def new_node(rows: np.ndarray, depth: int) -> Node:
        node = Node(rows, depth)
        if depth != max_depth and len(rows) >= min_samples_split and (y[rows] != y[rows[0]]).any():
            least = min_weight_fraction_leaf * total
            node.split = best_split(X[rows], y[rows], weights[rows], criterion, nominal, min_samples_leaf, least)
        if min_impurity_decrease and worth(node) < min_impurity_decrease * (1 - _TIE):
            node.split = None
        return node

    root = new_node(np.flatnonzero(weights > 0), 0)
    leaves = [root]
    while len(leaves) != max_leaf_nodes:
        worths = np.array([worth(leaf) for leaf in leaves])
        place = int(np.isclose(worths, worths.max(), rtol=_TIE, atol=0).argmax())
        node = leaves[place]
        if node.split is None:
            break
        node.children = [new_node(node.rows[side], node.depth + 1) for side in (node.split.left, ~node.split.left)]
        leaves[place : place + 1] = node.children
    for leaf in leaves:
        leaf.split = None
    return root
