"""The levels of x86-64 for which a wheel can hold compiled kernels, in LLVM's names."""

import functools
from typing import NamedTuple


class Level(NamedTuple):
    """The values of `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` that compile for it."""

    name: str
    features: str


_V2 = "+cx16,+popcnt,+sahf,+sse3,+sse4.1,+sse4.2,+ssse3"
AVX2 = Level("x86-64-v3", f"{_V2},+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+xsave")
AVX512 = Level("x86-64-v4", f"{AVX2.features},+avx512bw,+avx512cd,+avx512dq,+avx512f,+avx512vl")


@functools.cache
def levels_within(features: str) -> list[Level]:
    """Those whose code a processor with these features can run, the highest first."""
    present = set(features.split(","))
    return [level for level in (AVX512, AVX2) if present.issuperset(level.features.split(","))]
