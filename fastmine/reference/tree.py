"""CART by trying every split. `X` is float64, with NaN if missing and codes in its `nominal` columns."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastmine.reference import categories, criteria

_TIE = 1e-11
_UNBOUNDED = -np.inf, np.inf


class Split(NamedTuple):
    column: int
    left: np.ndarray  # a mask of the node's rows
    gain: float
    merit: float  # what the criterion maximises, after any discount


@dataclass
class Node:
    rows: np.ndarray
    depth: int
    split: Split | None = None
    children: list["Node"] = field(default_factory=list)
    bounds: tuple[float, float] = _UNBOUNDED  # that monotonic constraints clip its mean to

    def preorder(self) -> Iterator["Node"]:
        stack = [self]
        while stack:
            node = stack.pop()
            yield node
            stack += reversed(node.children)


@dataclass(frozen=True)
class Columns:
    """Which columns hold categories, and of what kind; and which are monotonic."""

    nominal: Collection[int] = ()
    shrunk: dict[int, categories.RootMeans | None] = field(default_factory=dict)
    signs: dict[int, int] = field(default_factory=dict)


def candidates(values: np.ndarray, nominal: bool) -> Iterator[np.ndarray]:
    """Every way to send rows left, in the order that breaks ties between cuts."""
    missing = np.isnan(values)
    levels = np.unique(values[~missing])
    if nominal:
        groups = [values == level for level in levels] + ([missing] if missing.any() else [])
        for chosen in range(1, 2 ** (len(groups) - 1)):
            yield ~np.any([group for bit, group in enumerate(groups[1:]) if chosen >> bit & 1], axis=0)
        return
    for level in levels:
        yield values <= level
        if missing.any():
            yield (values <= level) | missing


def _first_best(splits: Sequence[Split], tie: float) -> Split:
    highest = max(split.merit for split in splits)
    return next(split for split in splits if split.merit >= highest - tie)


def _tie(criterion: str, y: np.ndarray, w: np.ndarray) -> float:
    return _TIE * (criteria.impurity(criterion, y, w) if criterion in criteria.NUMERIC else 1)


def _side_means(y: np.ndarray, w: np.ndarray, left: np.ndarray) -> list[float]:
    return [float(np.average(y[side], weights=w[side])) for side in (left, ~left)]


def _is_monotonic(y: np.ndarray, w: np.ndarray, left: np.ndarray, sign: int, bounds: tuple[float, float]) -> bool:
    """Whether the sides' means are in order, and within the node's bounds. Classes are 0 and 1."""
    low, high = _side_means(y, w, left)[::sign]
    return bool((np.diff([bounds[0], low, high, bounds[1]]) >= -_TIE * y.std()).all())


def column_splits(
    X: np.ndarray,
    y: np.ndarray,
    w: np.ndarray,
    criterion: str,
    columns: Columns,
    min_rows: int,
    min_weight: float,
    bounds: tuple[float, float] = _UNBOUNDED,
) -> list[Split]:
    """The best split of each column that has one."""

    def best_of(column: int, lefts: Iterable[np.ndarray], discount: float = 1.0) -> list[Split]:
        if discount == 0:
            return []
        splits = []
        for left in lefts:
            parts = left, ~left
            if all(part.sum() >= min_rows and w[part].sum() >= min_weight * (1 - _TIE) for part in parts):
                if column in columns.signs and not _is_monotonic(y, w, left, columns.signs[column], bounds):
                    continue
                gain = criteria.gain(criterion, y, w, parts)
                merit = 1 - criteria.distance(y, w, parts) if criterion == "distance" else gain
                splits.append(Split(column, left, gain, discount * merit))
        return [_first_best(splits, discount * tie)] if splits else []

    def shrunk_splits(column: int) -> list[Split]:
        values, targets = X[:, column], categories.as_vectors(y, criterion in criteria.NUMERIC)
        discount, splits = categories.discount(categories.reliability(values, targets, w)), []
        for scores in categories.heavy_classes(targets, w):
            splits += best_of(
                column, categories.prefixes(categories.shrunk_means(values, targets @ scores, w)), discount
            )
        if splits and targets.shape[1] > 2:
            for _ in range(categories.REFINEMENTS):
                left = _first_best(splits, discount * tie).left
                direction = np.average(targets[left], 0, w[left]) - np.average(targets[~left], 0, w[~left])
                means = categories.shrunk_means(values, targets @ direction, w)
                splits += best_of(column, categories.prefixes(means), discount)
        if root := columns.shrunk[column]:
            for means, discount in root.orders(values, y, w):
                splits += best_of(column, categories.prefixes(means), discount)
        return splits

    tie, winners = _tie(criterion, y, w), []
    for column in range(X.shape[1]):
        if column in columns.shrunk:
            splits = shrunk_splits(column)
        else:
            splits = best_of(column, candidates(X[:, column], column in columns.nominal))
        if splits:
            winners.append(_first_best(splits, tie))
    return winners


def best_split(
    X: np.ndarray,
    y: np.ndarray,
    w: np.ndarray,
    criterion: str,
    columns: Columns,
    min_rows: int = 1,
    min_weight: float = 0.0,
    order: Sequence[int] | None = None,
    bounds: tuple[float, float] = _UNBOUNDED,
) -> Split | None:
    """Of tied columns, the first in `order` wins."""
    winners, tie = column_splits(X, y, w, criterion, columns, min_rows, min_weight, bounds), _tie(criterion, y, w)
    if order is not None:
        winners.sort(key=lambda split: order.index(split.column))
    if winners and criterion == "gain_ratio":
        average = np.mean([split.merit for split in winners])
        winners = [
            split._replace(merit=split.merit / criteria.split_information(w, (split.left, ~split.left)))
            for split in winners
            if split.merit >= average - tie
        ]
    return _first_best(winners, tie) if winners else None


def describe_columns(
    X: np.ndarray, y: np.ndarray, w: np.ndarray, criterion: str, nominal: Collection[int], shrink_categories: bool
) -> Columns:
    """From the root's rows. An ordered column is not among the `nominal` ones: its codes are cut as numbers are."""
    many = [column for column in nominal if shrink_categories and categories.are_many(X[:, column])]
    return Columns(
        nominal, {column: categories.root_means(X[:, column], y, w, criterion in criteria.NUMERIC) for column in many}
    )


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
    shrink_categories: bool = True,
    monotonic_cst: Sequence[int] = (),
) -> Node:
    """Grows best first, which is the same as any other order unless the leaves are limited."""
    weights = np.ones(len(y)) if w is None else w
    total, used = weights.sum(), np.flatnonzero(weights > 0)
    limits = min_samples_leaf, min_weight_fraction_leaf * total
    columns = describe_columns(X[used], y[used], weights[used], criterion, nominal, shrink_categories)
    columns.signs.update({column: sign for column, sign in enumerate(monotonic_cst) if sign})

    # The tie rule: columns go in order of their merit at the root.
    order, at_root = [], column_splits(X[used], y[used], weights[used], criterion, columns, *limits)
    unit = 1 if criterion == "distance" else criteria.impurity(criterion, y[used], weights[used])
    at_root = [split for split in at_root if split.merit > unit / 1000]
    while at_root:
        order.append(_first_best(at_root, _tie(criterion, y[used], weights[used])).column)
        at_root = [split for split in at_root if split.column != order[-1]]
    order += [column for column in range(X.shape[1]) if column not in order]

    def worth(node: Node) -> float:
        return weights[node.rows].sum() / total * node.split.gain if node.split else -np.inf

    def new_node(rows: np.ndarray, depth: int, bounds: tuple[float, float] = _UNBOUNDED) -> Node:
        node = Node(rows, depth, bounds=bounds)
        if depth != max_depth and len(rows) >= min_samples_split and (y[rows] != y[rows[0]]).any():
            node.split = best_split(
                X[rows], y[rows], weights[rows], criterion, columns, *limits, order if depth else None, bounds
            )
        if min_impurity_decrease and worth(node) < min_impurity_decrease * (1 - _TIE):
            node.split = None
        return node

    root = new_node(used, 0)
    leaves = [root]
    while len(leaves) != max_leaf_nodes:
        worths = np.array([worth(leaf) for leaf in leaves])
        place = int(np.isclose(worths, worths.max(), rtol=_TIE, atol=0).argmax())
        node = leaves[place]
        if node.split is None:
            break
        left, bounds = node.split.left, [node.bounds, node.bounds]
        if sign := columns.signs.get(node.split.column):
            middle = sum(_side_means(y[node.rows], weights[node.rows], left)) / 2
            bounds = [(node.bounds[0], middle), (middle, node.bounds[1])][::sign]
        sides = zip((left, ~left), bounds, strict=True)
        node.children = [new_node(node.rows[side], node.depth + 1, own) for side, own in sides]
        leaves[place : place + 1] = node.children
    for leaf in leaves:
        leaf.split = None
    return root
