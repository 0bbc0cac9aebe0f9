"""The JIT policy: the only module that calls `numba.njit` or `numba.cfunc`.

Everything compiles on first use, frees the GIL and divides as NumPy does. Unless it asks to allocate, compiled code
has no reference counts, which makes it quicker to compile and makes arrays and tuples of arrays cheap to pass.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import types
from numba.extending import overload

from fastmine_kernels.runtime.cache import cache_for
from fastmine_kernels.runtime.compiler import HELPERS, HelperCompiler, KernelCompiler, RolledCompiler

if numba.config.DISABLE_JIT:
    raise ImportError(
        "fastmine's kernels use vector instructions, so they only run compiled. Unset NUMBA_DISABLE_JIT. "
        "To step through a method in plain Python, use its version in fastmine.reference."
    )

Function = TypeVar("Function", bound=Callable[..., Any])

_COMMON = {"nogil": True, "error_model": "numpy", "fastmath": False, "no_cfunc_wrapper": True, "_nrt": False}
_INTERNAL = _COMMON | {"no_cpython_wrapper": True, "pipeline_class": HelperCompiler}

# The cast to a 64-bit integer, which type checkers may take for an `int`, as Numba does.
int64 = cast(Callable[[Any], int], np.int64)


def reads(dtype: Any, ndim: int = 1, layout: str = "C") -> Any:
    """The type of an input array, writable or not. Layout "A" takes any strides."""
    return types.Array(numba.from_dtype(dtype), ndim, layout, readonly=True)


def writes(dtype: Any, ndim: int = 1, layout: str = "C") -> Any:
    """The type of an output array."""
    return types.Array(numba.from_dtype(dtype), ndim, layout)


def kernel(
    *signature: Any, allocates: bool = False, unrolls: bool = True, fastmath: tuple[str, ...] = ()
) -> Callable[[Function], Function]:
    """An entry point from Python, cached on disk.

    With a signature it compiles once and converts its arguments: use one wherever a caller's own array can arrive.
    Without, it compiles for each combination of argument types, and other kernels may call it.
    A kernel of many short loops compiles much sooner unless it `unrolls` them, and runs no slower.
    """
    pipeline = KernelCompiler if unrolls else RolledCompiler

    def decorate(function: Function) -> Function:
        options = {"_nrt": allocates, "fastmath": set(fastmath) or False, "pipeline_class": pipeline}
        dispatcher = numba.njit(**_COMMON | options)(function)
        dispatcher._cache = cache_for(function)
        if not signature:
            return cast(Function, dispatcher)
        return cast(Function, functools.wraps(function)(_with_signature(dispatcher, signature)))

    return decorate


def _with_signature(dispatcher: Any, signature: tuple[Any, ...]) -> Callable[..., Any]:
    """Numba would compile a given signature at import. This waits for the first call."""
    lock, is_compiled = threading.Lock(), False

    def call(*arguments: Any) -> Any:
        nonlocal is_compiled
        if not is_compiled:
            with lock:
                if not is_compiled:  # another thread may have been first
                    dispatcher.compile(signature)
                    dispatcher.disable_compile()
                    is_compiled = True
        return dispatcher(*arguments)

    return call


def c_function(function: Callable[..., Any], signature: Any) -> Any:
    """Code that kernels call by its `address`. It wraps a user's functions, so it may allocate and is never cached."""
    return numba.cfunc(signature)(function)


def inline(function: Function) -> Function:
    """A helper that only compiled code calls, inlined into its callers. Calling it from Python raises."""
    return _internal(function, forceinline=True)


def helper(function: Function) -> Function:
    """A larger helper that only compiled code calls. Calling it from Python raises."""
    return _internal(function)


def _internal(function: Function, **options: bool) -> Function:
    return by_type(lambda *_: function, function, **options)


def by_type(choose: Callable[..., Callable[..., Any]], like: Function, **options: bool) -> Function:
    """A helper with `like`'s parameters, whose body `choose` picks from the Numba types of the arguments."""

    @functools.wraps(like)
    def compiled_only(*_: Any) -> Any:
        raise TypeError(f"{like.__name__} can only be called from a kernel")

    @functools.wraps(like)
    def typer(*argument_types: Any) -> Any:
        return choose(*argument_types)

    HELPERS.add(compiled_only)
    overload(compiled_only, jit_options=_INTERNAL | options, strict=False)(typer)
    return cast(Function, compiled_only)
