"""Lets one kernel read vectors of float32 or float64."""

from typing import Any

from numba.core import types
from numba.extending import intrinsic

from fastmine_kernels.runtime.intrinsics import Vector


@intrinsic
def widened(typing: Any, floats: Any) -> Any:
    """The same lanes as float64."""
    kind = Vector(types.float64, floats.lanes)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return arguments[0] if floats == kind else builder.fpext(arguments[0], context.get_value_type(kind))

    return kind(floats), emit
