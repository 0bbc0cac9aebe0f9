"""Runs of whole lines without a quote. Each can be parsed on its own, so in parallel, and straight to numbers."""

from collections.abc import Generator

import numpy as np
import pyarrow as pa

from fastmine.threads import spans

_TILE = 1 << 18  # bytes


def unquoted_runs(path: str, n_skipped: int, size: int) -> Generator[pa.Buffer, None, int]:
    """Runs of up to `size` bytes under the skipped lines, as far as the first quote. Returns where they end, or 0."""
    with open(path, "rb") as lines:
        above = [lines.readline(size) for _ in range(n_skipped)]
    if not all(line.endswith(b"\n") and b"\r" not in line[:-2] for line in above):
        return 0
    start, end = sum(map(len, above)), 0
    with pa.OSFile(path) as file:  # Arrow uses its buffers again, and fresh memory is slow
        while True:
            file.seek(start)
            run = file.read_buffer(size)
            last = run[-_TILE:].to_pybytes()
            if b"\n" not in last or any(b'"' in run[tile].to_pybytes() for tile in spans(len(run), _TILE)):
                return end
            yield (run := run[: len(run) - len(last) + last.rfind(b"\n") + 1])
            start = end = start + len(run)


def may_hold_codes(run: pa.Buffer, separator: str) -> bool:
    """Whether a cell starts as 007 or 0x1F do, which Arrow would take for 7 and 31."""
    text, zero, between = np.frombuffer(run, np.uint8), ord("0"), ord(separator)
    if text[0] == zero and text[1] >= zero and text[1] != between:
        return True
    for tile in spans(len(text) - 2, _TILE):
        before, at, after = text[:-2][tile], text[1:-1][tile], text[2:][tile]
        found = (before == between) | (before <= ord(" "))
        found &= at == zero
        found &= after >= zero
        if between >= zero:
            found &= after != between
        if found.any():
            return True
    return False
