"""Tells a file's format from its contents."""

import os
import re
from pathlib import Path
from typing import Any

from fastmine.files.errors import ReadError
from fastmine.files.formats.arff import read_arff
from fastmine.files.formats.base import TableFormat
from fastmine.files.formats.delimited import Delimited
from fastmine.files.opening import open_file
from fastmine.files.options import ReadOptions

_WORKBOOKS = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
_ARFF = re.compile(rb"(?>(?:\xef\xbb\xbf|\s++|%[^\r\n]*)*)@relation", re.IGNORECASE)
_NO_TABLES = {
    rb"ARROW1": "an Arrow file",
    rb"fastmine model": "a model",
    rb"%PDF": "a PDF",
    rb"SQLite format": "a database",
    rb'[\s\[]*\{\s*"[^"]*"\s*:': "JSON",
}


def open_format(name: str | os.PathLike[str], options: ReadOptions, scratch_dir: Any) -> TableFormat:
    path = Path(name).expanduser()
    if re.match(r"[A-Za-z][A-Za-z0-9+]+:/", os.fspath(name)) and not path.exists():
        raise ReadError(f"{name} is a URL, and only local files are read. Download it first.")
    file = None if path.is_dir() else open_file(path, scratch_dir)
    if file and file.start.startswith(_WORKBOOKS):
        from fastmine.files.formats.workbook import Sheet

        return Sheet(file, options)
    if options.sheet is not None:
        raise ReadError(f"{path} is no workbook, so it has no sheet {options.sheet!r}.")
    if not file or file.start.startswith(b"PAR1"):
        from fastmine.files.formats.parquet import Parquet, ParquetPart, find_parts

        return Parquet([ParquetPart(file, {})] if file else find_parts(path))
    for magic, what in _NO_TABLES.items():
        if re.match(magic, file.start):
            raise ReadError(f"{path} is {what}. The table must be CSV, TSV, Excel, Parquet or ARFF.")
    file = file.as_utf8(options.encoding)
    if re.match(rb"\s*[^\r\n\0]*\0", file.start[:1000]):  # valid UTF-8, but no text starts so
        raise UnicodeError
    if ".arff" in map(str.lower, path.suffixes[-2:]) or _ARFF.match(file.start):
        return TableFormat(read_arff(file.path.read_bytes().decode("utf-8-sig"), options.first_year))
    return Delimited(file, options)
