"""Leaves out the categories that are too rare to learn from, such as ids and names.

A learner that gives each category a branch, a rule or a table row fits such a column perfectly and learns nothing.
Rare categories therefore count as missing, as unseen ones do, unless their classes differ by more than chance.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse, special

from fastmine.core import parameters
from fastmine.table import Schema, Table, encode_like
from fastmine.table.targets import frequencies

FEW_CATEGORIES = 10  # a column with no more is always left as it is
_COMMON_ROWS, _COMMON_SHARE = 50, 0.04  # a category with both is not rare
_FALSE_DISCOVERY_RATE = 0.05
_MAX_SINGLE_SHARE = 0.25  # of rows that are alone in their category; a bootstrap sample of ids has 0.37
_MIN_KAPPA = 0.4


def pools(rare_categories: Any) -> bool:
    """Reads a learner's parameter of that name."""
    return bool(parameters.choice("rare_categories", rare_categories, ("auto", "keep")) == "auto")


def pool_rare_categories(
    table: Table,
    labels: np.ndarray,
    weights: np.ndarray | None,
    *,
    max_categories: int = FEW_CATEGORIES,
    max_rare_share: float = 0.05,
    max_kept: float = np.inf,
) -> Table:
    """The table without its rare categories.

    A column stays whole if it has at most `max_categories`, or if the rare ones hold at most `max_rare_share` of the
    weight. Otherwise, if more than `max_kept` categories are left, they all go.
    """
    columns = list(table.schema.columns)
    candidates = [index for index, column in enumerate(columns) if len(column.categories) > max_categories]
    if not candidates:
        return table
    row_weights = frequencies(weights)
    if row_weights is None:
        row_weights = np.ones(table.n_rows)
    for index in candidates:
        column = columns[index]
        is_rare = _find_rare(
            table.column(index), len(column.categories), labels, row_weights, max_categories, max_rare_share
        )
        if is_rare is not None:
            kept = tuple(column.categories[code] for code in np.flatnonzero(~is_rare))
            columns[index] = replace(column, categories=kept if len(kept) <= max_kept else (), pooled=True)
    return encode_like(Schema(tuple(columns), table.schema.named), table)


def _find_rare(
    values: np.ndarray,
    n_categories: int,
    labels: np.ndarray,
    weights: np.ndarray,
    max_categories: int,
    max_rare_share: float,
) -> np.ndarray | None:
    """Which categories to leave out, or None if the column stays whole."""
    codes = np.fmin(values, n_categories).astype(np.intp)  # missing values come last
    sizes, total = np.bincount(codes, weights, n_categories + 1)[:-1], weights.sum()
    is_rare = sizes < max(_COMMON_ROWS, _COMMON_SHARE * total)
    if np.count_nonzero(sizes) <= max_categories or sizes[is_rare].sum() <= max_rare_share * total:
        return None

    class_shares = np.bincount(labels, weights) / total
    shape = (n_categories + 1, len(class_shares))
    row_counts = sparse.csr_array(((weights > 0).astype(float), (codes, labels)), shape)[:-1]
    if _mostly_agree(row_counts[np.flatnonzero(is_rare)]):
        return None
    p_values = _p_values(sparse.csr_array((weights, (codes, labels)), shape)[:-1], class_shares)
    p_values[row_counts.sum(axis=1) < 2] = 1  # one row says nothing of others, whatever its weight
    is_rare &= ~_discoveries(p_values, int(np.count_nonzero(sizes)))
    return is_rare if sizes[is_rare].sum() > max_rare_share * total else None


def _mostly_agree(row_counts: sparse.csr_array) -> bool:
    """Whether the categories recur and tell the class well as a whole, though each may be too small to test.

    That is Fleiss's kappa: how much more often than by chance two rows of one category have the same class.
    """
    sizes = row_counts.sum(axis=1)
    if sizes[sizes == 1].sum() > _MAX_SINGLE_SHARE * sizes.sum():
        return False
    row_counts, sizes = row_counts[np.flatnonzero(sizes > 1)], sizes[sizes > 1]
    agreement = ((row_counts.power(2).sum(axis=1) - sizes) / (sizes - 1)).sum() / sizes.sum()
    by_chance = np.square(row_counts.sum(axis=0) / sizes.sum()).sum()
    return bool(agreement - by_chance > _MIN_KAPPA * (1 - by_chance))


def _p_values(counts: sparse.csr_array, class_shares: np.ndarray) -> np.ndarray:
    """For each category, the chance that some class would be as common in it if the column meant nothing.

    The binomial tail is exact for the few rows of a rare category, where a chi-square test is not.
    """
    counts.eliminate_zeros()
    cells = counts.tocoo()
    other_classes = np.maximum(counts.sum(axis=1)[cells.row] - cells.data, 0)
    tails = special.betainc(cells.data, other_classes + 1, class_shares[cells.col])
    least = np.ones(counts.shape[0])
    np.minimum.at(least, cells.row, tails)
    return least * np.count_nonzero(class_shares)


def _discoveries(p_values: np.ndarray, n_tests: int) -> np.ndarray:
    """Which tests are significant, by Benjamini and Hochberg's rule."""
    ordered = np.sort(p_values)[:n_tests]
    passing = ordered[ordered <= _FALSE_DISCOVERY_RATE * np.arange(1, n_tests + 1) / n_tests]
    return p_values <= passing.max(initial=-1)
