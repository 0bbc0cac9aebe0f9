"""Where the compiler writes its own LLVM, compiled code must do what the same function does in Python."""

import itertools
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from numba.core.caching import NullCache
from numba.core.registry import cpu_target

pytestmark = pytest.mark.kernels

SAMPLES = """
import numpy as np
from fastmine_kernels.runtime.intrinsics import load, store_chosen
from fastmine_kernels.runtime.jit import kernel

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

@kernel()
def slice_and_loop(cube, start, stop):
    part, total = cube[start:stop], 0.0
    for index in range(start, stop):
        total += index
    for plane in range(len(part)):
        total += 100 * part[plane][-1][start:][:stop].size + 1000 * part[plane].T[1, 2]
    return total, part.shape, part.size

@kernel()
def choose_lanes(words, rows, bits):
    store_chosen(words, 5, load(words, 0, 4), bits)
    store_chosen(rows, 9, load(rows, 0, 8), bits)
"""


@pytest.fixture
def samples(tmp_path, monkeypatch):
    monkeypatch.setattr("fastmine_kernels.runtime.jit.cache_for", lambda _: NullCache())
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


def test_slices_and_ranges_take_any_ends(samples):
    cube = np.arange(48.0).reshape(4, 3, 4)
    for ends in itertools.product(range(-6, 7), repeat=2):
        assert samples.slice_and_loop(cube, *ends) == samples.slice_and_loop.py_func(cube, *ends)


@pytest.mark.parametrize("portable", [False, True])
def test_chosen_lanes_are_stored_alike_on_any_processor(samples, monkeypatch, portable):
    if portable:
        monkeypatch.setattr(cpu_target.target_context.codegen(), "_tm_features", "")
    for bits in range(-256, 256):
        words, rows = np.arange(10) * (2**40 + 1), np.arange(18, dtype=np.uint32)
        samples.choose_lanes(words, rows, bits)
        for array, lanes in ((words, 4), (rows, 8)):
            chosen = [array[lane] for lane in range(lanes) if bits >> lane & 1]
            assert array[lanes + 1 :][: len(chosen)].tolist() == chosen
        assert (words[[4, 9]] >> 40).tolist() == [4, 9]
        assert rows[[8, 17]].tolist() == [8, 17]
