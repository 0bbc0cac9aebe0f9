"""Frames as CSV, TSV, JSON or Parquet."""

import bz2
import contextlib
import csv
import gzip
import itertools
import json
import lzma
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fastmine.core import threads

_COMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": lambda file: gzip.GzipFile("", "wb", 6, file, mtime=0),
    ".bz2": lambda file: bz2.open(file, "wb"),  # noqa: SIM115
    ".xz": lambda file: lzma.open(file, "wb"),  # noqa: SIM115
}
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
# Spreadsheets in East Asian locales also take the full-width forms of =, +, - and @.
_FORMULA = "(?s)^[\\s\\pZ]*[-=+@\uff1d\uff0b\uff0d\uff20]."
_SIGNED_NUMBER = r"^\s*[+-](\d+(,\d+)*\.?\d*|\.\d+)([eE][+-]?\d+)?%?\s*$"
_BLOCK_CELLS = 1 << 16


def write_frames(
    frames: Iterable[pd.DataFrame], file: BinaryIO, form: str, compression: str = "", verbatim: bool = False
) -> None:
    """Writes one or more frames, which have the same columns, as one table. Both formats are given as suffixes.

    In CSV and TSV, text that a spreadsheet would take for a formula gets an apostrophe, unless `verbatim`.
    """
    frames = iter(frames)
    frames = itertools.chain([first := next(frames)], frames)
    if form not in _SEPARATORS and first.columns.has_duplicates:
        name = first.columns[first.columns.duplicated()][0]
        raise ValueError(f"The output would have two columns named {name!r}. Rename the one in the input.")
    blocks = (block for frame in frames for block in _blocks(frame))
    with _COMPRESSORS.get(compression, contextlib.nullcontext)(file) as sink:
        if form == ".parquet":
            _write_parquet(frames, sink)
        elif form in _SEPARATORS:
            header = _cells(first.columns.map(str), verbatim)
            sink.write(_lines([header], _SEPARATORS[form]))
            for block in blocks:
                columns = [_cells(column, verbatim) for _, column in block.items()]
                sink.write(_lines(zip(*columns, strict=True), _SEPARATORS[form]))
        else:
            start, between, end = (b"[", b",\n", b"]\n") if form == ".json" else (b"", b"\n", b"\n")
            sink.write(start)
            for at, block in enumerate(blocks):
                if at:
                    sink.write(between)
                sink.write(between.join(_records(block)))
            sink.write(end)


def _blocks(frame: pd.DataFrame) -> list[pd.DataFrame]:
    return [frame.iloc[rows] for rows in threads.spans(len(frame), max(1000, _BLOCK_CELLS // frame.shape[1]))]


def _lines(rows: Iterable[Iterable[str]], separator: str) -> bytes:
    # Before Python 3.13, the writer quotes a carriage return only if its own lines end in one. So they do, at first.
    lines: list[str] = []
    csv.writer(types.SimpleNamespace(write=lines.append), delimiter=separator, lineterminator="\r\n").writerows(rows)
    return ("\n".join([line.removesuffix("\r\n") for line in lines]) + "\n").encode()


def _cells(column: pd.Series | pd.Index, verbatim: bool) -> list[str]:
    """The values as text. Each distinct one is converted once, and a missing one is empty."""
    codes, values = pd.factorize(column)
    if values.dtype.kind in "fiu":
        texts = pa.array(values.to_numpy()).cast(pa.string())
        if values.dtype.kind == "f":  # so that they are read back as floats
            is_whole = pc.match_substring_regex(texts, r"^-?\d+$")
            texts = pc.if_else(is_whole, pc.binary_join_element_wise(texts, ".0", ""), texts)
    else:
        texts = pa.array(values.astype(str).to_numpy(object), pa.string())
        if not verbatim:
            is_number = pc.match_substring_regex(texts, _SIGNED_NUMBER)
            is_formula = pc.and_not(pc.match_substring_regex(texts, _FORMULA), is_number)
            texts = pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)
    return np.append(texts.to_numpy(zero_copy_only=False), "")[codes].tolist()  # a missing value's code is -1


def _records(frame: pd.DataFrame) -> Iterator[bytes]:
    """JSON has no NaN or infinity, so they are null."""
    is_null = frame.isna() | frame.isin([float("inf"), -float("inf")])
    for row in frame.astype(object).mask(is_null, None).to_dict("records"):
        yield json.dumps(row, ensure_ascii=False, default=str).encode()


def _write_parquet(frames: Iterator[pd.DataFrame], file: Any) -> None:
    from pyarrow import parquet

    first = pa.Table.from_pandas(next(frames), preserve_index=False)
    with parquet.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for frame in frames:
            writer.write_table(pa.Table.from_pandas(frame, first.schema, preserve_index=False))
