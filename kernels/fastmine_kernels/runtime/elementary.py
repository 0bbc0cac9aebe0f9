"""exp, log and conversions, from plain arithmetic: loops over them vectorise, and give the same bits everywhere."""

import math

import numpy as np

from fastmine_kernels.runtime.jit import inline, int64

# Adding this to a number below 2**51 rounds it to an integer, which then stands in the sum's lowest bits.
_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_LOG_2 = math.log(2)
_LOG_2_HIGH, _LOG_2_LOW = 0.693145751953125, 1.4286068203094173e-06  # the first has few bits, so multiples are exact
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


@inline
def bits_of(value: float) -> int:
    """Of numbers that are not negative, the larger has the larger bits. A maximum of integers vectorises."""
    return int64(np.float64(value).view(np.int64))


@inline
def from_bits(bits: int) -> float:
    return np.int64(bits).view(np.float64)


@inline
def to_integer(value: float) -> int:
    """The nearest integer, for a magnitude below 2**51."""
    return bits_of(value + _ROUNDER) - _ROUNDER_BITS


@inline
def to_float(integer: int) -> float:
    """For a magnitude below 2**51."""
    return from_bits(integer + _ROUNDER_BITS) - _ROUNDER


@inline
def clip(value: float, lower: float, upper: float) -> float:
    value = value if value > lower else lower
    return value if value < upper else upper


@inline
def exp(x: float) -> float:
    """To a relative error of 1e-14. It levels off beyond 708 and -708."""
    x = clip(x, -708.0, 708.0)
    power = to_integer(x * (1 / _LOG_2))
    r = x - to_float(power) * _LOG_2_HIGH - to_float(power) * _LOG_2_LOW
    r2 = r * r
    r4 = r2 * r2
    # Taylor's series, in three parts that the processor can work on side by side.
    low = (1 + r) + r2 * (1 / 2 + r * (1 / 6))
    middle = (1 / 24 + r * (1 / 120)) + r2 * (1 / 720 + r * (1 / 5040))
    high = (1 / 40320 + r * (1 / 362880)) + r2 * (1 / 3628800 + r * (1 / 39916800))
    return from_bits(bits_of(low + r4 * (middle + r4 * high)) + (power << 52))


@inline
def log(x: float) -> float:
    """Of a positive, normal number, to an absolute error of 1e-13."""
    power = (bits_of(x) - _ROOT_HALF_BITS) >> 52
    mantissa = from_bits(bits_of(x) - (power << 52))
    s = (mantissa - 1) / (mantissa + 1)  # log(mantissa) = 2 * atanh(s)
    s2 = s * s
    s4 = s2 * s2
    low = (2 + s2 * (2 / 3)) + s4 * (2 / 5 + s2 * (2 / 7))
    high = (2 / 9 + s2 * (2 / 11)) + s4 * (2 / 13 + s2 * (2 / 15))
    return s * (low + s4 * s4 * high) + to_float(power) * _LOG_2
