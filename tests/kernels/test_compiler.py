"""Where the compiler writes its own LLVM, compiled code must do what the same function does in Python."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from numba.core.caching import NullCache

pytestmark = pytest.mark.kernels

SAMPLES = """
import numpy as np
from fastmine_kernels.jit import kernel

@kernel()
def index_in_every_way(cube, flags, strided, out):
    out[0], out[-1] = cube[1, -1, np.uint8(2)], cube[np.int32(-2), np.uint64(1), -4]
    out[np.int16(-2)] = cube[1][2, 0] + strided[1] + strided[-1]
    out[1] = 2.75
    flags[1], cube[0, -1, 1] = not flags[0], out[0] + 1

@kernel()
def carry_between_blocks(values):
    earlier, later, total = 0, 1, 0
    for value in values:
        if value > 2:
            kept = 10 * value  # assigned once, and read in later rounds that skip this line
        earlier, later = later, earlier + value
        doubled = 2 * earlier
        if value % 2:
            total += kept + doubled
    return earlier, later, total
"""


@pytest.fixture
def samples(tmp_path, monkeypatch):
    monkeypatch.setattr("fastmine_kernels.jit.cache_for", lambda _: NullCache())
    path = tmp_path / "samples.py"
    path.write_text(SAMPLES)
    return SimpleNamespace(**runpy.run_path(str(path)))


def test_items_are_found_by_any_kind_of_index(samples):
    def outcome(function):
        arrays = np.arange(24.0).reshape(2, 3, 4), np.zeros(2, bool), np.arange(9)[::2], np.zeros(4, np.int32)
        function(*arrays)
        return [array.tolist() for array in arrays]

    assert outcome(samples.index_in_every_way) == outcome(samples.index_in_every_way.py_func)


def test_variables_keep_their_values_across_branches_and_rounds(samples):
    values = np.array([4, 1, 3, 1, 2, 6, 1])
    assert samples.carry_between_blocks(values) == samples.carry_between_blocks.py_func(values)
