"""Scratch files, and the count of what a fit reads and writes.

The files have no names, so the system takes their space back however the process ends. They are read and written,
never mapped, so they add nothing to the resident size.
"""

import contextlib
import errno
import functools
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from fastmine.core import parameters
from fastmine.files.batches.memory import size_text
from fastmine.files.temporary import disk_folder


class Traffic:
    """Passes over the data, bytes read from and written to files, and bytes sent between processes."""

    def __init__(self) -> None:
        self.counts: dict[str, float] = dict.fromkeys(("passes", "bytes_read", "bytes_written", "bytes_sent"), 0)
        self._lock = threading.Lock()

    def add(self, **amounts: float) -> None:
        with self._lock:
            for name, amount in amounts.items():
                self.counts[name] += amount


class Scratch:
    """Makes files in a folder (by default a temporary one on a disk), and closes them all on leaving a `with`."""

    def __init__(self, folder: Any, traffic: Traffic) -> None:
        self._given = folder
        self.traffic = traffic
        self.files: set[ScratchFile] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for file in list(self.files):
            file.close()

    @functools.cached_property
    def folder(self) -> Any:
        return disk_folder() if self._given is None else self._given

    def check(self) -> None:
        if self._given is None:
            return
        if not isinstance(self._given, str | os.PathLike) or not os.path.isdir(os.path.expanduser(self._given)):
            parameters.refuse("scratch_dir", self._given, "None or a folder that exists")

    def file(self) -> "ScratchFile":
        self.check()
        return ScratchFile(self)

    def require(self, n_bytes: int) -> None:
        """Refuses at once what would fill the disk later."""
        with self.explained():
            if n_bytes > (free := shutil.disk_usage(os.path.expanduser(self.folder)).free):
                raise OSError(errno.ENOSPC, f"they need {size_text(n_bytes)}, and {size_text(free)} is free")

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(
                error.errno,
                f"Scratch files cannot be written in {self.folder}: {error.strerror}. "
                "Make room there, or name another folder as scratch_dir.",
            ) from error


class ScratchFile:
    """Bytes at offsets, which several threads may read and write at once. Arrays must be contiguous."""

    def __init__(self, scratch: Scratch) -> None:
        self.size, self._scratch, self._lock = 0, scratch, threading.Lock()
        with scratch.explained():
            self._file = tempfile.TemporaryFile(buffering=0, dir=os.path.expanduser(scratch.folder))  # noqa: SIM115
        scratch.files.add(self)

    def append(self, array: np.ndarray) -> int:
        """Writes at the end, and returns the offset."""
        with self._lock:
            offset, self.size = self.size, self.size + array.nbytes
        self.write(offset, array)
        return offset

    def write(self, offset: int, array: np.ndarray) -> None:
        with self._scratch.explained():
            self._move("pwritev", self._file.write, int(offset), array)
        with self._lock:
            self.size = max(self.size, int(offset) + array.nbytes)
        self._scratch.traffic.add(bytes_written=array.nbytes)

    def read(self, offset: int, out: np.ndarray) -> np.ndarray:
        """Fills `out`, and returns it."""
        self._move("preadv", self._file.readinto, int(offset), out)
        self._scratch.traffic.add(bytes_read=out.nbytes)
        return out

    def close(self) -> None:
        self._file.close()
        self._scratch.files.discard(self)

    def _move(self, at_offset: str, at_position: Any, offset: int, array: np.ndarray) -> None:
        rest = np.frombuffer(array.data, np.uint8) if array.size else b""
        while len(rest):
            if hasattr(os, at_offset):
                moved = getattr(os, at_offset)(self._file.fileno(), [rest], offset)
            else:  # Windows
                with self._lock:
                    self._file.seek(offset)
                    moved = at_position(rest)
            if not moved:
                raise OSError(f"A scratch file in {self._scratch.folder} ends too soon.")
            rest, offset = rest[moved:], offset + moved
