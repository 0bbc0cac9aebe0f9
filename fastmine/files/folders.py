"""Parquet files that make one table."""

import contextlib
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import dataset, parquet

from fastmine.files.errors import refuse_repeats


def open_parts(path: Path) -> Any:
    """An Arrow dataset with every column that any part has, in a type that holds the values of all the parts.

    Arrow alone goes by the first part, and so would drop a column that was added later.
    """
    whole = parquet.ParquetDataset(path)
    refuse_repeats(whole.schema.names)
    files = whole.fragments
    fields = {field.name: field for field in whole.schema}
    for field in (field for file in files[1:] for field in parquet.read_schema(file.path)):
        if (known := fields.setdefault(field.name, field)).type != field.type:
            with contextlib.suppress(pa.ArrowException):  # then a cast to the first type works, or tells why not
                both = pa.schema([known]), pa.schema([field])
                fields[field.name] = pa.unify_schemas(both, promote_options="permissive").field(0)
    schema = pa.schema(fields.values(), whole.schema.metadata)
    return dataset.FileSystemDataset(files, schema, dataset.ParquetFileFormat(), whole.filesystem)
