"""The effects of a column with many categories: one number a category.

Each is its category's mean residual, drawn towards 0 as far as the spread of all of them says that it is noise.
"""

import math

import numpy as np
from scipy.special import fdtrc

from fastmine.core import threads
from fastmine.engine.tree import Tree
from fastmine.model_tree.equations import EquationTerm
from fastmine.model_tree.inputs import Nodes, Source
from fastmine.model_tree.reach import bounds_around

_CHANCE = 1e-3  # that a column of noise is given effects
_RARE = 5  # a category with fewer rows has no say in splits
_ROUNDS = 4  # in which each column takes what the slopes and the others leave


def fit_effects(
    sources: list[Source], residuals: np.ndarray, design: np.ndarray, distinct: np.ndarray
) -> tuple[list[EquationTerm], list[np.ndarray]]:
    """A term for each of these columns that matters, and its value in each row.

    It uses up `design`, the (terms, rows) whose slopes were fitted as if there were no effects, to put those right.
    Only the `distinct` rows are evidence.
    """
    codes = [_codes(source) for source in sources]
    effects = [np.zeros(own.max() + 1) for own in codes]
    for term in design:
        term /= abs(term).max() or 1
        term -= term.mean()
    for _ in range(_ROUNDS):
        for own, effect in zip(codes, effects, strict=True):
            residuals = residuals + effect.take(own)
            trust = _trust(own[distinct], residuals[distinct], _CHANCE)
            if trust.any():
                residuals -= _slopes(design, residuals, own, trust) @ design
                residuals -= residuals.mean()
            effect[:] = trust * _means(own, residuals)
            residuals -= effect.take(own)
    terms, values = [], []
    for source, own, effect in zip(sources, codes, effects, strict=True):
        if effect.any():
            hole, *known = effect.tolist()
            terms.append(EquationTerm(source.column, tuple(range(len(known))), if_missing=hole, effects=tuple(known)))
            values.append(effect.take(own))
    return terms, values


def changing_slopes(
    sources: list[Source], numbers: list[Source], residuals: np.ndarray, distinct: np.ndarray
) -> set[int]:
    """The columns whose categories differ in the slope of some number. Only signs count, so outliers prove nothing."""
    is_high = residuals[distinct] > np.median(residuals[distinct])
    codes = {source.column: _codes(source)[distinct] for source in sources}
    found = set()
    for number in numbers:
        agreement = np.where(is_high == (number.values[distinct] > number.hole), 1.0, -1.0)
        found |= {column for column, own in codes.items() if _trust(own, agreement, _CHANCE / len(numbers)).any()}
    return found


def without_rare_categories(source: Source) -> Source:
    """The column with its rare categories as missing values, so that splits send them where unseen ones go."""
    codes = _codes(source)
    return source._replace(values=np.where(np.bincount(codes)[codes] < _RARE, np.nan, source.values))


def _codes(source: Source) -> np.ndarray:
    """A missing value is one more category, 0."""
    return np.nan_to_num(source.values + 1).astype(np.intp)


def _means(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(codes, values) / np.maximum(np.bincount(codes), 1)


def _slopes(terms: np.ndarray, residuals: np.ndarray, codes: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """Generalised least squares: differences between categories count only as far as effects do not explain them."""
    share = (1 - np.sqrt(1 - trust)) / np.maximum(np.bincount(codes), 1)
    within = np.empty((len(terms) + 1, len(codes)))
    for out, own in zip(within, (*terms, residuals), strict=True):
        out[:] = own - (share * np.bincount(codes, own)).take(codes)
    products = threads.run_aside(lambda: within @ within.T)
    return np.linalg.lstsq(products[:-1, :-1], products[:-1, -1], rcond=1e-10)[0]


def _trust(codes: np.ndarray, residuals: np.ndarray, chance: float) -> np.ndarray:
    """The share of each category's mean that is taken for its effect, by the analysis of variance."""
    counts, n_rows = np.bincount(codes), len(codes)
    if not 1 < (n_groups := np.count_nonzero(counts)) < n_rows:
        return np.zeros(len(counts))
    residuals = residuals - residuals.mean()
    means = _means(codes, residuals)
    between = (counts * means * means).sum() / (n_groups - 1)
    noise = np.square(residuals - means.take(codes)).sum() / (n_rows - n_groups)
    if not between > noise or (noise and _p_value(between / noise, counts[counts > 0], residuals) > chance):
        return np.zeros(len(counts))
    variance = (between - noise) * (n_groups - 1) / (n_rows - np.square(counts / math.sqrt(n_rows)).sum())
    return (counts > 0) * variance / (variance + noise / np.maximum(counts, 1))


def _p_value(ratio: float, counts: np.ndarray, residuals: np.ndarray) -> float:
    """Of the F test, with fewer degrees of freedom if the tails are heavy and the categories differ in size.

    Otherwise one outlier in a rare category would pass for an effect.
    """
    n_rows, n_groups = len(residuals), len(counts)
    squares = np.square(residuals / abs(residuals).max())
    excess_kurtosis = max(np.mean(squares**2) / squares.mean() ** 2 - 3, 0)
    imbalance = ((1 / counts).sum() - n_groups**2 / n_rows) / (2 * (n_groups - 1) * (1 - n_groups / n_rows))
    inflation = 1 + excess_kurtosis * imbalance  # of the ratio's variance, over all orders of the rows
    return float(fdtrc((n_groups - 1) / inflation, (n_rows - n_groups) / inflation, ratio))


def with_effects(nodes: Nodes, tree: Tree, leaves: np.ndarray, y: np.ndarray, values: list[np.ndarray]) -> Nodes:
    """Nodes that were fitted to `y` less some effects' `values`, as nodes of `y` itself with a term for each."""
    order = np.argsort(leaves, kind="stable")  # which makes each node a range of the rows
    edges = np.searchsorted(leaves.take(order), [np.arange(tree.node_count), tree.subtree_ends]).T.tolist()
    y, values = y.take(order), [own.take(order) for own in values]
    parts = [y[start:stop] for start, stop in edges]
    mean, variance, low, high = np.array([(part.mean(), part.var(), part.min(), part.max()) for part in parts]).T
    deviations = [[own[start:stop].std() for own in values] for start, stop in edges]
    return nodes._replace(
        mean=mean,
        variance=variance,
        coefficients=np.hstack([nodes.coefficients, np.ones_like(deviations)]),
        bounds=bounds_around(np.column_stack([low, high])),
        effects=np.hstack([nodes.effects, deviations]),
    )
