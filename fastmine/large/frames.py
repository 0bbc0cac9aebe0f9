"""A file as parts that threads can read apart, each a run of pandas frames with the types that `read_table` gives."""

import os
import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import dataset, parquet

from fastmine.files import cells, tables
from fastmine.files.errors import ReadError, find_column
from fastmine.large.scratch import Scratch, Traffic

_PART_ROWS = 1 << 17  # smaller row groups are read together
_READ_AHEAD = 1 << 16  # bytes of a column
_PAGES = 3 << 20  # what reading a column holds: a page, packed and unpacked, and a dictionary
_COPIES = 3  # of a batch: Arrow's, pandas's and the encoded one
_TEXT_COPIES = 16  # of a batch of text, while it is parsed


class _Part(NamedTuple):
    file: Any  # a fragment of Arrow's
    groups: list[int]


class ParquetFrames:
    """A Parquet file or a folder of them, read page by page, so that the size of a row group does not matter."""

    def __init__(self, path: Path, batch_bytes: int, traffic: Traffic, reading: dict[str, Any]) -> None:
        self.path, self.traffic = path, traffic
        self.notation = cells.Notation(reading.get("decimal") or ".", date_format=reading.get("date_format"))
        try:
            whole = parquet.ParquetDataset(path)
            self.schema = whole.schema
            known = dict.fromkeys(name for name in self.schema.names if not name.startswith("__index_level_"))
            self.kinds = {find_column(name, known): kind for name, kind in (reading.get("types") or {}).items()}
            chosen = {wanted: find_column(wanted, known) for wanted in reading.get("columns") or known}
            self.stored_as = {wanted: name for wanted, name in chosen.items() if self.kinds.get(name) != "skip"}
            self.names = list(self.stored_as)
            self.parts: list[_Part] = []
            self.n_rows = pages = widest = 0
            for file in whole.fragments:
                metadata = parquet.read_metadata(file.path)
                self.n_rows += metadata.num_rows
                self.parts += [_Part(file, groups) for groups in _runs_of_groups(metadata)]
                for group in range(metadata.num_row_groups):
                    chunks = list(self._chunks(metadata, group, self.names))
                    sizes = [chunk.total_uncompressed_size for chunk in chunks]
                    pages = max(pages, sum(min(2 * size, _PAGES) for size in sizes) + 8 * metadata.serialized_size)
                    widest = max(widest, sum(sizes) // max(1, metadata.row_group(group).num_rows))
        except pa.ArrowException as error:
            raise self._damaged(error) from error
        row_bytes = max(8 * len(self.names), widest, 1)
        self.batch_rows = max(1, min(batch_bytes // row_bytes, self.n_rows))
        self.thread_bytes = pages + _COPIES * row_bytes * self.batch_rows

    def read(self, part: int, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        file, groups = self.parts[part]
        stored = list(dict.fromkeys(self.stored_as[name] for name in names))
        from_folder = dataset.get_partition_keys(file.partition_expression)
        try:
            metadata = parquet.read_metadata(file.path)
            present = [name for name in stored if name in metadata.schema.to_arrow_schema().names]
            texts = [name for name in present if self.schema.field(name).type in (pa.string(), pa.large_string())]
            options = {"read_dictionary": texts, "buffer_size": _READ_AHEAD, "pre_buffer": False}
            with parquet.ParquetFile(file.path, metadata=metadata, **options) as reader:
                for batch in reader.iter_batches(self.batch_rows, groups, present, use_threads=False):
                    columns = {name: self._column(batch, name, from_folder.get(name), texts) for name in stored}
                    yield pd.DataFrame({name: columns[self.stored_as[name]] for name in names}, copy=False)
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from error
        chunks = (chunk for group in groups for chunk in self._chunks(metadata, group, names))
        self.traffic.add(bytes_read=sum(chunk.total_compressed_size for chunk in chunks))

    def _column(self, batch: pa.RecordBatch, name: str, constant: Any, texts: list[str]) -> pd.Series:
        wanted = self.schema.field(name).type
        if name not in batch.schema.names:
            held = wanted.value_type if pa.types.is_dictionary(wanted) else wanted
            column = pa.repeat(pa.scalar(constant, held), len(batch))
            column = column.dictionary_encode() if pa.types.is_dictionary(wanted) else column
        else:
            column = batch[name] if name in texts or batch[name].type == wanted else batch[name].cast(wanted)
        return cells.convert(name, pa.chunked_array([column]), self.kinds.get(name), self.notation)

    def _chunks(self, metadata: Any, group: int, names: Sequence[str]) -> Iterator[Any]:
        stored, rows = {self.stored_as[name] for name in names}, metadata.row_group(group)
        return (chunk for chunk in map(rows.column, range(rows.num_columns)) if chunk.path_in_schema in stored)

    def _damaged(self, error: Exception) -> ReadError:
        return ReadError(f"{self.path} is damaged, or is no table: {error}")


def _runs_of_groups(metadata: Any) -> Iterator[list[int]]:
    run, n_rows = [], 0
    for group in range(metadata.num_row_groups):
        run.append(group)
        n_rows += metadata.row_group(group).num_rows
        if n_rows >= max(_PART_ROWS, metadata.num_rows // 256) or group == metadata.num_row_groups - 1:
            yield run
            run, n_rows = [], 0


class SpilledFrames:
    """Any other file. Parsing text is slow, so it is done once, and the frames are kept in a scratch file."""

    def __init__(self, path: Path, batch_bytes: int, scratch: Scratch, reading: dict[str, Any]) -> None:
        self.file, self.parts, self.names = scratch.file(), [], []
        self.n_rows = self.batch_rows = self.thread_bytes = 0
        for frame in text_frames(path, batch_bytes, reading):
            frame = frame.astype(dict.fromkeys(frame.select_dtypes("string"), "category"))
            packed = np.frombuffer(pickle.dumps(frame, pickle.HIGHEST_PROTOCOL), np.uint8)
            self.parts.append((self.file.append(packed), len(packed)))
            self.names, self.n_rows = list(frame.columns), self.n_rows + len(frame)
            self.batch_rows = max(self.batch_rows, len(frame))
            self.thread_bytes = max(self.thread_bytes, 2 * len(packed) + 8 * frame.size)
        scratch.traffic.add(passes=2, bytes_read=2 * path.stat().st_size if path.is_file() else 0)  # one settles types

    def read(self, part: int, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        offset, size = self.parts[part]
        yield pickle.loads(self.file.read(offset, np.empty(size, np.uint8)).data)[list(names)]


def text_frames(path: Path, batch_bytes: int, reading: dict[str, Any]) -> Iterator[pd.DataFrame]:
    for frame in [tables.read_table(path, **reading)]:
        rows = max(1, batch_bytes // (8 * max(1, frame.shape[1])))
        yield from (frame.iloc[start : start + rows] for start in range(0, len(frame), rows))


def is_parquet(path: Path) -> bool:
    if path.is_dir():
        return any(path.rglob("*.parquet"))
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def as_path(source: Any) -> Path:
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"The source must be the path of a Parquet file or folder or a CSV file, not a {type(source).__name__}. "
            "For a table in memory, call fit(X, y)."
        )
    return Path(source).expanduser()
