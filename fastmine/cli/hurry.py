"""A short command spends most of its time on starting and ending. This saves some; the library does without it."""

import atexit
import contextlib
import gc
import importlib.machinery
import os
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any, cast

# Libraries import these at their start, but few commands use them.
_DEFERRED = ("numpy.f2py", "numpy.testing", "scipy.stats")
_UNSEARCHED = 1_000_000  # objects; those of the imports are fewer, and the collector would search them in vain


@contextlib.contextmanager
def hurried() -> Iterator[None]:
    """Surrounds the whole program."""
    code: list[int] = []
    atexit.register(_leave, code)  # the first, so that the libraries' own clean-up runs before it
    gc.set_threshold(_UNSEARCHED)
    sys.meta_path.insert(0, _Deferrer())
    try:
        yield
    except SystemExit as ending:
        code += [ending.code] if isinstance(ending.code, int) else []
        raise


def _leave(code: list[int]) -> None:
    """Ends the process without taking every module apart first."""
    with contextlib.suppress(OSError, ValueError, AttributeError):  # Python's own way out reports a stream's fault
        if code:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(*code)


class _Deferrer:
    """Answers the first import of each deferred module with a stand-in, which imports it once it is used."""

    def __init__(self) -> None:
        self._waiting, self._lock = set(_DEFERRED), threading.Lock()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name in sys.modules and target is None and name.rpartition(".")[0] in _DEFERRED:
            return importlib.machinery.ModuleSpec(name, cast(Any, _Imported(sys.modules[name])))
        if name not in self._waiting:
            return None
        self._waiting.remove(name)
        return importlib.machinery.ModuleSpec(name, cast(Any, self))

    def create_module(self, _: Any) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        def attribute(wanted: str) -> Any:
            with self._lock:
                if sys.modules.get(module.__name__) is module:
                    del sys.modules[module.__name__]
            return getattr(importlib.import_module(module.__name__), wanted)

        vars(module).update(__getattr__=attribute, __file__=None)  # `inspect` asks every module for its file


class _Imported:
    """A submodule that came with its package, when Python asked the stand-in where to look. It must not run twice."""

    def __init__(self, module: types.ModuleType) -> None:
        self._module = module

    def create_module(self, _: Any) -> None:
        return None

    def exec_module(self, blank: types.ModuleType) -> None:
        sys.modules[blank.__name__] = self._module
