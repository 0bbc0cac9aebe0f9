"""A cache of compiled kernels that cannot serve stale or mismatched code.

Numba's own stamps only the function's file, ignores the bounds-check flag, and numbers its files in a way that two
processes can race on. Here a file's name is a digest of everything that its machine code depends on. So a wheel can
hold such files too: those that do not fit this processor, Python, Numba or source are never asked for.
"""

import contextlib
import functools
import hashlib
import importlib.machinery
import os
import pickle
import re
import signal
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, serialize
from numba.core.runtime import rtsys

from fastmine_kernels.runtime.processors import levels_within

_ROOT = Path(__file__).parents[1]
_SHIPPED_FOLDER = _ROOT / "compiled"  # only in the wheel that .ci/wheel builds


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]


def _module_name(path: Path) -> str:
    return ".".join(path.relative_to(_ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


_PATHS = {_module_name(path): path for path in _ROOT.rglob("*.py")}
_SOURCES = {
    name: path.read_bytes() for name, path in _PATHS.items()
}  # now, so they are the code that this process runs
_IMPORT = re.compile(rb"^from (fastmine_kernels[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)  # the one form in use


@functools.cache
def imported_by(module: str) -> set[str]:
    """The kernel modules that `module` itself imports."""
    names = set()
    for home, members in _IMPORT.findall(_SOURCES.get(module, b"")):
        names |= {home, *(home + b"." + member for member in re.findall(rb"\w+", members))}
    return {name.decode() for name in names} & _SOURCES.keys()


def _reached_from(module: str) -> list[str]:
    """A module and all that its imports reach, so that an edit to one family leaves the others compiled."""
    reached, fresh = set[str](), {module} if module in _SOURCES else set(_SOURCES)
    while fresh:
        reached |= fresh
        fresh = set().union(*map(imported_by, fresh)) - reached
    return sorted(reached)


@functools.cache
def _sources_digest(module: str) -> str:
    return _digest(b"\0".join(_SOURCES[name] for name in _reached_from(module)))


def _was_edited(module: str) -> bool:
    return any(_PATHS[name].read_bytes() != _SOURCES[name] for name in _reached_from(module))


@functools.cache
def _announce_compilation() -> None:
    if getattr(sys.stderr, "isatty", bool)():
        print("fastmine: compiling for this machine; this happens once ...", file=sys.stderr, flush=True)


@contextlib.contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """LLVM calls back into Python for the machine code. If that call is interrupted, the process crashes."""
    handler, presses = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    signal.signal(signal.SIGINT, lambda *press: presses.append(press))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if presses:
            handler(*presses[0])


def _compiler_settings() -> list[Any]:
    """The versions and settings that change the machine code, other than the processor."""
    python = importlib.machinery.EXTENSION_SUFFIXES[0]  # names its binary interface, which a patch release keeps
    names = ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT")
    return [python, numba.__version__, llvmlite.__version__, *(getattr(numba.config, name) for name in names)]


class _KeyedFiles:
    """One file per compiled signature, behind the interface of Numba's index of cache files."""

    def __init__(self, folder: str, function: Callable[..., Any]) -> None:
        self.folder = Path(folder)
        # An installation that was warmed and then made read-only has its kernels here, whichever folder is writable.
        self.installed_folder = Path(function.__code__.co_filename).with_name("__pycache__")
        self.module = function.__module__
        self.stem = f"{function.__module__}.{function.__name__}"

    def _name(self, key: tuple[Any, ...]) -> str:
        build = (key, _compiler_settings())
        return f"{self.stem}-{_sources_digest(self.module)}-{_digest(repr(build).encode())}.nbc"

    def _candidates(self, key: tuple[Any, ...]) -> Iterator[Path]:
        """Code for this very processor comes first, then the wheel's for the highest level that it reaches."""
        yield self.folder / self._name(key)
        if not numba.config.CACHE_DIR:
            yield self.installed_folder / self._name(key)
        signature, (system, _, features), function = key
        for level in levels_within(features):
            yield _SHIPPED_FOLDER / self._name((signature, (system, *level), function))

    def load(self, key: tuple[Any, ...]) -> Any:
        for path in self._candidates(key):
            with contextlib.suppress(OSError):
                checksum, _, payload = path.read_bytes().partition(b"\n")
                if checksum == _digest(payload).encode():
                    return pickle.loads(payload)
        return None

    def save(self, key: tuple[Any, ...], data: Any) -> None:
        payload = serialize.dumps(data)
        temporary = self.folder / f"{self.stem}-{uuid.uuid4().hex}.tmp"
        try:
            temporary.write_bytes(_digest(payload).encode() + b"\n" + payload)
            os.replace(temporary, self.folder / self._name(key))
        finally:
            temporary.unlink(missing_ok=True)
        for path in self.folder.glob(f"{self.stem}-*.nbc"):
            if _sources_digest(self.module) not in path.name:
                path.unlink()


class _ReadOnly:
    """The last resort: a folder that may have been filled before it became read-only, as in a container image."""

    def ensure_cache_path(self) -> None:
        pass


class _Folders(caching.CompileResultCacheImpl):
    _locator_classes = (
        *caching.CompileResultCacheImpl._locator_classes,
        type("_ReadOnlyChosen", (_ReadOnly, caching.UserProvidedCacheLocator), {}),
        type("_ReadOnlyInTree", (_ReadOnly, caching.InTreeCacheLocator), {}),
    )


class _ContentCache(caching.FunctionCache):
    _impl_class = _Folders

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _KeyedFiles(self.cache_path, function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with _ctrl_c_deferred():
            rtsys.initialize(context)  # all that machine code needs; Numba would also import every function it knows
            compiled = self._load_overload(signature, context)
        if compiled is None:
            _announce_compilation()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # a full or read-only disk costs the next process a compilation, no more
            if not _was_edited(self._cache_file.module):  # or code imported since would be filed under the old digest
                super().save_overload(signature, compiled)


class _NoCache(caching.NullCache):
    def load_overload(self, signature: Any, context: Any) -> None:
        _announce_compilation()


def cache_for(function: Callable[..., Any]) -> Any:
    try:
        return _ContentCache(function)
    except RuntimeError:  # there is no source file to keep a cache beside
        return _NoCache()
