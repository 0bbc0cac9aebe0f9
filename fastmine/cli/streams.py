"""Standard output, whose failure is reported once and by name."""

import io
import sys
from typing import Any


class _StandardOutput(io.RawIOBase):
    def __init__(self, stream: Any) -> None:
        self._stream, self._has_failed = stream, False

    def write(self, data: Any) -> int | None:
        if self._has_failed:  # the flush at exit would fail again, and change the exit code to 120
            return len(data)
        try:
            return self._stream.write(data)
        except OSError as error:
            self._has_failed = True
            raise OSError(error.errno, error.strerror, "Standard output") from None

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._stream.fileno()

    def isatty(self) -> bool:
        return self._stream.isatty()


def wrap_standard_output() -> None:
    """It is buffered even under python -u, where a signal could cut a write short."""
    if sys.stdout:
        stream = _StandardOutput(getattr(sys.stdout.buffer, "raw", sys.stdout.buffer))
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(stream), "utf-8", line_buffering=True)
