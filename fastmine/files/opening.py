"""A path as a plain file, which can be read as often as is needed."""

import bz2
import codecs
import functools
import gzip
import lzma
import os
import re
import shutil
import sys
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import webencodings

from fastmine.files.errors import ReadError
from fastmine.files.temporary import disk_folder

_UNPACKERS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda path: pa.input_stream(path, "zstd"),
}
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


class File:
    """A file as it was when it was opened. Copies that are made of it go to the folder `scratch_dir`."""

    def __init__(self, path: Path, scratch_dir: Any = None) -> None:
        self.path, self.scratch_dir, self._version = path, scratch_dir, _version(path)
        self.size = self._version[0]

    @functools.cached_property
    def start(self) -> bytes:
        with self.path.open("rb", buffering=0) as file:
            return file.read(min(self.size, 1 << 16))

    def check_unchanged(self) -> None:
        if not self.path.exists() or _version(self.path) != self._version:
            raise ReadError(f"{self.path} changed while it was being read. Try again when it has been written.")

    def as_utf8(self, encoding: str) -> "File":
        """A byte-order mark states the encoding, whichever was given."""
        with self.path.open("rb") as stream:
            pieces = iter(lambda: stream.read(1 << 16), b"")
            if encoding.startswith("utf-32"):  # whose mark would pass for UTF-16's
                texts = codecs.iterdecode(pieces, encoding)
            else:
                given = webencodings.Encoding(encoding, codecs.lookup(encoding))
                texts, found = webencodings.iter_decode(pieces, given, errors="strict")
                if found.name == "utf-8":
                    return self
            return temporary_file(lambda copy: copy.writelines(map(str.encode, texts)), self.scratch_dir)


def open_file(path: Path, scratch_dir: Any = None) -> File:
    """The path "-" is standard input. It, a pipe and a packed file are copied to a temporary file."""
    if str(path) == "-":
        file = _copy(sys.stdin.buffer, scratch_dir)
    elif path.is_file():
        file = File(path, scratch_dir)
    else:
        with path.open("rb") as stream:
            file = _copy(stream, scratch_dir)
    try:
        for magic, unpack in _UNPACKERS.items():
            if re.match(magic, file.start):
                with unpack(file.path) as stream:
                    return _copy(stream, scratch_dir)
        return _unzip(file, path) if file.start.startswith(b"PK\3\4") else file
    except (lzma.LZMAError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
        raise ReadError(f"{path} is a workbook or an archive that cannot be unpacked: {error}") from error


def temporary_file(write: Callable[[IO[bytes]], object], scratch_dir: Any) -> File:
    """A file that `write` fills, and that lasts as long as the result."""
    handle, name = tempfile.mkstemp(prefix="fastmine-", dir=os.path.expanduser(scratch_dir or disk_folder()))
    try:
        with open(handle, "wb") as stream:
            write(stream)
    except BaseException:
        os.unlink(name)
        raise
    file = File(Path(name), scratch_dir)
    weakref.finalize(file, file.path.unlink, missing_ok=True)
    return file


def _copy(stream: IO[bytes], scratch_dir: Any) -> File:
    return temporary_file(lambda copy: shutil.copyfileobj(stream, copy, 1 << 20), scratch_dir)


def _version(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def _unzip(file: File, path: Path) -> File:
    with zipfile.ZipFile(file.path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
        if _WORKBOOK_PARTS.intersection(names):
            return file
        if len(names) != 1:
            raise ReadError(f"{path} holds {len(names)} files, such as {names[:3]}. Unpack the one with the table.")
        with archive.open(names[0]) as member:
            return _copy(member, file.scratch_dir)
