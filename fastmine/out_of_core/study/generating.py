"""Agrawal files of any size, written in constant memory."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from pyarrow import parquet

from fastmine.core import parameters
from fastmine.core.progress import progress
from fastmine.datasets import agrawal_chunks
from fastmine.files.atomic import replacing

TARGET = "group"
N_COLUMNS = 9
GROUP_CELLS = 10 << 17  # in a row group


def write_agrawal(path: Path, n_rows: int, n_columns: int = N_COLUMNS, seed: int = 0, **options: Any) -> None:
    """Writes the rows of `make_agrawal`, whole or not at all. Columns after the ninth are uniform noise."""
    parameters.integer("columns", n_columns, N_COLUMNS)
    if path.suffix.lower() not in (".parquet", ".csv"):
        raise ValueError(f"The name {path.name} must end in .parquet or .csv.")
    tables = _tables(n_rows, n_columns, seed, options)
    table = next(tables)
    with replacing(path) as file, progress("generating", n_rows) as advance:
        if path.suffix.lower() == ".csv":
            writer = pyarrow.csv.CSVWriter(file, table.schema)
        else:
            repeating = [field.name for field in table.schema if field.type != pa.float64()]
            writer = parquet.ParquetWriter(file, table.schema, use_dictionary=repeating, store_schema=False)
        with writer:
            while table is not None:
                writer.write_table(table)
                advance(len(table))
                table = next(tables, None)


def _tables(n_rows: int, n_columns: int, seed: int, options: dict[str, Any]) -> Iterator[pa.Table]:
    chunks = agrawal_chunks(n_rows, random_state=seed, chunk_rows=max(1, GROUP_CELLS // (n_columns + 1)), **options)
    streams = {f"noise{index + 1}": np.random.default_rng([seed, 1, index]) for index in range(n_columns - N_COLUMNS)}
    for X, y in chunks:
        columns = {name: np.asarray(values) for name, values in X.items()}
        yield pa.table(columns | {name: stream.random(len(y)) for name, stream in streams.items()} | {TARGET: y.array})
