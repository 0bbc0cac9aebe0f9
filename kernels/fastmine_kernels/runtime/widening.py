"""For vectors of eight float64: making them from float32, halving them, and whether a register holds one."""

from typing import Any

from numba.core import types
from numba.extending import intrinsic

from fastmine_kernels.runtime.intrinsics import Vector, _shuffle


@intrinsic
def widened(typing: Any, floats: Any) -> Any:
    """The same lanes as float64."""
    kind = Vector(types.float64, floats.lanes)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return arguments[0] if floats == kind else builder.fpext(arguments[0], context.get_value_type(kind))

    return kind(floats), emit


@intrinsic
def halves(typing: Any, vector: Any) -> Any:
    """The two vectors that it is `joined` from."""
    size = vector.lanes // 2

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        parts = [_shuffle(builder, arguments[0], range(first, first + size)) for first in (0, size)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(Vector(vector.dtype, size), 2)(vector), emit


@intrinsic
def has_wide_registers(typing: Any) -> Any:
    """Whether the code is compiled for registers of eight float64. It is a constant, so a branch on it is free."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, _, features = context.codegen().magic_tuple()
        return context.get_constant(types.boolean, "+avx512f" in features.split(","))

    return types.boolean(), emit
