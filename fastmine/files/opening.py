"""A file's bytes, decompressed, as often as they are needed."""

import contextlib
import csv
import io
import lzma
import os
import re
import shutil
import sys
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from fastmine.files.errors import ReadError

_CODECS = {"gzip": rb"\x1f\x8b", "bz2": rb"BZh\d(1AY&SY|\x17rE8P)", "zstd": rb"\x28\xb5\x2f\xfd"}
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


class Source:
    """A file on disk. Without a `path` it is a temporary one, which lasts as long as this object."""

    def __init__(self, path: str | None = None, codec: str | None = None) -> None:
        if path is None:
            handle, path = tempfile.mkstemp(prefix="fastmine-")
            os.close(handle)
            weakref.finalize(self, _delete, path)
        self.path, self.codec = path, codec

    def open(self) -> Any:
        return pa.input_stream(self.path, compression=self.codec)

    def text(self, encoding: str) -> io.TextIOWrapper:
        return io.TextIOWrapper(self.open(), "utf-8-sig" if encoding == "utf-8" else encoding, newline="")

    def start(self) -> bytes:
        with self.open() as stream:
            return bytes(stream.read(1 << 16))


def open_file(path: Path) -> Source:
    """The path "-" is standard input. What cannot be streamed twice, such as a pipe, is copied to a temporary file."""
    if str(path) == "-":
        source = _copy(sys.stdin.buffer)
    else:
        with path.open("rb") as file:  # for Python's own errors, which name the file
            source = Source(str(path)) if path.is_file() else _copy(file)
    start = source.start()
    source.codec = next((codec for codec, magic in _CODECS.items() if re.match(magic, start)), None)
    try:
        if start.startswith(b"\xfd7zXZ"):
            with lzma.open(source.path) as unpacked:
                return _copy(unpacked)
        if start.startswith(b"PK\3\4"):
            return _unzip(source, path)
        source.start()
    except (lzma.LZMAError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
        raise ReadError(f"{path} is a workbook or an archive that cannot be unpacked: {error}") from error
    return source


def as_csv(rows: Iterable[Iterable[Any]], separator: str) -> Source:
    source = Source()
    with open(source.path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    return source


def as_utf8(source: Source, encoding: str) -> Source:
    recoded = Source()
    with source.text(encoding) as text, open(recoded.path, "w", encoding="utf-8", newline="") as file:
        shutil.copyfileobj(text, file, 1 << 20)
    return recoded


def _unzip(source: Source, path: Path) -> Source:
    with zipfile.ZipFile(source.path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
        if _WORKBOOK_PARTS.intersection(names):
            return source
        if len(names) != 1:
            raise ReadError(f"{path} holds {len(names)} files, such as {names[:3]}. Unpack the one with the table.")
        with archive.open(names[0]) as member:
            return _copy(member)


def _copy(stream: IO[bytes] | lzma.LZMAFile) -> Source:
    source = Source()
    with open(source.path, "wb") as file:
        shutil.copyfileobj(stream, file, 1 << 20)
    return source


def _delete(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)
