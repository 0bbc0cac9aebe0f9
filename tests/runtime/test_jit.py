import gc

import pytest
from llvmlite.binding import ffi
from numba.core import types
from numba.core.compiler_lock import global_compiler_lock

from fastmine_kernels.runtime.jit import kernel


@pytest.mark.parametrize("signature", [(), (types.int64,)])
@pytest.mark.parametrize("lock", [global_compiler_lock, ffi.lib._lock], ids=["compiler", "LLVM"])
def test_ctrl_c_just_after_a_lock_is_taken_leaves_it_free(lock, signature, monkeypatch):
    def interrupted(self):
        monkeypatch.undo()
        self._lock.acquire()
        raise KeyboardInterrupt

    doubled = kernel(*signature)(eval("lambda value: 2 * value"))
    gc.collect()  # so that no finaliser takes the lock first
    monkeypatch.setattr(type(lock), "__enter__", interrupted)
    with pytest.raises(KeyboardInterrupt):
        doubled(1)
    assert not lock._lock._is_owned()
    assert gc.isenabled()
    assert doubled(2) == 4
