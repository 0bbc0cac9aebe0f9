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
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from fastmine.files.errors import ReadError, refuse_repeats
from fastmine.files.numerals import Numbers
from fastmine.files.temporary import disk_folder

SAMPLE_ROWS = 1000
_UNPACKERS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda path: pa.input_stream(path, "zstd"),
}
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_BYTE_ORDER_MARKS = {
    "utf-8": (codecs.BOM_UTF8,),
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


class TableFormat:
    """A file's columns as it stores them. This class serves the formats that are read at once, into a `table`."""

    types: dict[str, pa.DataType | None]  # None for text that may spell numbers, dates and so on
    unnamed: Collection[str] = ()
    doubts: Mapping[str, str] = {}  # why a column needs its type to be given
    numbers = Numbers()  # with the decimal mark of that text
    plain: Mapping[str, pa.DataType] = {}  # such columns that come as numbers, until a `NotPlainError`

    def __init__(self, table: pa.Table) -> None:
        refuse_repeats(table.column_names)
        self.table, self.types = table, {field.name: field.type for field in table.schema}

    def tables(self, names: Sequence[str], batch_bytes: int | None) -> Iterator[pa.Table]:
        """At least these columns, in one table or more, each from about `batch_bytes` of the file."""
        yield self.table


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
        encoding = next((name for name, marks in _BYTE_ORDER_MARKS.items() if self.start.startswith(marks)), encoding)
        if encoding == "utf-8":
            return self
        with self.path.open(encoding=encoding, newline="") as text:
            pieces = iter(lambda: text.read(1 << 20).encode(), b"")
            return temporary_file(lambda copy: copy.writelines(pieces), self.scratch_dir)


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
