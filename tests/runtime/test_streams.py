import numpy as np
import pytest

from fastmine_kernels.runtime.jit import kernel, reads, writes
from fastmine_kernels.runtime.streams import below, draw

pytestmark = pytest.mark.kernels


@kernel(reads(np.uint64, 1, "A"), writes(np.uint64), writes(np.int64))
def fill(key, bits, dice):
    for index in range(len(bits)):
        bits[index] = draw(key[0], index)
        dice[index] = below(bits[index], 6)


def splitmix64(state, count):
    for _ in range(count):
        state = (state + 0x9E3779B97F4A7C15) % 2**64
        bits = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        yield bits ^ bits >> 31


@pytest.mark.parametrize("key", [0, 1234567, 2**64 - 1])
def test_streams_are_splitmix64_and_dice_are_fair(key):
    bits, dice = np.empty(60_000, np.uint64), np.empty(60_000, np.int64)
    fill(np.broadcast_to(np.uint64(key), 2), bits, dice)
    assert bits[:100].tolist() == list(splitmix64(key, 100))
    assert np.bincount(dice) == pytest.approx([10_000] * 6, abs=400)


def test_a_fixed_signature_refuses_other_arrays_and_helpers_refuse_python():
    with pytest.raises(TypeError, match="No matching definition"):
        fill(np.zeros(1, np.uint64), np.empty(2, np.float32), np.empty(2, np.int64))
    with pytest.raises(TypeError, match="draw can only be called from a kernel"):
        draw(1, 1)
