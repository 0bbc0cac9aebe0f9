"""A file as parts that threads can read apart, each a run of pandas frames with the types that `read_table` gives."""

import os
import pickle
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import dataset, parquet

from fastmine.files import cells
from fastmine.files.errors import ReadError, refuse_repeats
from fastmine.files.evidence import Notation
from fastmine.files.tables import Request, read_batches
from fastmine.large.memory import Budget
from fastmine.large.scratch import Scratch, Traffic
from fastmine.progress import progress
from fastmine.threads import spans

_PART_ROWS = 1 << 17  # smaller row groups are read together
_READ_AHEAD = 1 << 16  # bytes of a column
_PAGES = 3 << 20  # what reading a column holds: a page, packed and unpacked, and a dictionary
_COPIES = 3  # of a batch: Arrow's, pandas's and the encoded one
_MOST_TEXT = 1 << 25  # bytes that are parsed at once
_BATCH_BYTES = 1 << 10, 1 << 22  # the least and the most


def batch_bytes(budget: Budget) -> int:
    return int(np.clip(budget.limit // 64, *_BATCH_BYTES))


class _Part(NamedTuple):
    file: Any  # a fragment of Arrow's
    groups: list[int]


class ParquetFrames:
    """A Parquet file or a folder of them, read page by page, so that the size of a row group does not matter."""

    def __init__(self, path: Path, budget: Budget, traffic: Traffic, reading: dict[str, Any]) -> None:
        self.path, self.traffic = path, traffic
        request = Request(path, **reading)
        self.notation = Notation(request.decimal or ".", False, request.date_format, request.first_year)
        try:
            whole = parquet.ParquetDataset(path)
            self.schema = whole.schema
            refuse_repeats(self.schema.names)
            self.stored_as, self.kinds = request.choose(
                [n for n in self.schema.names if not n.startswith("__index_level_")]
            )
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
        self.batch_rows = max(1, min(batch_bytes(budget) // row_bytes, self.n_rows))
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

    def __init__(self, path: Path, budget: Budget, scratch: Scratch, reading: dict[str, Any]) -> None:
        self.path, self.file, self.parts, self.names = path, scratch.file(), [], []
        self.n_rows = self.batch_rows = self.thread_bytes = 0
        for frame in text_frames(path, budget, reading):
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


Frames = ParquetFrames | SpilledFrames


def open_frames(path: Path, budget: Budget, scratch: Scratch, reading: dict[str, Any]) -> Frames:
    if is_parquet(path):
        return ParquetFrames(path, budget, scratch.traffic, reading)
    return SpilledFrames(path, budget, scratch, reading)


def all_frames(frames: Frames, names: Sequence[str]) -> Generator[pd.DataFrame, None, None]:
    for part in range(len(frames.parts)):
        yield from frames.read(part, names)


def text_frames(path: Path, budget: Budget, reading: dict[str, Any]) -> Iterator[pd.DataFrame]:
    size = batch_bytes(budget)
    batches = read_batches(path, batch_bytes=min(budget.limit // 16 + 1, _MOST_TEXT), **reading)
    with progress("reading", batches.n_rows) as advance:
        for frame in batches:
            for rows in spans(len(frame), size // (8 * max(1, frame.shape[1]))):
                yield frame.iloc[rows]
            advance(len(frame))
    pa.default_memory_pool().release_unused()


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
