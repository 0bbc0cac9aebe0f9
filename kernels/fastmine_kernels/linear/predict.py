"""The value of a linear equation on encoded rows."""

import numpy as np

from fastmine_kernels.intrinsics import known_or_zero, load, splat, store
from fastmine_kernels.jit import inline, kernel, reads, writes


@inline
def _add_four_rows(rows: np.ndarray, origins: np.ndarray, slopes: np.ndarray, out: np.ndarray) -> bool:
    """The sums of rows of numbers advance side by side. Returns False, and adds nothing, if one has a hole."""
    a, b, c, d = out[0], out[1], out[2], out[3]
    for column in range(rows.shape[1]):
        origin, slope = origins[column], slopes[column]
        a, b = a + slope * (rows[0, column] - origin), b + slope * (rows[1, column] - origin)
        c, d = c + slope * (rows[2, column] - origin), d + slope * (rows[3, column] - origin)
    if np.isnan(a + b + c + d):
        return False
    out[0], out[1], out[2], out[3] = a, b, c, d
    return True


@kernel(
    *(reads(np.float64, 2, "A"), reads(np.float64), reads(np.float64)),
    *(reads(np.int64), reads(np.bool_), reads(np.float64), writes(np.float64)),
)
def add_effects(
    block: np.ndarray,
    origins: np.ndarray,
    hole_effects: np.ndarray,
    first_terms: np.ndarray,
    nominal: np.ndarray,
    coefficients: np.ndarray,
    out: np.ndarray,
) -> None:
    """Adds the columns to `out` in order, so that the layout changes no bit. An infinity makes a sum not finite."""
    (n_rows, n_columns), done = block.shape, 0
    by_rows = n_columns > 1 and abs(block.strides[1]) < abs(block.strides[0])
    n_nominal = 0
    for flag in nominal:
        n_nominal += flag
    if by_rows and not n_nominal:
        while done + 4 <= n_rows and _add_four_rows(block[done:], origins, coefficients[first_terms[0] :], out[done:]):
            done += 4
    step = 64 if by_rows else 2048
    for start in range(done, n_rows, step):
        sums = out[start : start + step]
        for column in range(n_columns):
            values, first, hole = block[start:, column], first_terms[column], hole_effects[column]
            if nominal[column]:
                for row in range(len(sums)):
                    sums[row] += coefficients[first + int(values[row])] if values[row] >= 0 else hole
            else:
                origin, slope = origins[column], coefficients[first]
                n_packed = len(sums) & -4 if values.strides[0] == 8 else 0
                for row in range(0, n_packed, 4):
                    four = load(values, row, 4)
                    holes = splat(hole, 4) - known_or_zero(splat(hole, 4), four)
                    store(sums, row, load(sums, row, 4) + (known_or_zero((four - origin) * slope, four) + holes))
                for row in range(n_packed, len(sums)):
                    sums[row] += slope * (values[row] - origin) if values[row] == values[row] else hole
