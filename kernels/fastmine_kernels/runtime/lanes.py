"""Operations on vectors for the sweeps of trees, which bin or sort rows and add them up."""

import operator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from fastmine_kernels.runtime.intrinsics import Vector, _address, _call, _lanewise, _reduction
from fastmine_kernels.runtime.narrow import _join, _pick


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
def load_pairs(typing: Any, array: Any, starts: Any) -> Any:
    """Two vectors: of the items at four flat indices, and of the items after those."""
    kind = types.UniTuple(Vector(array.dtype, 4), 2)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        indices = cgutils.unpack_tuple(builder, arguments[1])
        a, b, c, d = (builder.load(_address(context, builder, array, arguments[0], at, 2), align=1) for at in indices)
        even, odd = _join(builder, a, c), _join(builder, b, d)
        vectors = [_pick(builder, even, odd, [item, item + 4, item + 2, item + 6]) for item in (0, 1)]
        return context.make_tuple(builder, kind, vectors)

    return kind(array, types.UniTuple(types.int64, 4)), emit


@intrinsic
def where_less(typing: Any, a: Any, b: Any, chosen: Any, other: Any) -> Any:
    """`np.where(a < b, chosen, other)` for four vectors. Integers count as signed."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        compare = builder.fcmp_ordered if isinstance(a.dtype, types.Float) else builder.icmp_signed
        return builder.select(compare("<", *arguments[:2]), *arguments[2:])

    return chosen(a, a, chosen, chosen), emit


@intrinsic
def to_float64(typing: Any, integers: Any) -> Any:
    kind = Vector(types.float64, integers.lanes)
    return kind(integers), lambda context, builder, _, values: builder.sitofp(values[0], context.get_value_type(kind))
