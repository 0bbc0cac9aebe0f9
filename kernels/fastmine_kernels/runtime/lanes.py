"""Operations on vectors of integers, for binning rows and adding up their bins."""

import operator
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from fastmine_kernels.runtime.intrinsics import Vector, _call, _lanewise, _reduction
from fastmine_kernels.runtime.narrow import _pick


def at_most(a: Any, b: Any) -> Any:
    """The minimum in each lane of a vector `a` of signed integers."""
    return min(a, b)


def at_least(a: Any, b: Any) -> Any:
    """The maximum in each lane of a vector `a` of signed integers."""
    return max(a, b)


_lanewise(at_most, 2, lambda builder, a, b: _call(builder, "smin", a, b))
_lanewise(at_least, 2, lambda builder, a, b: _call(builder, "smax", a, b))
_lanewise(operator.rshift, 2, ir.IRBuilder.ashr)
least_lane = _reduction(lambda builder, a, b: _call(builder, "smin", a, b))
greatest_lane = _reduction(lambda builder, a, b: _call(builder, "smax", a, b))


@intrinsic
def running_sums(typing: Any, integers: Any) -> Any:
    """`np.cumsum` of the lanes."""
    lanes = integers.lanes

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = arguments[0]
        for level in range(lanes.bit_length() - 1):
            first = lanes - (1 << level)
            sums = builder.add(sums, _pick(builder, sums.type(None), sums, range(first, first + lanes)))
        return sums

    return integers(integers), emit


@intrinsic
def to_float64(typing: Any, integers: Any) -> Any:
    kind = Vector(types.float64, integers.lanes)
    return kind(integers), lambda context, builder, _, values: builder.sitofp(values[0], context.get_value_type(kind))
