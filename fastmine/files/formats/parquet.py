"""A Parquet file, or a folder of them, with the types that it states."""

import contextlib
import functools
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from fastmine.core import threads
from fastmine.files.cells.columns import read_cells
from fastmine.files.cells.strings import SAMPLE_ROWS, matches
from fastmine.files.cells.typed import is_text
from fastmine.files.errors import ReadError, refuse_repeats
from fastmine.files.formats.base import TableFormat
from fastmine.files.opening import File

_READ_AHEAD = 1 << 16  # bytes of a column
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}
# Spark's timestamps reach the year 9999, which nanoseconds do not.
_open = functools.partial(parquet.ParquetFile, coerce_int96_timestamp_unit="us")


class ParquetPart(NamedTuple):
    file: File
    keys: dict[str, str | None]  # from the names of its folders, such as year=2024


class Parquet(TableFormat):
    """It has every column that any part has, in a type that holds the values of all the parts."""

    def __init__(self, parts: list[ParquetPart]) -> None:
        pa.array(pd.array([], "period[D]"))  # pandas teaches Arrow its own types only when it first hands one over
        self.parts = parts
        self.metadata = functools.lru_cache(maxsize=1)(parquet.read_metadata)  # a long file's is megabytes
        self.types: dict[str, pa.DataType] = {}
        for part in parts:
            with _open(part.file.path, metadata=self.metadata(part.file.path)) as reader:
                schema = reader.schema_arrow
            refuse_repeats(schema.names)
            for field in schema:
                if (known := self.types.setdefault(field.name, field.type)) != field.type:
                    with contextlib.suppress(pa.ArrowException):  # then a cast to the first works, or tells why not
                        both = pa.schema([field.with_type(known)]), pa.schema([field])
                        self.types[field.name] = pa.unify_schemas(both, promote_options="permissive").field(0).type
        from_pandas = schema.pandas_metadata or {}
        stated = {column["name"]: column["pandas_type"] for column in from_pandas.get("columns", [])}
        self._ranges: dict[str, range] = {}  # pandas stores an index of evenly spaced numbers by its ends alone
        for index in from_pandas.get("index_columns", []):
            if len(parts) == 1 and isinstance(index, dict) and index["name"] not in (None, *self.types):
                numbers = range(index["start"], index["stop"], index["step"])
                if len(numbers) == self.metadata(part.file.path).num_rows:  # or another program has changed the rows
                    self._ranges[str(index["name"])], self.types[str(index["name"])] = numbers, pa.int64()
        self._keys: dict[str, dict[str | None, pa.Array]] = {}
        for name in dict.fromkeys(name for part in parts for name in part.keys):
            texts = list(dict.fromkeys(part.keys.get(name) for part in parts))
            values = _key_values(name, pa.array(texts, pa.string()), stated.get(name))
            self.types.setdefault(name, values.type)
            self._keys[name] = {text: values[at : at + 1] for at, text in enumerate(texts)}
        self.types = {name: kind for name, kind in self.types.items() if not _UNNAMED_INDEX.fullmatch(name)}

    def tables(self, names: Sequence[str], batch_bytes: int | None) -> Iterator[pa.Table]:
        if batch_bytes is None:
            tables = threads.run(lambda part: list(self.read(part, names)), self.parts, threads.thread_count(None))
            yield from (table for [table] in tables)
            return
        for part in self.parts:
            yield from self.read(part, names, max(SAMPLE_ROWS, batch_bytes // (8 * max(1, len(names)))))

    def read(
        self,
        part: ParquetPart,
        names: Sequence[str],
        n_rows: int | None = None,
        groups: list[int] | None = None,
        coded: Collection[str] = (),
    ) -> Iterator[pa.Table]:
        """A part at once, or some of its row `groups` page by page. The text columns `coded` come as dictionaries."""
        part.file.check_unchanged()
        try:
            metadata = self.metadata(part.file.path)
            # Not `metadata.schema`, which makes a cycle that keeps the whole footer until garbage is next collected.
            stored = set(parquet.ParquetSchema(metadata).to_arrow_schema().names)
            present = [name for name in names if name in stored]
            paging = {"read_dictionary": stored.intersection(coded), "buffer_size": _READ_AHEAD, "pre_buffer": False}
            with _open(part.file.path, metadata=metadata, **(paging if n_rows else {})) as reader:
                if n_rows is None:
                    batches = [reader.read(present, use_threads=threads.thread_count(None) > 1)]
                else:
                    batches = reader.iter_batches(n_rows, groups, present, use_threads=False)
                row = sum(metadata.row_group(group).num_rows for group in range(groups[0] if groups else 0))
                for batch in batches:
                    found = dict(zip(batch.schema.names, batch.columns, strict=True))
                    for name, numbers in self._ranges.items():
                        found[name] = pa.array(numbers[row : row + len(batch)], pa.int64())
                    row += len(batch)
                    columns = [self._column(part, name, found.get(name), len(batch), name in coded) for name in names]
                    yield pa.table(columns, names=list(names))
        finally:
            part.file.check_unchanged()

    def _column(self, part: ParquetPart, name: str, column: Any, n_rows: int, is_coded: bool) -> Any:
        """`column` is None if the part lacks it."""
        wanted = self.types[name]
        if column is None:
            value = self._keys[name][part.keys.get(name)] if name in self._keys else pa.nulls(1, wanted)
            column = value.take(pa.repeat(pa.scalar(0, pa.int8()), n_rows))
        is_ready = column.type == wanted or (is_coded and pa.types.is_dictionary(column.type))
        return column if is_ready else column.cast(wanted)


def find_parts(folder: Path) -> list[ParquetPart]:
    """The Parquet files under a folder, whatever their suffix, in natural order: part.2 comes before part.10."""
    for pattern, kind in _LOGS.items():
        if any(folder.glob(pattern)):
            raise ReadError(f"{folder} is {kind} table, whose log says which files count. Export it as plain Parquet.")
    parts = []
    for path in sorted(folder.rglob("*"), key=_natural_order):
        steps = path.relative_to(folder).parts
        is_hidden = any(step.startswith((".", "_")) and "=" not in step for step in steps)
        if path.is_file() and not is_hidden and (path.suffix == ".parquet" or File(path).start.startswith(b"PAR1")):
            pairs = (step.split("=", 1) for step in steps[:-1] if "=" in step)
            keys = {unquote(name): None if text == _NULL_KEY else unquote(text) for name, text in pairs}
            parts.append(ParquetPart(File(path), keys))
    if not parts:
        raise ReadError(f"{folder} is a folder, and holds no Parquet files.")
    return parts


def _natural_order(path: Path) -> list[Any]:
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"([0-9]+)", path.as_posix()))]


def _key_values(name: str, texts: pa.Array, stated: str | None) -> pa.Array:
    """A folder's name has no type, so unless pandas has `stated` that it is text, it is read as a cell of CSV is."""
    values = texts
    if stated not in ("unicode", "object"):
        with contextlib.suppress(ReadError):
            read = read_cells(name, texts)
            values = texts if is_text(read.type) else read
    if pa.types.is_floating(values.type) and not matches(texts, r"[^-\d]").any():
        values = values.cast(pa.int64())  # beside a null
    if stated == "categorical":
        categories = values.drop_null().sort()
        return pa.DictionaryArray.from_arrays(pc.index_in(values, categories), categories)
    return values
