"""Operations that Numba lacks, in LLVM that runs anywhere: each processor gets the best instructions that it has.

A `Vector` is a fixed number of lanes in registers. `load` or `splat` makes one, operators and the functions here work
on it lane by lane, and `store` or a reduction such as `lane_sum` ends it. Operations on single numbers come last.

None checks bounds, even when Numba is asked to. Arrays must be contiguous.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 4  # of the vectors in which trees add up their statistics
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


class Vector(types.Type):
    """Numbers side by side in registers. They take +; floats -, *, / and abs; integers & and <<."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.lanes))


def _shuffle(builder: Any, vector: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes)))


def _splat(builder: Any, item: Any, lanes: int) -> Any:
    return _shuffle(builder, _vector(builder, [item]), [0] * lanes)


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * len(vectors)), name)
    return builder.call(function, vectors)


def _lanewise(function: Any, n_arguments: int, operation: Callable[..., Any]) -> None:
    """Extends a Python function to vectors. Any argument after the first may be a number, which fills every lane."""

    def result(first: Any, *others: Any) -> Any:
        fitting = all(other == first or isinstance(other, types.Number) for other in others)
        return first if isinstance(first, Vector) and fitting else None

    typers = (lambda a: result(a), lambda a, b: result(a, b), lambda a, b, c: result(a, b, c))
    type_callable(function)(lambda context: typers[n_arguments - 1])

    @lower_builtin(function, Vector, *[types.Any] * (n_arguments - 1))
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = signature.return_type
        vectors = [
            value if given == kind else _splat(builder, context.cast(builder, value, given, kind.dtype), kind.lanes)
            for value, given in zip(arguments, signature.args, strict=True)
        ]
        return operation(builder, *vectors)


