"""Turns rows into columns in the vectors of `intrinsics.py`."""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic


@intrinsic
def transposed(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The four columns of the matrix whose rows are four vectors of four lanes."""

    def emit(context: Any, builder: Any, signature: Any, rows: Any) -> Any:
        def mixed(pair: Any, lanes: list[int]) -> Any:
            return builder.shuffle_vector(*pair, ir.Constant(ir.VectorType(ir.IntType(32), 4), lanes))

        evens, odds = ([mixed(rows[at : at + 2], lanes) for at in (0, 2)] for lanes in ([0, 4, 2, 6], [1, 5, 3, 7]))
        columns = [mixed(pair, lanes) for lanes in ([0, 1, 4, 5], [2, 3, 6, 7]) for pair in (evens, odds)]
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(a, 4)(a, a, a, a), emit
