"""A file as parts that threads read side by side: pandas frames with the types that `read_table` gives."""

import array
import os
import pickle
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fastmine.core import parameters
from fastmine.core.progress import progress
from fastmine.core.threads import spans
from fastmine.files.batches.memory import Budget
from fastmine.files.batches.scratch import Scratch, Traffic
from fastmine.files.cells.strings import SAMPLE_ROWS
from fastmine.files.formats.delimited import Delimited
from fastmine.files.formats.parquet import Parquet, ParquetPart
from fastmine.files.opening import File
from fastmine.files.options import ReadOptions
from fastmine.files.tables import TableFile
from fastmine.table.times import starts_with_time

_PART_ROWS = 1 << 17  # smaller row groups are read together
_DICTIONARY = 1 << 16  # bytes
_PAGES = 3 << 20  # what reading a column holds: a page, packed and unpacked, and a dictionary
_SLACK = 2  # Arrow's allocator takes this many times what it hands out
_TEXT = (pa.string(), pa.large_string())
_COPIES = 8  # of a batch: Arrow's with their slack, pandas's and the encoded one
READING_SHARE = 0.45  # of the limit, at most
_ONE_PASS_SHARE = 0.8  # and if nothing is fitted meanwhile
_MOST_TEXT = 1 << 25  # bytes that are parsed at once
_PARSER_BYTES = 40 << 20
_BATCH_BYTES = 1 << 10, 1 << 22  # the least and the most
_SPILLED_ROWS = 1 << 13  # in a shorter frame, pandas spends its time on the columns and not on the rows
_MOST_BATCHES = 8  # in a frame, to reach that


