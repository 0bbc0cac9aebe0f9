"""Comparisons of the vectors of `intrinsics.py`, lane by lane."""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic


def _blend(comparison: str) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b, then, otherwise = arguments
        compare = builder.fcmp_ordered if isinstance(signature.args[0].dtype, types.Float) else builder.icmp_signed
        return builder.select(compare(comparison, a, b), then, otherwise)

    return intrinsic(lambda typing, a, b, then, otherwise: (then(a, a, then, then), emit))


# All four arguments are vectors with the same number of lanes. Integers count as signed.
where_equal = _blend("==")  # `np.where(a == b, then, otherwise)`
where_greater = _blend(">")  # `np.where(a > b, then, otherwise)`


@intrinsic
def count_greater(typing: Any, a: Any, b: Any) -> Any:
    """`np.count_nonzero(a > b)` for two vectors of floats."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", *arguments), ir.IntType(a.lanes))
        return builder.ctpop(builder.zext(bits, ir.IntType(64)))

    return types.int64(a, a), emit
