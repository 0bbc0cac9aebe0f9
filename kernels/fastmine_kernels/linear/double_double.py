"""Double-double arithmetic (Dekker, 1971): a number is the unevaluated sum `high + low`, with about 30 digits.

Floats or vectors may be passed.
"""

from typing import Any

from fastmine_kernels.runtime.intrinsics import fma
from fastmine_kernels.runtime.jit import inline


@inline
def add(high: Any, low: Any, other_high: Any, other_low: Any) -> tuple[Any, Any]:
    rounded = high + other_high
    absorbed = rounded - high
    error = (high - (rounded - absorbed)) + (other_high - absorbed) + (low + other_low)
    total = rounded + error
    return total, error - (total - rounded)


@inline
def exact_product(a: Any, b: Any) -> tuple[Any, Any]:
    rounded = a * b
    return rounded, fma(a, b, rounded * -1.0)


@inline
def multiply(high: Any, low: Any, other_high: Any, other_low: Any) -> tuple[Any, Any]:
    rounded, error = exact_product(high, other_high)
    return rounded, fma(high, other_low, fma(low, other_high, error))


@inline
def divide(high: float, low: float, other_high: float, other_low: float) -> tuple[float, float]:
    rounded = high / other_high
    return rounded, (fma(-rounded, other_high, high) + fma(-rounded, other_low, low)) / other_high
