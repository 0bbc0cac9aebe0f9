"""Numba's compiler, less three pieces of work that kernels do not need.

Each is left out only because that saves at least a fifth of the CPU time of a first compilation, as stated beside it.
"""

from types import SimpleNamespace
from typing import Any

from llvmlite import binding
from numba.core import codegen, compiler, lowering, typed_passes, types, untyped_passes
from numba.core.compiler_machinery import register_pass

HELPERS: set[Any] = set()  # the functions that `HelperCompiler` compiles

# Code that does not allocate has no use for these. Without them, a CART compiles in 9.2 s instead of 11.4.
_PASSES_FOR_ALLOCATING_CODE = {
    untyped_passes.WithLifting,  # `with` blocks
    untyped_passes.InlineClosureLikes,  # inner functions and comprehensions
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.FindLiterallyCalls,  # `literally`
    untyped_passes.LiteralUnroll,  # `literal_unroll`
    typed_passes.NopythonRewrites,  # fuses array expressions
    typed_passes.IRLegalization,  # marks where references end
}


class _LinkOnlyLibrary(codegen.JITCodeLibrary):
    """A helper only runs linked into a kernel, so it is neither optimised nor made into machine code on its own.

    With this, a CART compiles in 10.8 s instead of 16.7.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._codegen = SimpleNamespace(set_env=lambda *_: None)  # there is no machine code to point at its environment

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _RolledLibrary(codegen.JITCodeLibrary):
    """Optimises without unrolling loops. With this, nearest neighbours compile in 3.8 s instead of 4.8."""

    def _optimize_final_module(self) -> None:
        options = binding.create_pipeline_tuning_options(speed_level=3)
        options.loop_vectorization = True
        options.slp_vectorization = False
        options.loop_unrolling = False
        builder = binding.create_pass_builder(self._codegen._tm, options)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)


class _AllocatingLowering(lowering.Lower):
    """A call must return a new reference, but helpers count none. So the caller counts the arrays that they return."""

    def lower_call(self, result_type: Any, call: Any) -> Any:
        result = super().lower_call(result_type, call)
        called = self.typeof(call.func.name)
        if isinstance(called, types.Function) and called.typing_key in HELPERS:
            self.incref(result_type, result)
        return result


@register_pass(mutates_CFG=True, analysis_only=False)
class _AllocatingLoweringPass(typed_passes.BaseNativeLowering):
    _name = "fastmine_lowering"
    lowering_class = _AllocatingLowering


class KernelCompiler(compiler.CompilerBase):
    library_class = codegen.JITCodeLibrary

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = self.library_class(self.state.targetctx.codegen(), "fastmine")
        self.state.library.enable_object_caching()

    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        if self.state.flags.nrt:
            pipeline.passes = [
                (_AllocatingLoweringPass if step is typed_passes.NativeLowering else step, description)
                for step, description in pipeline.passes
            ]
        else:
            pipeline.passes = [
                (step, description) for step, description in pipeline.passes if step not in _PASSES_FOR_ALLOCATING_CODE
            ]
        pipeline.finalize()
        return [pipeline]


class RolledCompiler(KernelCompiler):
    library_class = _RolledLibrary


class HelperCompiler(KernelCompiler):
    library_class = _LinkOnlyLibrary
