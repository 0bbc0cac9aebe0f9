"""What a forecaster remembers of a series: one row of floats, with these fields."""

import numpy as np

from fastmine_kernels.runtime.jit import inline

LEVEL, TREND = 0, 1  # the next forecast is their sum
KNOWN, GAP = 2, 3  # how many values were known, and how many gaps have followed the last of them
ERRORS, UNIT, SQUARES = 4, 5, 6  # how many one-step errors, a bound on them, and the sum of (error / bound)^2
N_FIELDS = 7

FIRST_UNIT = 1e-300
TINY = 1e-100  # a floor for terms that decay, as arithmetic on subnormal numbers is slow


@inline
def add_error(error: float, unit: float, inverse: float, squares: float) -> tuple[float, float, float]:
    """The next `unit`, its inverse and `squares`. Scaled by `unit`, no square overflows or underflows."""
    if abs(error) > unit:
        return abs(error), 1 / abs(error), squares * (unit / error) ** 2 + 1
    return unit, inverse, squares + (error * inverse) ** 2


@inline
def is_infinite(value: float) -> bool:
    return abs(value) == np.inf
