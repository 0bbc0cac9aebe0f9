"""Writes little LLVM for code without reference counts: every line costs time to write, parse and tidy away."""

import collections
from typing import Any

from numba.core import analysis, cgutils, ir, lowering, types
from numba.np import arrayobj

_ZERO = cgutils.intp_t(0)


class Lowering(lowering.Lower):
    """Whatever this has no shorter way for is left to Numba."""

    def _find_singly_assigned_variable(self) -> None:
        """These need no stack slot. Numba finds those of one block, and reloads a whole tuple of arrays elsewhere."""
        homes = collections.defaultdict(list)
        for label, block in self.blocks.items():
            for assignment in block.find_insts(ir.Assign):
                homes[assignment.target.name].append(label)
        names = {name for name, labels in homes.items() if len(labels) == 1}
        dominators = analysis.compute_cfg_from_blocks(self.blocks).dominators()
        for label, used in analysis.compute_use_defs(self.blocks).usemap.items():
            earlier = {other for other in dominators.get(label, ()) if other < label}  # blocks are lowered in order
            names -= {name for name in used & names if homes[name][0] not in earlier}
        self._singly_assigned_vars, self._blk_local_varmap = names, dict[str, Any]()

    def lower_expr(self, result_type: Any, expression: Any) -> Any:
        """The start of a loop over a range whose step is 1."""
        if expression.op != "getiter" or result_type != types.range_iter64_type:
            return super().lower_expr(result_type, expression)
        [made, *others] = self.func_ir._definitions[expression.value.name]
        called = self.typeof(made.func.name) if getattr(made, "op", "") == "call" else None
        if others or getattr(called, "typing_key", None) is not range or len(made.args) > 2 or made.vararg:
            return super().lower_expr(result_type, expression)
        start, stop, step = cgutils.unpack_tuple(self.builder, self.loadvar(expression.value.name), 3)
        at, count = (cgutils.alloca_once_value(self.builder, value) for value in (start, self._distance(start, stop)))
        return self._record(result_type, iter=at, stop=stop, step=step, count=count)

    def lower_getitem(self, result_type: Any, expression: Any, array: Any, index: Any, signature: Any) -> Any:
        kind, index_type = self.typeof(array.name), self.typeof(index.name)
        if (item := self._item(array, index)) is not None:
            value = arrayobj.load_item(self.context, self.builder, kind, item)
            return self.context.cast(self.builder, value, kind.dtype, result_type)
        is_plain = index_type == types.slice2_type or isinstance(index_type, types.Integer)
        if is_plain and _is_c_array(kind) and _is_c_array(result_type):
            return self._part(result_type, array, index)
        return super().lower_getitem(result_type, expression, array, index, signature)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        if (item := self._item(array, index)) is None:
            return super().lower_setitem(array, index, value, signature)
        kind, given = self.typeof(array.name), self._cast_var(value, signature.args[2])
        converted = self.context.cast(self.builder, given, signature.args[2], kind.dtype)
        return arrayobj.store_item(self.context, self.builder, kind, converted, item)

    def _item(self, array: Any, index: Any) -> Any:
        """The address of a single item of a C array, without Numba's copy of the array on the stack; or None."""
        kind, index_type = self.typeof(array.name), self.typeof(index.name)
        is_tuple = isinstance(index_type, types.BaseTuple)
        index_types = tuple(index_type) if is_tuple else (index_type,)
        if not _is_c_array(kind) or kind.ndim != len(index_types):
            return None
        if not all(isinstance(each, types.Integer) for each in index_types):
            return None
        (data, shape), given = self._data_and_shape(array), self.loadvar(index.name)
        indices = cgutils.unpack_tuple(self.builder, given) if is_tuple else [given]
        places = list(map(self._place, index_types, indices, shape, range(kind.ndim)))
        return cgutils.get_item_pointer2(self.context, self.builder, data, shape, None, "C", places)

    def _part(self, result_type: Any, array: Any, index: Any) -> Any:
        """A row or a slice of a C array, without a branch."""
        builder, index_type, given = self.builder, self.typeof(index.name), self.loadvar(index.name)
        data, (length, *shape) = self._data_and_shape(array)
        if isinstance(index_type, types.Integer):
            first, lengths = self._place(index_type, given, length, 0), shape
        else:
            first, stop = (self._clipped(builder.extract_value(given, end), length) for end in range(2))
            lengths = [self._distance(first, stop), *shape]
        size = cgutils.intp_t(self.context.get_abi_sizeof(data.type.pointee))
        n_items, strides = lengths[-1], [size]
        for own in reversed(lengths[:-1]):
            n_items, strides = builder.mul(n_items, own), [builder.mul(n_items, size), *strides]
        for own in shape:
            first = builder.mul(first, own)
        by_axis = {"shape": cgutils.pack_array(builder, lengths), "strides": cgutils.pack_array(builder, strides)}
        return self._record(result_type, nitems=n_items, itemsize=size, data=builder.gep(data, [first]), **by_axis)

    def _data_and_shape(self, array: Any) -> tuple[Any, list[Any]]:
        model, value = self.context.data_model_manager[self.typeof(array.name)], self.loadvar(array.name)
        data, shape = (model.get(self.builder, value, field) for field in ("data", "shape"))
        return data, cgutils.unpack_tuple(self.builder, shape)

    def _place(self, index_type: Any, index: Any, length: Any, axis: int) -> Any:
        place = arrayobj.fix_integer_index(self.context, self.builder, index_type, index, length)
        if self.context.enable_boundscheck:
            cgutils.do_boundscheck(self.context, self.builder, place, length, axis)
        return place

    def _clipped(self, end: Any, length: Any) -> Any:
        """As Python reads the end of a slice."""
        builder = self.builder
        from_back = self._distance(builder.neg(end), length)
        within = builder.select(builder.icmp_signed("<", end, length), end, length)
        return builder.select(builder.icmp_signed("<", end, _ZERO), from_back, within)

    def _distance(self, start: Any, stop: Any) -> Any:
        """0 if `stop` comes first."""
        difference = self.builder.sub(stop, start)
        return self.builder.select(self.builder.icmp_signed(">", difference, _ZERO), difference, _ZERO)

    def _record(self, kind: Any, **fields: Any) -> Any:
        model, value = self.context.data_model_manager[kind], self.context.get_constant_null(kind)
        for name, field in fields.items():
            value = model.set(self.builder, value, field, name)
        return value


def _is_c_array(kind: Any) -> bool:
    return isinstance(kind, types.Array) and kind.layout == "C"
