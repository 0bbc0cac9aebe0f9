"""Numba's compiler, less the work that kernels do not need. LLVM's optimisations stay as they are, unless asked."""

import functools
import operator
from types import SimpleNamespace
from typing import Any

from llvmlite import binding
from numba.core import codegen, compiler, typed_passes, untyped_passes
from numba.core.compiler_machinery import register_pass

from fastmine_kernels.runtime.lowering import Lowering


@register_pass(mutates_CFG=True, analysis_only=False)
class _LoweringPass(typed_passes.BaseNativeLowering):
    _name = "fastmine_lowering"
    lowering_class = Lowering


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


class _RolledLibrary(_Library):
    def _optimize_final_module(self) -> None:
        options = binding.create_pipeline_tuning_options(speed_level=3)
        options.loop_vectorization, options.slp_vectorization, options.loop_unrolling = True, False, False
        builder = binding.create_pass_builder(self._codegen._tm, options)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)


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


class RolledCompiler(KernelCompiler):
    library_class = _RolledLibrary


class HelperCompiler(KernelCompiler):
    library_class = _LinkOnlyLibrary
