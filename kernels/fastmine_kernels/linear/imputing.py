"""The missing numbers of new rows, for one group of correlated columns at a time."""

import numpy as np

from fastmine_kernels.runtime.jit import inline, kernel, reads, writes


@inline
def _standardised(value: float, units: np.ndarray) -> float:
    """`units` are a number's origin and scale in the sums, and there its mean, deviation and 1 / deviation."""
    return ((value - units[0]) * units[1] - units[2]) * units[4]


@kernel(
    *(reads(np.float64, 2, "A"), writes(np.float64, 2, "A"), reads(np.float64, 2), reads(np.bool_)),
    *(reads(np.int64), reads(np.int64), reads(np.int64), reads(np.int64), reads(np.float64, 2), reads(np.float64, 3)),
    allocates=True,
    unrolls=False,
)
def impute_group(
    block: np.ndarray,
    filled: np.ndarray,
    units: np.ndarray,
    nominal: np.ndarray,
    columns: np.ndarray,
    bits: np.ndarray,
    predictors: np.ndarray,
    firsts: np.ndarray,
    slopes: np.ndarray,
    regressions: np.ndarray,
) -> None:
    """Writes the missing numbers of the `columns` to `filled`, measured from their origins.

    Each of the `predictors` has lines of `slopes` from its first on: one for a number, or else one for a missing value
    and one for each category. `regressions[pattern]` has the slopes of the missing columns on the residuals of the
    others, where a missing column sets its one of the `bits`. No row's answer depends on another row.
    """
    size, n_rows = len(columns), 0
    rows, patterns = np.empty(len(block) + 1, np.uint64), np.empty(len(block) + 1, np.uint64)
    for row in range(len(block)):
        pattern = 0
        for i in range(size):
            pattern |= np.isnan(block[row, np.uint64(columns[i])]) << bits[i]
        rows[np.uint64(n_rows)], patterns[np.uint64(n_rows)] = row, pattern
        n_rows += pattern > 0

    expected, residuals = np.zeros((size, n_rows)), np.empty((size, n_rows))
    for column, first in zip(predictors, firsts):  # noqa: B905, as Numba's zip has no `strict`
        values, own_units = block[:, column], units[column]
        for i in range(size):
            own, own_slopes = expected[i], slopes[first:, i]
            for at in range(n_rows):
                value = values[rows[at]]
                if nominal[column]:
                    own[at] += own_slopes[1 + int(value if value >= 0 else -1.0)]
                else:
                    effect = _standardised(value, own_units) * own_slopes[0]
                    own[at] += effect if value == value else 0.0
    for i in range(size):
        values, own_units = block[:, columns[i]], units[columns[i]]
        for at in range(n_rows):
            residual = _standardised(values[rows[at]], own_units) - expected[i, at]
            residuals[i, at] = residual if residual == residual else 0.0
    for i in range(size):
        values, out, own_units = block[:, columns[i]], filled[:, columns[i]], units[columns[i]]
        origin, scale, mean, deviation = own_units[0], own_units[1], own_units[2], own_units[3]
        for at in range(n_rows):
            total, known = expected[i, at], values[rows[at]] - origin
            for j in range(size):
                total += regressions[patterns[at], i, j] * residuals[j, at]
            imputed = (mean + total * deviation) / scale
            out[rows[at]] = known if known == known else imputed
