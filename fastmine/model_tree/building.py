"""From fitted nodes to a tree and its equations, in the user's columns and units."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmine.engine.builder import HEAVIEST, NodeSplits, NodeStats, build_tree
from fastmine.engine.tree import LEAF, Tree
from fastmine.model_tree.equations import Equations, EquationTerm
from fastmine.model_tree.training import TrainingSet
from fastmine.table import Table


class CategorySplit(NamedTuple):
    codes: np.ndarray  # rising; a last NaN stands for missing values
    goes_right: np.ndarray


class FittedNodes(NamedTuple):
    """Arrays over the nodes of a binary tree, in the units of the `TrainingSet`."""

    depth: np.ndarray
    split_column: np.ndarray  # an index into `TrainingSet.columns`, or LEAF
    threshold: np.ndarray
    category_split: np.ndarray  # of objects: a `CategorySplit` where the split column is nominal
    n_rows: np.ndarray
    mean: np.ndarray  # of the target, as is the variance
    variance: np.ndarray
    coefficients: np.ndarray  # (nodes, 1 + terms), the intercept first
    bounds: np.ndarray  # (nodes, 2): the least and the most that the node predicts
    sizes: np.ndarray  # (nodes, terms): each coefficient times its term's standard deviation


def build_model_tree(data: TrainingSet, nodes: FittedNodes) -> Tree:
    """The nodes must be in preorder."""
    with np.errstate(over="ignore"):
        impurity = nodes.variance * data.y_unit * data.y_unit
    stats = NodeStats(
        depth=nodes.depth.copy(),
        n_rows=nodes.n_rows.astype(np.int32),
        weight=nodes.n_rows.astype(np.float64),
        impurity=impurity,
        value=(nodes.mean * data.y_unit + data.y_origin).reshape(-1, 1),
    )
    return build_tree(stats, _user_splits(data, nodes), data.table.schema.nominal)


def _user_splits(data: TrainingSet, nodes: FittedNodes) -> NodeSplits:
    """The tests of split columns as tests of the user's columns, which may have missing values."""
    is_split = nodes.split_column != LEAF
    tested = np.maximum(nodes.split_column, 0)
    feature = np.array([each.column for each in data.columns], np.int32)[tested]
    fill = np.array([each.fill for each in data.columns])[tested]
    saw_missing = np.array([each.saw_missing for each in data.columns])[tested]
    is_missing_indicator = np.array([each.is_missing_indicator for each in data.columns])[tested]

    # A missing number goes where its fill went. The test of a missing indicator sends all known values left.
    missing_child = (fill > nodes.threshold).astype(np.int32)
    threshold = np.where(is_missing_indicator, np.inf, nodes.threshold)

    n_branches = np.zeros(len(is_split), np.int32)
    keys, children = [np.empty(0)], [np.empty(0, np.int32)]
    for node in np.flatnonzero(is_split & data.table.schema.nominal[feature]):
        codes, goes_right = nodes.category_split[node]
        known = ~np.isnan(codes)
        if known.all():
            missing_child[node], saw_missing[node] = HEAVIEST, False
        else:
            missing_child[node] = goes_right[-1]
        threshold[node], n_branches[node] = np.nan, known.sum()
        keys.append(codes[known])
        children.append(goes_right[known].astype(np.int32))
    return NodeSplits(
        feature=np.where(is_split, feature, LEAF).astype(np.int32),
        threshold=np.where(is_split, threshold, LEAF),
        missing_child=missing_child,
        saw_missing=saw_missing & is_split,
        n_branches=n_branches,
        branch_key=np.concatenate(keys),
        branch_child=np.concatenate(children),
    )


def build_equations(
    data: TrainingSet, nodes: FittedNodes, terms: list[EquationTerm], tree: Tree, with_sizes: bool = False
) -> Equations:
    """Terms that no node uses are left out. `with_sizes` makes an equation print its largest terms first."""
    with np.errstate(over="ignore"):
        coefficients = nodes.coefficients * data.y_unit / np.append(1.0, data.term_units(terms))
        coefficients[:, 0] += data.y_origin
        bounds = nodes.bounds * data.y_unit + data.y_origin
    _refuse_overflow(coefficients, terms, data.table)
    used = coefficients[:, 1:].any(axis=0)
    kept = [terms[index].with_effects_times(data.y_unit) for index in np.flatnonzero(used)]
    return Equations(
        schema=data.table.schema,
        terms=tuple(_with_mean(term, data.table) for term in kept),
        coefficients=np.ascontiguousarray(coefficients[:, np.append(True, used)]),
        bounds=bounds,
        importances=_importances(nodes, terms, tree),
        sizes=np.abs(nodes.sizes[:, used], dtype=np.float32, order="C") if with_sizes else None,
    )


def _refuse_overflow(coefficients: np.ndarray, terms: list[EquationTerm], table: Table) -> None:
    is_finite = np.isfinite(coefficients).all(axis=0)
    if not is_finite[1:].all():
        name = table.schema.names[terms[is_finite[1:].argmin()].column]
        raise ValueError(
            f"The target is so large beside column {name!r} that a slope overflows. Change the unit of either."
        )
    if not is_finite[0]:
        raise ValueError("The target is so large that an intercept overflows. Divide y by a constant.")


def _with_mean(term: EquationTerm, table: Table) -> EquationTerm:
    if term.is_number:  # its mean is its value if missing
        return term
    cells = table.column(term.column)
    missing = np.isnan(cells)
    total = term.if_missing * missing.sum()
    if term.codes:
        values = term.by_category(len(table.schema.columns[term.column].categories))
        total += values[cells[~missing].astype(np.intp)].sum()
    return replace(term, mean=float(total) / len(cells))


def _importances(nodes: FittedNodes, terms: list[EquationTerm], tree: Tree) -> np.ndarray:
    """Each column's share of the sum of squares that the splits remove, and that the leaves' terms account for."""
    is_leaf = nodes.split_column == LEAF
    squares = nodes.variance * nodes.n_rows
    split_gains = np.maximum(squares - np.bincount(tree.parent[1:], squares[1:], len(squares)), 0)

    term_variances = nodes.sizes[is_leaf] ** 2
    # Terms that cancel each other must not account for more than the leaf's variance.
    excess = term_variances.sum(axis=1) / np.maximum(nodes.variance[is_leaf], 1e-300)
    term_gains = (term_variances * (nodes.n_rows[is_leaf] / np.maximum(excess, 1))[:, None]).sum(axis=0)

    columns = np.concatenate([tree.feature[~is_leaf], np.array([term.column for term in terms], np.int32)])
    gains = np.concatenate([split_gains[~is_leaf], term_gains])
    totals = np.bincount(columns, gains, tree.n_features).astype(np.float64)
    return totals / totals.sum() if totals.any() else totals