def multiply_add(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` for a vector `a`, with one rounding or two."""
    return a * b + c


def smaller(a: Any, b: Any) -> Any:
    """The minimum in each lane of a vector `a`; where either is NaN, `b`."""
    return a if a < b else b


def larger(a: Any, b: Any) -> Any:
    """The maximum in each lane of a vector `a`; where either is NaN, `b`."""
    return a if a > b else b


def known_or_zero(a: Any, b: Any) -> Any:
    """A vector `a`, with 0 in the lanes where `b` is NaN."""
    return a if b == b else 0


def is_less(a: Any, b: Any) -> Any:
    """1 in the lanes where a vector of integers `a` is less than `b`, and 0 elsewhere. They count as signed."""
    return int(a < b)


def _select(comparison: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


def _add(builder: Any, a: Any, b: Any) -> Any:
    return builder.add(a, b) if isinstance(a.type.element, ir.IntType) else builder.fadd(a, b)


_lanewise(operator.add, 2, _add)
_lanewise(operator.sub, 2, ir.IRBuilder.fsub)
_lanewise(operator.mul, 2, ir.IRBuilder.fmul)
_lanewise(operator.truediv, 2, ir.IRBuilder.fdiv)
_lanewise(operator.and_, 2, ir.IRBuilder.and_)
_lanewise(operator.lshift, 2, ir.IRBuilder.shl)
_lanewise(is_less, 2, lambda builder, a, b: builder.zext(builder.icmp_signed("<", a, b), a.type))
_lanewise(known_or_zero, 2, lambda builder, a, b: builder.select(builder.fcmp_ordered("ord", b, b), a, a.type(None)))
_lanewise(operator.neg, 1, ir.IRBuilder.fneg)
_lanewise(abs, 1, lambda builder, a: _call(builder, "fabs", a))
_lanewise(multiply_add, 3, lambda builder, *vectors: _call(builder, "fmuladd", *vectors))
_lanewise(smaller, 2, _select("<"))
_lanewise(larger, 2, _select(">"))


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, start: Any, lanes: Any) -> Any:
    """A vector of a constant number of items, from a flat index."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, arguments[0], arguments[1], lanes.literal_value), align=1)

    return Vector(array.dtype, lanes.literal_value)(array, types.int64, lanes), emit


@intrinsic
def store(typing: Any, array: Any, start: Any, vector: Any) -> Any:
    """Writes a vector at a flat index. Floats go to the nearest integer if the array holds integers; they must fit."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, items = _address(context, builder, array, arguments[0], arguments[1], vector.lanes), arguments[2]
        if array.dtype != vector.dtype:
            items = builder.fptosi(_call(builder, "rint", items), pointer.type.pointee)
        builder.store(items, pointer, align=1)

    return types.none(array, types.int64, vector), emit


@intrinsic
def store_chosen(typing: Any, array: Any, start: Any, vector: Any, bits: Any) -> Any:
    """Writes side by side the lanes whose bits are set, of a 256-bit vector. All 256 bits may be overwritten."""
    lanes, eight = vector.lanes, ir.VectorType(_I32, 8)
    parts = [range(8 * lane // lanes, 8 * (lane + 1) // lanes) for lane in range(lanes)]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        items, index, values, mask = arguments
        if "+avx2" in context.codegen()._tm_features:  # LLVM does not find this instruction by itself
            picks = ([at for lane in range(lanes) if m >> lane & 1 for at in parts[lane]] for m in range(1 << lanes))
            orders = context.insert_const_bytes(builder.module, b"".join(bytes(own).ljust(8, b"\0") for own in picks))
            orders = builder.bitcast(orders, ir.VectorType(ir.IntType(8), 8).as_pointer())
            order = builder.load(builder.gep(orders, [builder.and_(mask, _I64((1 << lanes) - 1))]), align=1)
            kind = ir.FunctionType(eight, [eight, eight])
            permute = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx2.permd")
            chosen = builder.call(permute, [builder.bitcast(values, eight), builder.zext(order, eight)])
            pointer = _address(context, builder, array, items, index, lanes)
            builder.store(builder.bitcast(chosen, values.type), pointer, align=1)
            return
        for lane in range(lanes):
            builder.store(_shuffle(builder, values, [lane]), _address(context, builder, array, items, index), align=1)
            index = builder.add(index, builder.and_(builder.lshr(mask, _I64(lane)), _I64(1)))

    return types.none(array, types.int64, vector, types.int64), emit


@intrinsic(prefer_literal=True)
def splat(typing: Any, number: Any, lanes: Any) -> Any:
    """A vector with one number in each of a constant number of lanes."""
    kind = Vector(types.unliteral(number), lanes.literal_value)
    return kind(kind.dtype, lanes), lambda context, builder, _, arguments: _splat(builder, arguments[0], kind.lanes)


@intrinsic
def vector_of(typing: Any, numbers: Any) -> Any:
    """A vector from a tuple of floats."""
    kind, given = Vector(types.float64, len(numbers)), types.UniTuple(types.float64, len(numbers))
    return kind(given), lambda context, builder, _, values: _vector(builder, cgutils.unpack_tuple(builder, values[0]))


@intrinsic
def zeros_like(typing: Any, vector: Any) -> Any:
    return vector(vector), lambda context, builder, _, values: values[0].type(None)


@intrinsic
def any_bit(typing: Any, vector: Any) -> Any:
    """Whether any bit of a vector is set."""
    bits = ir.IntType(vector.lanes * vector.dtype.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.icmp_unsigned("!=", builder.bitcast(arguments[0], bits), bits(0))

    return types.boolean(vector), emit


@intrinsic
def to_uint32(typing: Any, narrow: Any) -> Any:
    kind = Vector(types.uint32, narrow.lanes)
    return kind(narrow), lambda context, builder, _, values: builder.zext(values[0], context.get_value_type(kind))


@intrinsic
def to_float32(typing: Any, integers: Any) -> Any:
    kind = Vector(types.float32, integers.lanes)
    return kind(integers), lambda context, builder, _, values: builder.sitofp(values[0], context.get_value_type(kind))


@intrinsic
def mask_at_most(typing: Any, vector: Any, limit: Any) -> Any:
    """An int64 whose bit i tells whether lane i is at most `limit`. Integers count as unsigned."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        compare = builder.fcmp_ordered if isinstance(vector.dtype, types.Float) else builder.icmp_unsigned
        within = compare("<=", arguments[0], _splat(builder, arguments[1], vector.lanes))
        return builder.zext(builder.bitcast(within, ir.IntType(vector.lanes)), _I64)

    return types.int64(vector, vector.dtype), emit


def _reduction(operation: Callable[..., Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while half := vector.type.count // 2:
            vector = operation(builder, *(_shuffle(builder, vector, range(at, at + half)) for at in (0, half)))
        return builder.extract_element(vector, _I32(0))

    return intrinsic(lambda typing, vector: (vector.dtype(vector), emit))


lane_sum = _reduction(_add)
lane_max = _reduction(_select(">"))


@intrinsic
def pair_products(typing: Any, vector: Any, array: Any, start: Any) -> Any:
    """The int32 lanes `vector[2 * i] * array[start] + vector[2 * i + 1] * array[start + 1]`, of int16 inputs."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pair = builder.bitcast(
            builder.load(_address(context, builder, array, arguments[1], arguments[2], 2), align=1), _I32
        )
        pairs = builder.bitcast(_splat(builder, pair, vector.lanes // 2), arguments[0].type)
        wide = ir.VectorType(_I32, vector.lanes)
        products = builder.mul(builder.sext(arguments[0], wide), builder.sext(pairs, wide))
        return builder.add(*(_shuffle(builder, products, range(odd, vector.lanes, 2)) for odd in (0, 1)))

    return Vector(types.int32, vector.lanes // 2)(vector, array, types.int64), emit


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` with one rounding on every processor, for three floats or three vectors."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, "fma", *arguments) if isinstance(a, Vector) else builder.fma(*arguments)

    return a(a, a, a), emit


@intrinsic
def popcount(typing: Any, bits: Any) -> Any:
    """The number of set bits of an int64, or of each lane of a vector of integers."""
    kind = bits if isinstance(bits, Vector) else types.int64

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, "ctpop", *arguments) if isinstance(bits, Vector) else builder.ctpop(*arguments)

    return kind(kind), emit


