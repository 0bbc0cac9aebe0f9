"""Operations that are written in LLVM do what NumPy would."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from numba.core.caching import NullCache
from numba.core.registry import cpu_target

pytestmark = pytest.mark.kernels

SAMPLES = """
from fastmine_kernels.runtime.intrinsics import is_less, load, mask_at_most, popcount, store, store_chosen
from fastmine_kernels.runtime.jit import kernel
from fastmine_kernels.runtime.narrow import byte_products, sorted_lanes

@kernel()
def count_and_compare(values, out, flags):
    store(out, 0, popcount(load(values, 0, 4)))
    store(out, 4, is_less(load(values, 0, 4), 7))
    return popcount(values[0]), mask_at_most(load(flags, 0, 64), 0)

@kernel()
def choose_lanes(wide, narrow, bits):
    store_chosen(wide, 5, load(wide, 0, 4), bits)
    store_chosen(narrow, 9, load(narrow, 0, 8), bits)

@kernel()
def multiply_and_sort(codes, word, out):
    store(out, 0, byte_products(load(codes, 0, 128), word))
    store(out, 64, sorted_lanes(load(out, 0, 32)))
"""


@pytest.fixture
def samples(tmp_path, monkeypatch):
    monkeypatch.setattr("fastmine_kernels.runtime.jit.cache_for", lambda _: NullCache())
    path = tmp_path / "samples.py"
    path.write_text(SAMPLES)
    return SimpleNamespace(**runpy.run_path(str(path)))


def test_bits_are_counted_and_lanes_compared(samples):
    out, flags = np.zeros(8, np.int64), np.zeros(64, np.uint8)
    flags[[0, 5]] = 1, 255
    assert samples.count_and_compare(np.array([-1, 0, 7, 1024]), out, flags) == (64, ~0b100001)
    assert out.tolist() == [64, 0, 3, 1, 1, 1, 0, 0]


@pytest.mark.parametrize("portable", [False, True])
def test_chosen_lanes_are_stored_alike_on_any_processor(samples, monkeypatch, portable):
    if portable:
        monkeypatch.setattr(cpu_target.target_context.codegen(), "_tm_features", "")
    for bits in range(-256, 256):
        wide, narrow = np.arange(10) * (2**40 + 1), np.arange(18, dtype=np.uint32)
        samples.choose_lanes(wide, narrow, bits)
        for array, lanes in ((wide, 4), (narrow, 8)):
            chosen = [array[lane] for lane in range(lanes) if bits >> lane & 1]
            assert array[lanes + 1 :][: len(chosen)].tolist() == chosen
        assert (wide[[4, 9]] >> 40).tolist() == [4, 9]
        assert narrow[[8, 17]].tolist() == [8, 17]


@pytest.mark.parametrize("lacking", [(), ("avx512",), ("avx512", "avx2")])
def test_bytes_are_multiplied_alike_on_any_processor(samples, monkeypatch, lacking):
    codegen = cpu_target.target_context.codegen()
    features = [name for name in codegen._tm_features.split(",") if not name[1:].startswith(lacking)]
    monkeypatch.setattr(codegen, "_tm_features", ",".join(features))
    codes, out = np.random.default_rng(0).integers(-64, 65, (64, 2), np.int8), np.zeros(96, np.uint16)
    codes[:2] = [[64], [-64]]
    for a, b in [(255, 255), (0, 131), (200, 7)]:
        samples.multiply_and_sort(codes, (a + 256 * b) * 0x10001, out)
        assert out[:64].tolist() == (codes @ np.array([a, b]) % 2**16).tolist()
        assert out[64:].tolist() == sorted(out[:32])
