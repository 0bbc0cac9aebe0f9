"""Numba's compiler, less the work that kernels do not need. LLVM's optimisations stay as they are."""

import collections
import functools
import operator
from types import SimpleNamespace
from typing import Any

from numba.core import analysis, cgutils, codegen, compiler, ir, lowering, typed_passes, types, untyped_passes
from numba.core.compiler_machinery import register_pass
from numba.np import arrayobj


class _Lowering(lowering.Lower):
    """Writes little LLVM for code without reference counts: every line costs time to write, parse and tidy away."""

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

    def lower_getitem(self, result_type: Any, expression: Any, array: Any, index: Any, signature: Any) -> Any:
        if (item := self._item(array, index)) is None:
            return super().lower_getitem(result_type, expression, array, index, signature)
        kind = self.typeof(array.name)
        value = arrayobj.load_item(self.context, self.builder, kind, item)
        return self.context.cast(self.builder, value, kind.dtype, result_type)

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
        if not isinstance(kind, types.Array) or kind.layout != "C" or kind.ndim != len(index_types):
            return None
        if not all(isinstance(each, types.Integer) for each in index_types):
            return None
        model, builder = self.context.data_model_manager[kind], self.builder
        data, shape = (model.get(builder, self.loadvar(array.name), field) for field in ("data", "shape"))
        indices = cgutils.unpack_tuple(builder, self.loadvar(index.name)) if is_tuple else [self.loadvar(index.name)]
        shape = cgutils.unpack_tuple(builder, shape)
        for axis, each in enumerate(index_types):
            indices[axis] = arrayobj.fix_integer_index(self.context, builder, each, indices[axis], shape[axis])
            if self.context.enable_boundscheck:
                cgutils.do_boundscheck(self.context, builder, indices[axis], shape[axis], axis)
        return cgutils.get_item_pointer2(self.context, builder, data, shape, None, "C", indices)


@register_pass(mutates_CFG=True, analysis_only=False)
class _LoweringPass(typed_passes.BaseNativeLowering):
    _name = "fastmine_lowering"
    lowering_class = _Lowering


class _FixedFlags(compiler.Flags):
    """The options are part of the key to every overload that typing tries, and Numba lists them anew each time."""

    @functools.cached_property
    def _listed(self) -> dict[str, Any]:
        return dict(super().values())

    def values(self) -> dict[str, Any]:
        return self._listed

    def __hash__(self) -> int:
        return 0


class _Typing:
    """Numba's typing context, with a memory for operators: inference asks about each of them in every round."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        if getattr(getattr(function, "typing_key", function), "__module__", "") == operator.add.__module__:
            return _signature_of_operator(self._context, function, *arguments)
        return self._context.resolve_function_type(function, arguments, keywords)


@functools.cache
def _signature_of_operator(context: Any, function: Any, *operands: Any) -> Any:
    return context.resolve_function_type(function, operands, {})


class _Library(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """Numba builds a pipeline of passes for each declaration too."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)


class _LinkOnlyLibrary(_Library):
    """Code that only ever runs linked into a kernel, so optimising it and making machine code of it would be wasted."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._codegen = SimpleNamespace(set_env=lambda *_: None)  # there is no machine code to point at its environment

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


# Code that does not allocate does without inner functions, `with` blocks, `literally` and `literal_unroll`.
_UNUSED = {
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
}
# These fuse array expressions and mark where references end.
_FOR_ALLOCATION = {typed_passes.NopythonRewrites, typed_passes.IRLegalization}


class KernelCompiler(compiler.CompilerBase):
    library_class = _Library

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.flags, self.state.typingctx = _FixedFlags(self.state.flags), _Typing(self.state.typingctx)
        self.state.library = self.library_class(self.state.targetctx.codegen(), "fastmine")
        self.state.library.enable_object_caching()

    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        if not self.state.flags.nrt:
            pipeline.passes = [
                (_LoweringPass if step is typed_passes.NativeLowering else step, description)
                for step, description in pipeline.passes
                if step not in _UNUSED | _FOR_ALLOCATION
            ]
        pipeline.finalize()
        return [pipeline]


class HelperCompiler(KernelCompiler):
    library_class = _LinkOnlyLibrary
