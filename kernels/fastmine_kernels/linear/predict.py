"""The value of a linear equation on encoded rows."""

import numpy as np

from fastmine_kernels.jit import inline, kernel, reads, writes

_ROWS = 8  # whose sums advance side by side, when a row's values are consecutive


@inline
def _add_column(values: np.ndarray, origin: float, slope: float, hole: float, out: np.ndarray, n_rows: int) -> None:
    for row in range(n_rows):
        out[row] += slope * (values[row] - origin) if values[row] == values[row] else hole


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
    n_rows, n_columns = block.shape
    step = _ROWS if abs(block.strides[1]) < abs(block.strides[0]) else 2048
    for start in range(0, n_rows, step):
        sums = out[start : start + step]
        for column in range(n_columns):
            values, first, hole = block[start:, column], first_terms[column], hole_effects[column]
            if nominal[column]:
                for row in range(len(sums)):
                    sums[row] += coefficients[first + int(values[row])] if values[row] >= 0 else hole
            elif len(sums) == _ROWS:  # a constant count unrolls the loop
                _add_column(values, origins[column], coefficients[first], hole, sums, _ROWS)
            else:
                _add_column(values, origins[column], coefficients[first], hole, sums, len(sums))
