"""Operations that Numba lacks, written in portable LLVM: each processor gets the best instructions that it has.

None checks bounds, even when Numba is asked to. Arrays must be contiguous.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

LANES = 4  # of the operations on tallies
_I32, _I64 = ir.IntType(32), ir.IntType(64)


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any, lanes: int = 1) -> Any:
    """A pointer to `lanes` items, from a flat index."""
    pointer = builder.gep(context.make_array(array_type)(context, builder, array).data, [index])
    return builder.bitcast(pointer, ir.VectorType(context.get_data_type(array_type.dtype), lanes).as_pointer())


def _vector(builder: Any, items: Any) -> Any:
    vector = ir.Constant(ir.VectorType(items[0].type, len(items)), ir.Undefined)
    for lane, item in enumerate(items):
        vector = builder.insert_element(vector, item, _I32(lane))
    return vector


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Starts to load the item at a flat index into the cache."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.bitcast(_address(context, builder, array, *arguments), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, _I32(0), _I32(3), _I32(1)])

    return types.none(array, types.int64), emit


@intrinsic
def trailing_zeros(typing: Any, bits: Any) -> Any:
    """The index of the lowest set bit of a 64-bit integer, or 64."""
    return types.int64(bits), lambda context, builder, signature, arguments: builder.cttz(*arguments, cgutils.false_bit)


@intrinsic
def float_bits(typing: Any, value: Any) -> Any:
    """The bits of a float64, as an int64."""
    return types.int64(types.float64), lambda context, builder, signature, arguments: builder.bitcast(*arguments, _I64)


@intrinsic
def nonzero_mask(typing: Any, flags: Any, start: Any) -> Any:
    """An int64 whose bit i tells whether `flags[start + i]` is set, for 64 items."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        items = builder.load(_address(context, builder, flags, arguments[0], arguments[1], 64), align=1)
        return builder.bitcast(builder.icmp_unsigned("!=", items, ir.Constant(items.type, None)), _I64)

    return types.int64(flags, types.int64), emit


@intrinsic
def count_below(typing: Any, keys: Any, key: Any) -> Any:
    """How many of the first 32 signed integer `keys` are less than `key`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        items = builder.load(_address(context, builder, keys, arguments[0], _I64(0), lanes=32), align=1)
        less = builder.icmp_signed("<", items, _vector(builder, [arguments[1]] * 32))
        return builder.zext(builder.ctpop(builder.bitcast(less, _I32)), _I64)

    return types.int64(keys, keys.dtype), emit


@intrinsic
def add_lanes(typing: Any, array: Any, start: Any, amounts: Any) -> Any:
    """`array[start : start + 4] += amounts`, a tuple of four floats, from a flat index."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _address(context, builder, array, arguments[0], arguments[1], LANES)
        vector = _vector(builder, cgutils.unpack_tuple(builder, arguments[2]))
        builder.store(builder.fadd(builder.load(pointer, align=1), vector), pointer, align=1)

    return types.none(array, types.int64, types.UniTuple(array.dtype, LANES)), emit


@intrinsic
def sum_lanes(typing: Any, out: Any, at: Any, first: Any, first_at: Any, second: Any, second_at: Any) -> Any:
    """`out[at:] = first[first_at:] + second[second_at:]` for four items, from flat indices."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        to, *sources = (
            _address(context, builder, signature.args[i], arguments[i], arguments[i + 1], LANES) for i in (0, 2, 4)
        )
        add = builder.fadd if isinstance(out.dtype, types.Float) else builder.add
        builder.store(add(*(builder.load(source, align=1) for source in sources)), to, align=1)

    return types.none(out, types.int64, first, types.int64, second, types.int64), emit


@intrinsic
def clear_lanes(typing: Any, array: Any, start: Any) -> Any:
    """`array[start : start + 4] = 0`. Returns whether any bit of them was set."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _address(context, builder, array, arguments[0], arguments[1], LANES)
        bits = builder.bitcast(builder.load(pointer, align=1), ir.IntType(LANES * array.dtype.bitwidth))
        builder.store(ir.Constant(pointer.type.pointee, None), pointer, align=1)
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(array, types.int64), emit


@intrinsic
def cells_of_codes(typing: Any, cells: Any, at: Any, codes: Any, start: Any, bases: Any, shift: Any, item: Any) -> Any:
    """`cells[at:] = ((codes[start:] + bases) << shift) + item` for 16 items, from uint16 codes to uint32."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        offsets = builder.load(_address(context, builder, bases, arguments[4], _I64(0), 16), align=1)
        narrow = builder.load(_address(context, builder, codes, arguments[2], arguments[3], 16), align=1)
        shifts, items = (_vector(builder, [scalar] * 16) for scalar in arguments[5:])
        wide = builder.add(builder.shl(builder.add(builder.zext(narrow, offsets.type), offsets), shifts), items)
        builder.store(wide, _address(context, builder, cells, arguments[0], arguments[1], 16), align=1)

    return types.none(cells, types.int64, codes, types.int64, bases, types.uint32, types.uint32), emit