def batch_bytes(budget: Budget) -> int:
    return int(np.clip(budget.limit // 128, *_BATCH_BYTES))


def _spilled_rows(budget: Budget, row_bytes: int) -> int:
    batch_rows = max(1, batch_bytes(budget) // row_bytes)
    return max(batch_rows, min(_SPILLED_ROWS, budget.limit // 128 * _MOST_BATCHES // row_bytes))


class _RowGroups(NamedTuple):
    part: ParquetPart
    groups: list[int]


class ParquetFrames:
    """A Parquet file or a folder of them, read page by page, so that the size of a row group does not matter."""

    def __init__(self, table: TableFile, source: Parquet, budget: Budget, traffic: Traffic) -> None:
        self.path, self.names = table.path, table.names
        self.traffic = traffic
        self._table, self._source = table, source
        stored = set(table.source_names(self.names))
        self._coded = {name for name in stored if source.types[name] in _TEXT}
        self.parts: list[_RowGroups] = []
        self.n_rows = pages = widest = largest = 0
        for part in source.parts:
            metadata = source.metadata(part.file.path)
            self.n_rows += metadata.num_rows
            self.parts += [_RowGroups(part, groups) for groups in _consecutive_groups(metadata)]
            for group in range(metadata.num_row_groups):
                chunks = _chunks(metadata, group, stored)
                self._coded -= {chunk.path_in_schema for chunk in chunks if not _repeats(chunk)}
                sizes = [chunk.total_uncompressed_size for chunk in chunks]
                pages = max(pages, sum(min(2 * size, _PAGES) for size in sizes) + 8 * metadata.serialized_size)
                largest = max(largest, *sizes, 0)
                widest = max(widest, sum(sizes) // max(1, metadata.row_group(group).num_rows))
        if table.texts:
            table.settle()
        self.row_bytes = row_bytes = max(8 * len(self.names), widest, 1)
        self.column_bytes = _SLACK * min(2 * largest + 1, _PAGES)  # to read one alone
        self.batch_rows = max(1, min(batch_bytes(budget) // row_bytes, self.n_rows))
        self.thread_bytes = _SLACK * pages + _COPIES * row_bytes * self.batch_rows

    def read(self, part: int, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        return self.read_part(self.parts[part], names, self.batch_rows)

    def row_groups(self) -> list[_RowGroups]:
        return [_RowGroups(part, [group]) for part, groups in self.parts for group in groups]

    def read_part(self, chosen: _RowGroups, names: Sequence[str], n_rows: int) -> Iterator[pd.DataFrame]:
        stored = self._table.source_names(names)
        with self._table.explained():
            for table in self._source.read(chosen.part, stored, n_rows, chosen.groups, self._coded):
                yield self._table.frame(self._with_plain_times(table), names)
        metadata = self._source.metadata(chosen.part.file.path)
        chunks = (chunk for group in chosen.groups for chunk in _chunks(metadata, group, set(stored)))
        self.traffic.add(bytes_read=sum(chunk.total_compressed_size for chunk in chunks))

    def _with_plain_times(self, table: pa.Table) -> pa.Table:
        """Dates that were read as codes would pass for declared categories."""
        for index, (name, cells) in enumerate(zip(table.column_names, table.columns, strict=True)):
            is_coded = name in self._coded and pa.types.is_dictionary(cells.type) and cells.num_chunks
            if is_coded and starts_with_time(cells.chunk(0).dictionary[:2].to_numpy(zero_copy_only=False)):
                table = table.set_column(index, name, cells.cast(cells.type.value_type))
        return table


def _chunks(metadata: Any, group: int, stored: set[str]) -> list[Any]:
    rows = metadata.row_group(group)
    return [chunk for chunk in map(rows.column, range(rows.num_columns)) if chunk.path_in_schema in stored]


def _repeats(chunk: Any) -> bool:
    """Whether text is best read as codes. A dictionary of mostly distinct texts would grow with the row group."""
    return bool(chunk.total_uncompressed_size <= 3 * chunk.num_values + _DICTIONARY)


def _consecutive_groups(metadata: Any) -> Iterator[list[int]]:
    """The row groups of a file, in lists that are long enough to be worth a task."""
    groups: list[int] = []
    n_rows = 0
    for group in range(metadata.num_row_groups):
        groups.append(group)
        n_rows += metadata.row_group(group).num_rows
        if n_rows >= max(_PART_ROWS, metadata.num_rows // 256) or group == metadata.num_row_groups - 1:
            yield groups
            groups, n_rows = [], 0


class SpilledFrames:
    """Frames in a scratch file: of text, which is slow to parse, or of Parquet whose pages do not all fit at once."""

    def __init__(self, path: Any, scratch: Scratch, budget: Budget) -> None:
        self.path, self.file, self._batch_bytes = path, scratch.file(), batch_bytes(budget)
        self.names: list[str] = []
        self.parts = array.array("q")  # the offset of each part's index, which locates its groups of columns
        self._groups: list[list[str]] = []
        self.n_rows = self.batch_rows = self.thread_bytes = 0

    def store(self, frame: pd.DataFrame) -> tuple[int, int, int]:
        """Writes a frame, and returns its offset, its bytes and its rows."""
        if texts := [name for name in frame.select_dtypes("string") if not starts_with_time(frame[name])]:
            frame = frame.astype(dict.fromkeys(texts, "category"))
        packed = np.frombuffer(pickle.dumps(frame.reset_index(drop=True).copy(), pickle.HIGHEST_PROTOCOL), np.uint8)
        return self.file.append(packed), len(packed), len(frame)

    def add(self, groups: list[list[str]], stored: Sequence[tuple[int, int, int]]) -> None:
        """Makes a part of frames that were stored, and that lie side by side."""
        self._groups, self.names = groups, [name for group in groups for name in group]
        self.parts.append(self.file.append(np.array(stored, np.int64)))
        n_rows = stored[0][2]
        n_bytes = sum(size for _, size, _ in stored)
        row_bytes = 8 * len(self.names)
        self.n_rows += n_rows
        self.batch_rows = max(1, self.batch_rows, min(n_rows, self._batch_bytes // row_bytes))
        self.thread_bytes = max(self.thread_bytes, 3 * n_bytes + 2 * row_bytes * self.batch_rows)

    def read(self, part: int, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        """Its frame may hold several batches."""
        stored = self.file.read(self.parts[part], np.empty((len(self._groups), 3), np.int64))
        wanted = set(names)
        frames = (
            pickle.loads(self.file.read(offset, np.empty(size, np.uint8)).data)
            for group, (offset, size, _) in zip(self._groups, stored, strict=True)
            if wanted.intersection(group)
        )
        yield pd.concat(frames, axis=1)[list(names)].copy()  # which joins the columns of each type


Frames = ParquetFrames | SpilledFrames
CheckSize = Callable[[Budget, int, int, int], object]  # given the rows, the inputs and the bytes for reading


def open_table(path: Any, budget: Budget, reading: dict[str, Any], scratch_dir: Any) -> TableFile:
    parameters.refuse_unknown("read_table", reading, ReadOptions, 0)
    return TableFile(path, ReadOptions(**reading), min(budget.limit // 32 + 1, _MOST_TEXT), scratch_dir)


def open_frames(
    path: Any, budget: Budget, scratch: Scratch, reading: dict[str, Any], check_size: CheckSize = lambda *_: None
) -> Frames:
    """`check_size` may refuse the table as soon as its size is known, and before any of it is copied."""
    table = open_table(path, budget, reading, scratch.folder)
    if not isinstance(table.source, Parquet):
        spilled = SpilledFrames(path, scratch, budget)
        for frame in text_frames(table, budget, check_size):
            spilled.add([list(frame.columns)], [spilled.store(frame)])
        n_bytes = table.source.file.size if isinstance(table.source, Delimited) else 0
        scratch.traffic.add(passes=2, bytes_read=2 * n_bytes)  # one settles the types
        return spilled
    frames = ParquetFrames(table, table.source, budget, scratch.traffic)
    check_size(budget, frames.n_rows, len(frames.names) - 1, min(frames.thread_bytes, frames.column_bytes))
    if frames.thread_bytes <= budget.limit * READING_SHARE or frames.column_bytes > budget.limit:
        return frames
    with progress("reading", frames.n_rows) as advance:
        copied = _spill(frames, frames.row_groups(), budget, scratch, advance)
    scratch.traffic.add(passes=1)
    return copied or frames


def frames_in_order(frames: ParquetFrames, budget: Budget, scratch: Scratch) -> Iterator[pd.DataFrame]:
    """For one pass within the limit. If the pages do not all fit, each row group goes by way of a scratch file."""
    if frames.thread_bytes <= budget.limit * _ONE_PASS_SHARE:
        yield from all_frames(frames, frames.names)
        return
    budget.require(frames.column_bytes, "reading a column")
    for group in frames.row_groups():
        if spilled := _spill(frames, [group], budget, scratch, lambda _: None):
            yield from all_frames(spilled, frames.names)
            spilled.file.close()
        else:
            yield from frames.read_part(group, frames.names, frames.batch_rows)


def _spill(
    frames: ParquetFrames, parts: list[_RowGroups], budget: Budget, scratch: Scratch, advance: Callable[[float], object]
) -> SpilledFrames | None:
    """A few columns at a time. None if Arrow cuts their batches at different rows, as where a dictionary changes."""
    spilled, n_rows = SpilledFrames(frames.path, scratch, budget), _spilled_rows(budget, frames.row_bytes)
    share = frames.column_bytes + _COPIES * n_rows * frames.row_bytes // len(frames.names)
    groups = [frames.names[span] for span in spans(len(frames.names), int(budget.limit * READING_SHARE) // share)]
    for part in parts:
        pieces = [np.array([*map(spilled.store, frames.read_part(part, names, n_rows))], np.int64) for names in groups]
        if any(not np.array_equal(piece[..., 2:], pieces[0][..., 2:]) for piece in pieces):
            spilled.file.close()
            return None
        for stored in zip(*pieces, strict=True):
            spilled.add(groups, [tuple(entry.tolist()) for entry in stored])
            advance(stored[0][2])
    pa.default_memory_pool().release_unused()
    return spilled


def all_frames(frames: Frames, names: Sequence[str]) -> Generator[pd.DataFrame, None, None]:
    for part in range(len(frames.parts)):
        yield from frames.read(part, names)


def text_frames(table: TableFile, budget: Budget, check_size: CheckSize = lambda *_: None) -> Iterator[pd.DataFrame]:
    if isinstance(table.source, Delimited):
        budget.require(_parsing_bytes(table.source.file), "parsing the text", "use Parquet")
    n_rows = table.settle()
    check_size(budget, n_rows, max(0, len(table.names) - 1), 0)
    with progress("reading", n_rows) as advance:
        for frame in table.batches():
            for rows in spans(len(frame), _spilled_rows(budget, 8 * max(1, frame.shape[1]))):
                yield frame.iloc[rows]
            advance(len(frame))


def _parsing_bytes(file: File) -> int:
    """What the parser takes however small its blocks are. It starts with a sample, of however long rows."""
    start = file.start
    sample = 2 * SAMPLE_ROWS * len(start) // (1 + max(start.count(b"\n"), start.count(b"\r")))
    return min(file.size, _PARSER_BYTES + 3 * sample)


def as_path(source: Any) -> str:
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"The source must be the path of a Parquet file or folder or a CSV file, not a {type(source).__name__}. "
            "For a table in memory, call fit(X, y)."
        )
    return os.fspath(source)