@intrinsic
def spread_bits(typing: Any, array: Any, start: Any, bits: Any) -> Any:
    """Writes each bit of an int64 as a byte of 0 or 1, lowest first, over the 64 bytes from a flat index."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        flags = builder.bitcast(arguments[2], ir.VectorType(ir.IntType(1), 64))
        spread = builder.zext(flags, ir.VectorType(ir.IntType(8), 64))
        pointer = _address(context, builder, array, arguments[0], arguments[1])
        builder.store(spread, builder.bitcast(pointer, spread.type.as_pointer()), align=1)

    return types.none(array, types.int64, types.int64), emit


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
def keep_rolled(typing: Any) -> Any:
    """Stops LLVM from unrolling the loop around it, which spills registers if the loop needs them all."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return types.none(), emit


def _counter(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(_address(context, builder, signature.args[0], *arguments[:2]), _I64.as_pointer())


@intrinsic
def atomic_load(typing: Any, counters: Any, index: Any) -> Any:
    """An int64 that other threads change. Like the next two, it orders the reads and writes around it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_counter(context, builder, signature, arguments), "seq_cst", 8)

    return types.int64(counters, types.int64), emit


@intrinsic
def atomic_add(typing: Any, counters: Any, index: Any, amount: Any) -> Any:
    """Adds to an int64, and returns the sum."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counter = _counter(context, builder, signature, arguments)
        return builder.add(builder.atomic_rmw("add", counter, arguments[2], "seq_cst"), arguments[2])

    return types.int64(counters, types.int64, types.int64), emit


@intrinsic
def atomic_replace(typing: Any, counters: Any, index: Any, old: Any, new: Any) -> Any:
    """Sets an int64 to `new` if it is still `old`, and tells whether it was."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counter = _counter(context, builder, signature, arguments)
        return builder.extract_value(builder.cmpxchg(counter, *arguments[2:], "seq_cst"), 1)

    return types.boolean(counters, types.int64, types.int64, types.int64), emit


@intrinsic
def call_address(typing: Any, address: Any, first: Any, second: Any, third: Any) -> Any:
    """Calls the C function at an address with three integers or addresses, and returns its int64."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function = builder.inttoptr(arguments[0], ir.FunctionType(_I64, [_I64] * 3).as_pointer())
        return builder.call(function, arguments[1:])

    return types.int64(*[types.int64] * 4), emit
