"""Frames as CSV, TSV, JSON or Parquet."""

import bz2
import contextlib
import functools
import gzip
import itertools
import json
import lzma
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fastmine import threads
from fastmine.files.strings import characters, matches

_COMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": lambda file: gzip.GzipFile("", "wb", 6, file, mtime=0),
    ".bz2": lambda file: bz2.open(file, "wb"),  # noqa: SIM115
    ".xz": lambda file: lzma.open(file, "wb"),  # noqa: SIM115
}
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA = r"(?s)^\s*([=@].|[+-].*[(|!])"
_BLOCK_CELLS = 1 << 18


def write_frames(frames: Iterable[pd.DataFrame], file: BinaryIO, form: str, compression: str = "") -> None:
    """Writes one or more frames, which have the same columns, as one table. Both formats are given as suffixes."""
    frames = iter(frames)
    frames = itertools.chain([first := next(frames)], frames)
    if form not in _SEPARATORS and first.columns.has_duplicates:
        name = first.columns[first.columns.duplicated()][0]
        raise ValueError(f"The output would have two columns named {name!r}. Rename the one in the input.")
    with _COMPRESSORS.get(compression, contextlib.nullcontext)(file) as sink:
        if form == ".parquet":
            _write_parquet(frames, sink)
        elif form in _SEPARATORS:
            spell = functools.partial(_lines, separator=_SEPARATORS[form])
            sink.write(spell(pd.DataFrame([list(map(str, first.columns))])))
            for blocks in map(_blocks, frames):
                for some in threads.spans(len(blocks), 16):
                    sink.write(b"".join(threads.run(spell, blocks[some], threads.thread_count(None))))
        else:
            start, between, end = (b"[", b",\n", b"]\n") if form == ".json" else (b"", b"\n", b"\n")
            sink.write(start)
            for at, block in enumerate(block for frame in frames for block in _blocks(frame)):
                sink.write(between * bool(at) + between.join(_records(block)))
            sink.write(end)


def _blocks(frame: pd.DataFrame) -> list[pd.DataFrame]:
    return [frame.iloc[rows] for rows in threads.spans(len(frame), max(1000, _BLOCK_CELLS // frame.shape[1]))]


def _lines(frame: pd.DataFrame, separator: str) -> bytes:
    empty = '""' if frame.shape[1] == 1 else ""  # or the row would be an empty line
    columns = [_spelt(column, separator).fill_null(empty) for _, column in frame.items()]
    return characters(pc.binary_join_element_wise(pc.binary_join_element_wise(*columns, separator), "", "\n"))


def _spelt(column: pd.Series, separator: str) -> pa.Array:
    """Each distinct value is spelt once. Text that a spreadsheet would run as a formula gets an apostrophe."""
    codes, values = pd.factorize(column)
    if values.dtype.kind in "fiu":
        cells = pa.array(values.to_numpy()).cast(pa.string())
        if values.dtype.kind == "f":
            cells = pc.if_else(matches(cells, r"^-?\d+$"), pc.binary_join_element_wise(cells, ".0", ""), cells)
    else:
        cells = pa.array(values.astype(str).to_numpy(object), pa.string())
        cells = pc.if_else(matches(cells, _FORMULA), pc.binary_join_element_wise("'", cells, ""), cells)
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
        cells = pc.if_else(matches(cells, f'["\r\n{separator}]'), quoted, cells)
    return cells.take(pa.array(codes, mask=codes < 0))


def _records(frame: pd.DataFrame) -> Iterator[bytes]:
    """JSON has no NaN or infinity, so they are null."""
    holes = frame.isna() | frame.isin([float("inf"), -float("inf")])
    for row in frame.astype(object).mask(holes, None).to_dict("records"):
        yield json.dumps(row, ensure_ascii=False, default=str).encode()


def _write_parquet(frames: Iterator[pd.DataFrame], file: Any) -> None:
    from pyarrow import parquet

    first = pa.Table.from_pandas(next(frames), preserve_index=False)
    with parquet.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for frame in frames:
            writer.write_table(pa.Table.from_pandas(frame, first.schema, preserve_index=False))
