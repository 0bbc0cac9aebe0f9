"""Random streams that have no state: a stream is a 64-bit key, and a draw is a hash of the key and an index.

Each work item derives a key of its own, so no draw depends on the threads. The hash is that of SplitMix64 (Steele,
Lea and Flood, "Fast splittable pseudorandom number generators", 2014).
"""

import numpy as np

from fastmine_kernels.runtime.jit import inline, int64

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inline
def draw(stream: np.uint64, index: int) -> np.uint64:
    """The 64 random bits at `index` of a stream. They also serve as the key of a new stream."""
    bits = np.uint64(stream) + _GOLDEN * np.uint64(index + 1)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def below(bits: np.uint64, limit: int) -> int:
    """Random bits as an integer in [0, limit), for a limit below 2**32."""
    return int64(((bits >> np.uint64(32)) * np.uint64(limit)) >> np.uint64(32))


@inline
def uniform(bits: np.uint64) -> float:
    """Random bits as a number in [0, 1)."""
    return int64(bits >> np.uint64(11)) * 2.0**-53


@inline
def normal(bits: np.uint64) -> float:
    """Random bits as a standard normal value (Box and Muller)."""
    return np.sqrt(-2.0 * np.log(1.0 - uniform(bits))) * np.cos(2.0 * np.pi * uniform(draw(bits, 0)))
