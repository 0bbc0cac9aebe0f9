"""The memory limit, and the account of what a fit holds against it."""

import contextlib
import math
import re
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastmine.core import parameters

_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}
_SIZE = re.compile(r"(\d{1,18}(?:\.\d*)?|\.\d+)\s*(?:([KMGT])I?)?B?")
_NO_LIMIT = 1 << 60  # sizes must fit in int64


class MemoryLimitError(MemoryError, ValueError):
    """The work does not fit within `memory_limit`."""


def parse_size(size: Any, name: str = "memory_limit") -> int:
    """Bytes, from a number of them or from text such as "256MB" or "1.5 GiB". A kilobyte is 1,024 bytes."""
    if parameters.is_integer(size) and size > 0:
        return min(int(size), _NO_LIMIT)
    written = _SIZE.fullmatch(size.strip().upper()) if isinstance(size, str) else None
    if not written or not (n_bytes := int(float(written[1]) * _UNITS[written[2] or ""])):
        parameters.refuse(name, size, "a size such as '256MB' or '2GB', or a number of bytes")
    return min(n_bytes, _NO_LIMIT)


def size_text(n_bytes: float) -> str:
    """A size that `parse_size` reads as no less."""
    fitting = (prefix for prefix in "TGMK" if n_bytes >= 10 * _UNITS[prefix] or n_bytes % _UNITS[prefix] == 0)
    prefix = next(fitting, "") if n_bytes else ""
    return f"{math.ceil(n_bytes / _UNITS[prefix])}{prefix}B"


def spans_within(sizes: np.ndarray, most: float) -> Iterator[slice]:
    """Slices of consecutive items whose sizes add up to at most `most`. A larger item gets a slice to itself."""
    ends, start = np.cumsum(sizes), 0
    while start < len(ends):
        stop = max(start + 1, int(np.searchsorted(ends, ends[start] - sizes[start] + most, "right")))
        yield slice(start, stop)
        start = stop


class Budget:
    """Bytes that may be held at once. Whoever allocates in proportion to the data declares it here first."""

    def __init__(self, limit: Any) -> None:
        self.limit, self.held = parse_size(limit), 0
        self._lock = threading.Lock()

    @property
    def left(self) -> int:
        return self.limit - self.held

    def require(self, n_bytes: float, what: str, fix: str = "") -> None:
        """Raises unless `n_bytes` more would fit. `fix` is a way out besides a higher limit."""
        if n_bytes > self.left:
            needed = (self.held + n_bytes) * 2  # buffers for reading grow with the limit, to nearly half of it
            other_way = f", or {fix}" if fix else ""
            raise MemoryLimitError(
                f"memory_limit={size_text(self.limit)} is too small: {what} would take {size_text(n_bytes)}. "
                f"Raise it to at least {size_text(needed)}{other_way}."
            )

    def hold(self, n_bytes: float, what: str, fix: str = "") -> None:
        with self._lock:
            self.require(n_bytes, what, fix)
            self.held += math.ceil(n_bytes)

    def release(self, n_bytes: float) -> None:
        with self._lock:
            self.held -= math.ceil(n_bytes)

    @contextlib.contextmanager
    def holding(self, n_bytes: float, what: str, fix: str = "") -> Iterator[None]:
        self.hold(n_bytes, what, fix)
        try:
            yield
        finally:
            self.release(n_bytes)
