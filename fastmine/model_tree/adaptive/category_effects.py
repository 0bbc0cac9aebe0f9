"""Random effects for the columns with many categories.

A category's effect is its mean residual times a reliability, τ² / (τ² + σ² / n) for n rows. The variances between
the categories, τ², and within them, σ², come from a one-way analysis of variance. A column that fails its F test has no
effects. Missing values count as one more category.
"""

import math

import numpy as np
from scipy.special import fdtrc

from fastmine.core import threads
from fastmine.engine.tree import Tree
from fastmine.model_tree.adaptive.extrapolation import bounds_around
from fastmine.model_tree.building import FittedNodes
from fastmine.model_tree.equations import EquationTerm
from fastmine.model_tree.training import SplitColumn

_SIGNIFICANCE = 1e-3
_MIN_ROWS_FOR_SPLITS = 5  # splits treat a category with fewer rows as missing
_BACKFITTING_ROUNDS = 4


def fit_effects(
    columns: list[SplitColumn], residuals: np.ndarray, design: np.ndarray, distinct: np.ndarray
) -> tuple[list[EquationTerm], list[np.ndarray]]:
    """A term for each of the columns that has effects, and its value in each row. Only `distinct` rows are evidence.

    The residuals come from slopes that were fitted as if there were no effects, so those are corrected along the way.
    `design` holds their (terms, rows), and is overwritten.
    """
    all_codes = [_codes(column) for column in columns]
    all_effects = [np.zeros(codes.max() + 1) for codes in all_codes]
    for term in design:
        term /= abs(term).max() or 1
        term -= term.mean()
    for _ in range(_BACKFITTING_ROUNDS):
        for codes, effects in zip(all_codes, all_effects, strict=True):
            residuals = residuals + effects.take(codes)
            reliability = _reliability(codes[distinct], residuals[distinct], _SIGNIFICANCE)
            if reliability.any():
                residuals -= _slopes(design, residuals, codes, reliability) @ design
                residuals -= residuals.mean()
            effects[:] = reliability * _means(codes, residuals)
            residuals -= effects.take(codes)

    terms, values = [], []
    for column, codes, effects in zip(columns, all_codes, all_effects, strict=True):
        if effects.any():
            if_missing, *known = effects.tolist()
            terms.append(
                EquationTerm(column.column, tuple(range(len(known))), if_missing=if_missing, effects=tuple(known))
            )
            values.append(effects.take(codes))
    return terms, values


def interacting_columns(
    columns: list[SplitColumn], numbers: list[SplitColumn], residuals: np.ndarray, distinct: np.ndarray
) -> set[int]:
    """The columns whose categories differ in the slope of some number. Only signs count, so outliers prove nothing."""
    is_high = residuals[distinct] > np.median(residuals[distinct])
    all_codes = {column.column: _codes(column)[distinct] for column in columns}
    found = set()
    for number in numbers:
        is_above_mean = number.values[distinct] > number.fill
        agreement = np.where(is_high == is_above_mean, 1.0, -1.0)
        for index, codes in all_codes.items():
            if _reliability(codes, agreement, _SIGNIFICANCE / len(numbers)).any():
                found.add(index)
    return found


def without_rare_categories(column: SplitColumn) -> SplitColumn:
    """The column with its rare categories as missing values, so that splits send them where unseen ones go."""
    codes = _codes(column)
    is_rare = np.bincount(codes)[codes] < _MIN_ROWS_FOR_SPLITS
    return column._replace(values=np.where(is_rare, np.nan, column.values))


def add_effects(
    nodes: FittedNodes, tree: Tree, leaves: np.ndarray, y: np.ndarray, values: list[np.ndarray]
) -> FittedNodes:
    """Turns nodes that were fitted to `y` less the effects' `values` into nodes of `y`, with a term for each."""
    order = np.argsort(leaves, kind="stable")  # which makes each node a range of the rows
    edges = np.searchsorted(leaves.take(order), [np.arange(tree.node_count), tree.subtree_ends])
    spans = [slice(start, stop) for start, stop in edges.T.tolist()]
    y, values = y.take(order), [term.take(order) for term in values]
    deviations = np.array([[term[rows].std() for term in values] for rows in spans])
    return nodes._replace(
        mean=np.array([y[rows].mean() for rows in spans]),
        variance=np.array([y[rows].var() for rows in spans]),
        coefficients=np.hstack([nodes.coefficients, np.ones_like(deviations)]),
        bounds=bounds_around(np.array([(y[rows].min(), y[rows].max()) for rows in spans])),
        sizes=np.hstack([nodes.sizes, deviations]),
    )


def _codes(column: SplitColumn) -> np.ndarray:
    """0 for a missing value, and the categories from 1 on."""
    return np.nan_to_num(column.values + 1).astype(np.intp)


def _means(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(codes, values) / np.maximum(np.bincount(codes), 1)


def _slopes(design: np.ndarray, residuals: np.ndarray, codes: np.ndarray, reliability: np.ndarray) -> np.ndarray:
    """Generalised least squares under random effects: each row loses a share of its category's mean."""
    share_of_sum = (1 - np.sqrt(1 - reliability)) / np.maximum(np.bincount(codes), 1)
    demeaned = np.empty((len(design) + 1, len(codes)))
    for out, values in zip(demeaned, (*design, residuals), strict=True):
        out[:] = values - (share_of_sum * np.bincount(codes, values)).take(codes)
    products = threads.run_aside(lambda: demeaned @ demeaned.T)
    return np.linalg.lstsq(products[:-1, :-1], products[:-1, -1], rcond=1e-10)[0]


def _reliability(codes: np.ndarray, residuals: np.ndarray, significance: float) -> np.ndarray:
    """The share of each category's mean that is taken for its effect. All are zero unless the F test is passed."""
    counts, n_rows = np.bincount(codes), len(codes)
    n_groups = np.count_nonzero(counts)
    if not 1 < n_groups < n_rows:
        return np.zeros(len(counts))
    residuals = residuals - residuals.mean()
    means = _means(codes, residuals)
    between = (counts * means * means).sum() / (n_groups - 1)
    within = np.square(residuals - means.take(codes)).sum() / (n_rows - n_groups)
    if not between > within or (within and _p_value(between / within, counts[counts > 0], residuals) > significance):
        return np.zeros(len(counts))
    variance = (between - within) * (n_groups - 1) / (n_rows - np.square(counts / math.sqrt(n_rows)).sum())
    return np.where(counts > 0, variance / (variance + within / np.maximum(counts, 1)), 0.0)


def _p_value(f: float, counts: np.ndarray, residuals: np.ndarray) -> float:
    """Of the F test, with fewer degrees of freedom if the tails are heavy and the categories differ in size.

    Otherwise one outlier in a rare category would pass for an effect.
    """
    n_rows, n_groups = len(residuals), len(counts)
    squares = np.square(residuals / abs(residuals).max())
    excess_kurtosis = max(np.mean(squares**2) / squares.mean() ** 2 - 3, 0)
    imbalance = ((1 / counts).sum() - n_groups**2 / n_rows) / (2 * (n_groups - 1) * (1 - n_groups / n_rows))
    inflation = 1 + excess_kurtosis * imbalance  # of the variance of F, over all permutations of the rows
    return float(fdtrc((n_groups - 1) / inflation, (n_rows - n_groups) / inflation, f))
