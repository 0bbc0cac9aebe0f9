"""Which categories get a coefficient. Identifiers and free text would spend one on each row, and learn only noise."""

import dataclasses
from collections.abc import Callable

import numpy as np
from scipy import sparse, special

from fastmine.linear.normal_equations import least_squares
from fastmine.linear.prediction import evaluate
from fastmine.linear.solution import LinearSolution
from fastmine.linear.terms import MAX_TERMS
from fastmine.table import Schema, Table, encode_like

_FEW, _VERY_MANY = 10, 1000  # categories
_ENOUGH_ROWS = 20  # for each category: a useless column then adds under 3% to the error
_MIN_F, _MAX_P = 2.0, 0.05  # below an F of 2, the noise in the coefficients outweighs their effects


def has_high_cardinality(table: Table, weights: np.ndarray | None, n_rows: int) -> bool:
    return bool(_high_cardinality_counts(table, weights, n_rows))


def _high_cardinality_counts(table: Table, weights: np.ndarray | None, n_rows: int) -> dict[int, np.ndarray]:
    """For each column of high cardinality, the rows of each category. `n_rows` includes any earlier rows."""
    found = {}
    for index in np.flatnonzero(table.schema.nominal).tolist():
        if (size := len(table.schema.columns[index].categories)) > _FEW:
            counts = np.bincount(_codes(table, index, weights), minlength=size + 1)[:size]
            if _is_high_cardinality(counts, n_rows):
                found[index] = counts
    return found


def _is_high_cardinality(counts: np.ndarray, n_rows: int) -> bool:
    """Whether a column has so many categories that it gets coefficients only if it passes a test."""
    n_seen = int(np.count_nonzero(counts))
    return n_seen > _FEW and (n_seen > min(n_rows / _ENOUGH_ROWS, _VERY_MANY) or _mostly_unique(counts))


def choose_categories(
    table: Table,
    weights: np.ndarray | None,
    find_useless: Callable[[Table, list[int]], list[int]],
    earlier: LinearSolution | None = None,
    max_terms: int = MAX_TERMS,
) -> tuple[Table, tuple[str, ...]]:
    """The table without the categories that get no coefficient, and the names of the columns that have none left.

    Rows of those categories count as missing, as do those of unseen ones. Those of `earlier` rows stay.
    `find_useless` tests some columns against the target.
    """
    if not table.schema.nominal.any():
        return table, ()
    n_rows = table.n_rows if weights is None else int(np.count_nonzero(weights))
    known = None
    ignored: tuple[str, ...] = ()
    if earlier is not None:
        known, ignored = earlier.sums.schema, earlier.ignored
        n_rows += earlier.sums.n_rows
    counts = _high_cardinality_counts(table, weights, n_rows)
    if not counts:
        return table, ignored

    # Categories that occur once go if they are the rule. Then whole columns go, if they fail the test.
    old = {at: _known_codes(table, at, known) for at in counts}
    for at, found in counts.items():
        if _mostly_unique(found) and not (old[at].any() and len(found) <= _VERY_MANY):
            found[found == 1] = 0
    repeated = _with_categories(table, {at: (found > 0) | old[at] for at, found in counts.items()})
    untested = [at for at in counts if not old[at].any()]
    useless = find_useless(repeated, untested) if untested else []
    for at in useless:
        counts[at][:] = 0

    # If there is no room for all, the most frequent stay. Equally frequent ones stay or go together.
    columns = enumerate(table.schema.columns)
    n_free = max_terms - sum(old[at].sum() if at in counts else len(column.categories) or 1 for at, column in columns)
    frequencies = np.sort(np.concatenate([found[~old[at]] for at, found in counts.items()]))[::-1]
    least = frequencies[max(n_free, 0)] if len(frequencies) > n_free else 0
    kept = {at: (found > least) | old[at] for at, found in counts.items()}
    emptied = [table.schema.names[at] for at, own in kept.items() if not own.any()]
    return _with_categories(table, kept), (*ignored, *emptied)


def _mostly_unique(counts: np.ndarray) -> bool:
    return bool(np.count_nonzero(counts == 1) > max(_FEW, np.count_nonzero(counts) / 2))


def _codes(table: Table, index: int, weights: np.ndarray | None) -> np.ndarray:
    """Of the rows with weight. A missing category has the code after the last."""
    codes = np.nan_to_num(table.column(index), nan=len(table.schema.columns[index].categories)).astype(np.intp)
    return codes if weights is None else codes[weights > 0]


def _known_codes(table: Table, index: int, known: Schema | None) -> np.ndarray:
    codes = {} if known is None else known.columns[index].codes
    return np.array([category in codes for category in table.schema.columns[index].categories])


def _with_categories(table: Table, kept: dict[int, np.ndarray]) -> Table:
    columns = list(table.schema.columns)
    for index, is_kept in kept.items():
        categories = tuple(columns[index].categories[code] for code in np.flatnonzero(is_kept))
        columns[index] = dataclasses.replace(
            columns[index], categories=categories, pooled=not is_kept.all() or columns[index].pooled
        )
    return encode_like(Schema(tuple(columns), table.schema.named), table)


def useless_for_classes(labels: np.ndarray, table: Table, columns: list[int]) -> list[int]:
    """Those of the columns whose categories have the classes in shares that chance explains, by Pearson's test."""
    class_sizes, useless = np.bincount(labels), []
    for index in columns:
        codes = _codes(table, index, None)
        sizes, cells = np.bincount(codes), sparse.csr_array((np.ones(len(codes)), (codes, labels))).tocoo()
        statistic = len(codes) * ((cells.data**2 / sizes[cells.row] / class_sizes[cells.col]).sum() - 1)
        if not special.chdtrc((np.count_nonzero(sizes) - 1) * (len(class_sizes) - 1) or np.nan, statistic) < _MAX_P:
            useless.append(index)
    return useless


def useless_for_numbers(
    y: np.ndarray, weights: np.ndarray | None, n_threads: int, table: Table, columns: list[int]
) -> list[int]:
    """Those of the columns that explain too little of what the other columns leave, by an analysis of variance."""
    rest = _with_categories(table, {index: np.zeros(0, bool) for index in columns})
    _, solution = least_squares(rest, y, weights, n_threads)
    residuals = (y - evaluate(solution, rest, n_threads)) * solution.sums.scales[-1]
    codes = {index: _codes(table, index, weights) for index in columns}
    if weights is None:
        weights = np.ones(len(y))
    residuals, weights, df = residuals[weights > 0], weights[weights > 0] / weights.max(), solution.df_residual

    def analysis(index: int) -> tuple[float, int, np.ndarray]:
        """The F statistic, its first degrees of freedom, and the residuals within the categories."""
        totals = np.bincount(codes[index], weights)
        means = np.bincount(codes[index], weights * residuals) / np.where(totals > 0, totals, 1)
        within, n_effects = residuals - means[codes[index]], int(np.count_nonzero(totals)) - 1
        if not 0 < n_effects < len(residuals) - 1:
            return 0.0, n_effects, within
        error = max(weights @ within**2, solution.noise, 1e-200) / (len(residuals) - 1 - n_effects)
        return float(totals @ means**2 / n_effects / error), n_effects, within

    while codes and df > 0:
        found = {index: analysis(index) for index in codes}
        best = max(found, key=lambda index: found[index][0])
        f, n_effects, within = found[best]
        if not (f > _MIN_F and special.fdtrc(n_effects, len(within) - 1 - n_effects, f) < _MAX_P):
            break
        residuals, df = within, df - n_effects
        del codes[best]
    return list(codes)
