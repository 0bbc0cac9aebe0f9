"""Vectors of narrow integers, of which a register holds many: products of bytes, minima and sorting."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from fastmine_kernels.runtime.intrinsics import Vector, _call, _shuffle, _splat

_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
# LLVM does not find these instructions by itself. Each takes this many bytes.
_BYTE_PRODUCTS = {"+avx512bw": (64, "llvm.x86.avx512.pmaddubs.w.512"), "+avx2": (32, "llvm.x86.avx2.pmadd.ub.sw")}


def _pick(builder: Any, a: Any, b: Any, lanes: Any) -> Any:
    """Lanes of `a` followed by `b`."""
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes)))


def _join(builder: Any, a: Any, b: Any) -> Any:
    return _pick(builder, a, b, range(2 * a.type.count))


@intrinsic
def byte_products(typing: Any, vector: Any, word: Any) -> Any:
    """The lanes `vector[2 * i] * a + vector[2 * i + 1] * b`, as uint16. Each sum must fit int16.

    The vector holds 64 or 128 int8. The word is a uint32 of the unsigned bytes a, b, a and b, lowest first.
    """
    kind = Vector(types.uint16, vector.lanes // 2)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        signed, words = arguments[0], context.get_value_type(kind)
        unsigned = builder.bitcast(_splat(builder, arguments[1], vector.lanes // 4), signed.type)
        for feature, (width, name) in _BYTE_PRODUCTS.items():
            if feature in context.codegen()._tm_features:
                own = ir.FunctionType(ir.VectorType(_I16, width // 2), [ir.VectorType(_I8, width)] * 2)
                function = cgutils.get_or_insert_function(builder.module, own, name)
                parts = [
                    builder.call(
                        function, [_shuffle(builder, side, range(at, at + width)) for side in (unsigned, signed)]
                    )
                    for at in range(0, vector.lanes, width)
                ]
                while len(parts) > 1:
                    parts = [_join(builder, *parts[at : at + 2]) for at in range(0, len(parts), 2)]
                return parts[0]
        halves = (
            [_shuffle(builder, side, range(odd, vector.lanes, 2)) for side in (signed, unsigned)] for odd in (0, 1)
        )
        return builder.add(*(builder.mul(builder.sext(a, words), builder.zext(b, words)) for a, b in halves))

    return kind(vector, types.uint32), emit


@intrinsic
def leading_bits(typing: Any, floats: Any) -> Any:
    """The upper half of each float64, as uint32. Numbers that are not negative keep their order, or become equal."""
    kind = Vector(types.uint32, floats.lanes)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.VectorType(_I64, floats.lanes))
        return builder.trunc(builder.lshr(bits, _splat(builder, _I64(32), floats.lanes)), context.get_value_type(kind))

    return kind(floats), emit


@intrinsic
def minimum(typing: Any, a: Any, b: Any) -> Any:
    """In each lane of two vectors of unsigned integers."""
    return a(a, a), lambda context, builder, signature, arguments: _call(builder, "umin", *arguments)


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    """In each lane of two vectors of unsigned integers."""
    return a(a, a), lambda context, builder, signature, arguments: _call(builder, "umax", *arguments)


@intrinsic
def joined(typing: Any, a: Any, b: Any) -> Any:
    """Two vectors end to end."""
    return Vector(a.dtype, 2 * a.lanes)(a, a), lambda context, builder, _, arguments: _join(builder, *arguments)


@intrinsic
def lane_at(typing: Any, vector: Any, lane: Any) -> Any:
    return vector.dtype(vector, types.int64), lambda context, builder, _, values: builder.extract_element(*values)


@intrinsic
def sorted_lanes(typing: Any, vector: Any) -> Any:
    """Unsigned integers in ascending order, by Batcher's bitonic network, which has no branch."""
    lanes = range(vector.lanes)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        items = arguments[0]
        for level in range(1, vector.lanes.bit_length()):
            for flip in [(1 << level) - 1, *(1 << lower for lower in reversed(range(level - 1)))]:
                partners = _shuffle(builder, items, [lane ^ flip for lane in lanes])
                low, high = (_call(builder, name, items, partners) for name in ("umin", "umax"))
                items = _pick(builder, low, high, [lane + len(lanes) * (lane ^ flip < lane) for lane in lanes])
        return items

    return vector(vector), emit
