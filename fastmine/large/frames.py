"""A file as parts that threads can read apart, each a run of pandas frames with the types that `read_table` gives."""

import functools
import os
import pickle
from collections.abc import Callable, Generator, Iterator, Sequence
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
_SLACK = 2  # Arrow's allocator takes this many times what it hands out
_TEXT = (pa.string(), pa.large_string())
_COPIES = 8  # of a batch: Arrow's with their slack, pandas's and the encoded one
READING_SHARE = 0.45  # of the limit, at most
_MOST_TEXT = 1 << 25  # bytes that are parsed at once
_BATCH_BYTES = 1 << 10, 1 << 22  # the least and the most


def batch_bytes(budget: Budget) -> int:
    return int(np.clip(budget.limit // 128, *_BATCH_BYTES))


class _Part(NamedTuple):
    file: Any  # a fragment of Arrow's
    groups: list[int]


class ParquetFrames:
    """A Parquet file or a folder of them, read page by page, so that the size of a row group does not matter."""

    def __init__(self, path: Path, budget: Budget, traffic: Traffic, reading: dict[str, Any]) -> None:
        self.path, self.traffic = path, traffic
        self._metadata_of = functools.lru_cache(maxsize=1)(parquet.read_metadata)  # a long file's is megabytes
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
            self.coded = {name for name in self.schema.names if self.schema.field(name).type in _TEXT}
            self.parts: list[_Part] = []
            self.n_rows = pages = widest = 0
            for file in whole.fragments:
                metadata = parquet.read_metadata(file.path)
                self.n_rows += metadata.num_rows
                self.parts += [_Part(file, groups) for groups in _runs_of_groups(metadata)]
                for group in range(metadata.num_row_groups):
                    chunks = list(self._chunks(metadata, group, self.names))
                    self.coded -= {chunk.path_in_schema for chunk in chunks if not _repeats(chunk)}
                    sizes = [chunk.total_uncompressed_size for chunk in chunks]
                    pages = max(pages, sum(min(2 * size, _PAGES) for size in sizes) + 8 * metadata.serialized_size)
                    widest = max(widest, sum(sizes) // max(1, metadata.row_group(group).num_rows))
        except pa.ArrowException as error:
            raise self._damaged(error) from error
        row_bytes = max(8 * len(self.names), widest, 1)
        self.column_bytes = _SLACK * min(pages, _PAGES)  # to read one alone
        self.batch_rows = max(1, min(batch_bytes(budget) // row_bytes, self.n_rows))
        self.thread_bytes = _SLACK * pages + _COPIES * row_bytes * self.batch_rows

    def read(self, part: int, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        return self.read_part(self.parts[part], names)

    def read_part(self, part: _Part, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        file, groups = part
        stored = list(dict.fromkeys(self.stored_as[name] for name in names))
        from_folder = dataset.get_partition_keys(file.partition_expression)
        try:
            metadata = self._metadata_of(file.path)
            # Not `metadata.schema`, which makes a cycle that keeps the whole footer until garbage is next collected.
            present = set(parquet.ParquetSchema(metadata).to_arrow_schema().names).intersection(stored)
            options = {"read_dictionary": present & self.coded, "buffer_size": _READ_AHEAD, "pre_buffer": False}
            with parquet.ParquetFile(file.path, metadata=metadata, **options) as reader:
                wanted = [name for name in stored if name in present]
                for batch in reader.iter_batches(self.batch_rows, groups, wanted, use_threads=False):
                    columns = {name: self._column(batch, name, from_folder.get(name)) for name in stored}
                    yield pd.DataFrame({name: columns[self.stored_as[name]] for name in names}, copy=False)
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from error
        chunks = (chunk for group in groups for chunk in self._chunks(metadata, group, names))
        self.traffic.add(bytes_read=sum(chunk.total_compressed_size for chunk in chunks))

    def _column(self, batch: pa.RecordBatch, name: str, constant: Any) -> pd.Series:
        wanted = self.schema.field(name).type
        if name not in batch.schema.names:
            held = wanted.value_type if pa.types.is_dictionary(wanted) else wanted
            column = pa.repeat(pa.scalar(constant, held), len(batch))
            column = column.dictionary_encode() if pa.types.is_dictionary(wanted) else column
        else:
            column = batch[name] if name in self.coded or batch[name].type == wanted else batch[name].cast(wanted)
        return cells.convert(name, pa.chunked_array([column]), self.kinds.get(name), self.notation)

    def _chunks(self, metadata: Any, group: int, names: Sequence[str]) -> Iterator[Any]:
        stored, rows = {self.stored_as[name] for name in names}, metadata.row_group(group)
        return (chunk for chunk in map(rows.column, range(rows.num_columns)) if chunk.path_in_schema in stored)

    def _damaged(self, error: Exception) -> ReadError:
        return ReadError(f"{self.path} is damaged, or is no table: {error}")


def _repeats(chunk: Any) -> bool:
    """Whether text is best read as codes. A dictionary of mostly distinct texts would grow with the row group."""
    return bool(chunk.total_uncompressed_size <= 3 * chunk.num_values + _READ_AHEAD)


def _runs_of_groups(metadata: Any) -> Iterator[list[int]]:
    run, n_rows = [], 0
    for group in range(metadata.num_row_groups):
        run.append(group)
        n_rows += metadata.row_group(group).num_rows
        if n_rows >= max(_PART_ROWS, metadata.num_rows // 256) or group == metadata.num_row_groups - 1:
            yield run
            run, n_rows = [], 0


class SpilledFrames:
    """Frames in a scratch file: of text, which is slow to parse, or of Parquet whose pages do not all fit at once."""

    def __init__(self, path: Path, scratch: Scratch) -> None:
        self.path, self.file = path, scratch.file()
        self.names: list[str] = []
        self.parts: list[np.ndarray] = []  # the offset, bytes and rows of each group of columns
        self.n_rows = self.batch_rows = self.thread_bytes = 0

    def store(self, frame: pd.DataFrame) -> tuple[int, int, int]:
        frame = frame.astype(dict.fromkeys(frame.select_dtypes("string"), "category")).reset_index(drop=True)
        packed = np.frombuffer(pickle.dumps(frame, pickle.HIGHEST_PROTOCOL), np.uint8)
        return self.file.append(packed), len(packed), len(frame)

    def add(self, names: list[str], stored: Sequence[tuple[int, int, int]]) -> None:
        """Makes a part of frames that were stored, and that lie side by side."""
        self.parts.append(np.array(stored))
        n_rows, n_bytes = stored[0][2], sum(size for _, size, _ in stored)
        self.names, self.n_rows, self.batch_rows = names, self.n_rows + n_rows, max(self.batch_rows, n_rows)
        self.thread_bytes = max(self.thread_bytes, 3 * n_bytes + 8 * n_rows * len(names))

    def read(self, part: int, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        pieces = self.parts[part]
        if len(pieces) > 1:
            pieces = pieces[[self.names.index(name) for name in names]]
        frames = [pickle.loads(self.file.read(offset, np.empty(size, np.uint8)).data) for offset, size, _ in pieces]
        yield pd.concat(frames, axis=1)[list(names)]


Frames = ParquetFrames | SpilledFrames


def open_frames(
    path: Path,
    budget: Budget,
    scratch: Scratch,
    reading: dict[str, Any],
    check_room: Callable[[Budget, int, int, int], object] = lambda *_: None,
) -> Frames:
    """`check_room(budget, rows, columns, bytes for reading)` may refuse Parquet before any of it is copied."""
    if not is_parquet(path):
        spilled = SpilledFrames(path, scratch)
        for frame in text_frames(path, budget, reading):
            spilled.add(list(frame.columns), [spilled.store(frame)])
        scratch.traffic.add(passes=2, bytes_read=2 * path.stat().st_size if path.is_file() else 0)  # one settles types
        return spilled
    frames = ParquetFrames(path, budget, scratch.traffic, reading)
    check_room(budget, frames.n_rows, len(frames.names) - 1, min(frames.thread_bytes, frames.column_bytes))
    if frames.thread_bytes <= budget.limit * READING_SHARE or frames.column_bytes > budget.limit:
        return frames
    return _column_by_column(frames, scratch) or frames


def _column_by_column(frames: ParquetFrames, scratch: Scratch) -> SpilledFrames | None:
    """None if Arrow cuts the columns' batches at different rows, as it may where a dictionary changes."""
    spilled = SpilledFrames(frames.path, scratch)
    with progress("reading", frames.n_rows) as advance:
        for file, groups in frames.parts:
            for part in (_Part(file, [group]) for group in groups):
                columns = [[*map(spilled.store, frames.read_part(part, [name]))] for name in frames.names]
                if len({tuple(n_rows for _, _, n_rows in column) for column in columns}) > 1:
                    spilled.file.close()
                    return None
                for stored in zip(*columns, strict=True):
                    spilled.add(frames.names, stored)
                    advance(stored[0][2])
    scratch.traffic.add(passes=1)
    pa.default_memory_pool().release_unused()
    return spilled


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
