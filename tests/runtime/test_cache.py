"""Each test runs processes on its own copy of the JIT policy, with a few small kernels beside it."""

import ast
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fastmine_kernels
from fastmine_kernels.runtime import cache
from fastmine_kernels.runtime.processors import AVX2, AVX512

SAMPLES = """
from fastmine_kernels.callee import step
from fastmine_kernels.runtime.jit import kernel

@kernel()
def stepped(values, index):
    return step(values, index)

def adder(amount):
    @kernel()
    def add(value):
        return value + amount
    return add
"""
CALLEE = """
from fastmine_kernels.runtime.jit import inline

@inline
def step(values, index):
    return values[index] + 1
"""
PROGRAM = """
import io, sys, numpy as np
from fastmine_kernels.samples import adder, stepped
class Terminal(io.StringIO):
    isatty = lambda self: True
sys.stderr = Terminal()
try:
    print({})
except IndexError:
    print("out of bounds")
print(sys.stderr.getvalue().count("compiling"))
"""
# Numba finds out whether a folder is writable by making a temporary file in it.
READ_ONLY = """
import tempfile
make = tempfile.TemporaryFile
def refuse(dir):
    if dir.endswith("{}"):
        raise PermissionError
    return make(dir=dir)
tempfile.TemporaryFile = refuse
"""
# Presses Ctrl-C inside the call in which LLVM asks for a cached kernel's machine code.
INTERRUPTED = """
import signal
def press(frame, *_):
    if frame.f_code.co_name == "_object_getbuffer_hook":
        sys.setprofile(None)
        signal.raise_signal(signal.SIGINT)
adder(1)(1)  # so that Numba has started
sys.setprofile(press)
try:
    stepped(np.arange(3), 2)
except KeyboardInterrupt:
    print("interrupted, then", end=" ")
"""
CALL = "stepped(np.arange(9)[:3], 2)"


class Package:
    def __init__(self, root):
        self.root, self.folder = root, root / "fastmine_kernels"
        runtime = Path(fastmine_kernels.__file__).with_name("runtime")
        shutil.copytree(runtime, self.folder / "runtime", ignore=shutil.ignore_patterns("__pycache__"))
        (self.folder / "__init__.py").touch()
        (self.folder / "samples.py").write_text(SAMPLES)
        (self.folder / "callee.py").write_text(CALLEE)

    def start(self, call=CALL, **settings):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")} | settings
        command = [sys.executable, "-B", "-c", PROGRAM.format(call)]
        return subprocess.Popen(command, cwd=self.root, env=environment, stdout=subprocess.PIPE, text=True)

    def run(self, call=CALL, **settings):
        """What the call gives, and whether the process said that it compiles."""
        return finish(self.start(call, **settings))

    def cached(self):
        return list(self.folder.glob("__pycache__/*"))


def finish(process):
    value, announcements = process.communicate()[0].splitlines()
    return value, {"0": False, "1": True}[announcements]


@pytest.fixture
def package(tmp_path):
    return Package(tmp_path)


def test_later_processes_compile_only_after_an_edit_or_damage(package):
    assert package.run() == ("3", True)
    assert package.run() == ("3", False)
    (package.folder / "stranger.py").write_text(CALLEE)
    assert package.run() == ("3", False)
    (package.folder / "callee.py").write_text(CALLEE.replace("+ 1", "+ 5"))
    assert package.run() == ("7", True)
    [path] = package.cached()
    path.write_bytes(path.read_bytes()[:-100])
    assert package.run() == ("7", True)


def test_ctrl_c_while_a_kernel_is_loaded(package):
    package.run(f"adder(1)(1), {CALL}")
    assert package.run(f"exec({INTERRUPTED!r}) or {CALL}") == ("interrupted, then 3", False)


def test_a_warm_cache_does_not_hide_bounds_checks(package):
    beyond = "stepped(np.arange(9)[:3], 4)"
    assert package.run(beyond) == ("5", True)
    assert package.run(beyond, NUMBA_BOUNDSCHECK="1") == ("out of bounds", True)


def test_processes_that_compile_at_once_do_not_mix_their_code(package):
    calls = [f"stepped(np.arange(3, dtype='{dtype}'), 2)" for dtype in ("i4", "f4")] + ["adder(1)(1)", "adder(2)(1)"]
    expected = ["3", "3.0", "2", "3"]
    processes = [package.start(", ".join(calls[first::2])) for first in (0, 1)]
    assert [finish(process)[0] for process in processes] == [" ".join(expected[first::2]) for first in (0, 1)]
    assert package.run(", ".join(calls)) == (" ".join(expected), False)


def test_without_a_writable_folder_kernels_still_run(package):
    blocker = package.folder / "__pycache__"
    blocker.touch()  # a file in a folder's place stops even the superuser
    assert package.run(HOME=str(blocker), XDG_CACHE_HOME=str(blocker)) == ("3", True)


@pytest.mark.parametrize("refused", ["", "__pycache__"], ids=["every folder", "the package alone"])
def test_a_cache_that_has_become_read_only_is_still_read(package, refused):
    package.run()
    (package.root / "sitecustomize.py").write_text(READ_ONLY.format(refused))
    assert package.run(PYTHONPATH=str(package.root), XDG_CACHE_HOME=str(package.root)) == ("3", False)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="wheels hold code for x86-64 only")
def test_shipped_code_serves_only_the_processors_and_sources_that_it_fits(package):
    def compiling_for(name, features):
        return {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(package.root / name)}

    only_compiled = "stepped.compile('(int64[::1], int64)') is not None"  # so the test runs on any x86-64 processor
    assert package.run(only_compiled, **compiling_for(*AVX2)) == ("True", True)
    [path] = package.root.glob(f"{AVX2.name}/*/*.nbc")
    path.parent.rename(package.folder / "compiled")

    assert package.run(only_compiled, **compiling_for("skylake-avx512", AVX512.features)) == ("True", False)
    assert package.run(only_compiled, **compiling_for("x86-64", AVX2.features.replace("+fma", "-fma")))[1]
    (package.folder / "callee.py").write_text(CALLEE.replace("+ 1", "+ 5"))
    assert package.run() == ("7", True)


def test_unoptimised_code_is_not_served_to_later_processes(package):
    assert package.run(NUMBA_OPT="0") == ("3", True)
    assert package.run() == ("3", True)


def test_running_without_the_compiler_is_refused_by_name():
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    process = subprocess.run(
        [sys.executable, "-c", "import fastmine_kernels.runtime.jit"], env=environment, capture_output=True
    )
    assert b"Unset NUMBA_DISABLE_JIT" in process.stderr


def test_the_cache_sees_every_import_among_the_kernels():
    for module, source in cache._SOURCES.items():
        named = set()
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0, module
                named |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
            elif isinstance(node, ast.Import):
                named |= {alias.name for alias in node.names}
        assert named & cache._SOURCES.keys() == cache.imported_by(module), module
