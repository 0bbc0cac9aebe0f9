"""What every format gives."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import pyarrow as pa

from fastmine.files.cells.numerals import Numbers
from fastmine.files.errors import refuse_repeats


class TableFormat:
    """A file's columns as it stores them. This class serves the formats that are read at once, into a `table`."""

    types: dict[str, pa.DataType | None]  # None for text that may spell numbers, dates and so on
    numbers = Numbers()  # with the decimal mark of that text
    plain: Mapping[str, pa.DataType] = {}  # such columns that come as numbers, until a `NotPlainError`
    stored: Mapping[str, Mapping[str, pa.Array]] = {}  # by kind, the values that a sheet stores among such text
    unnamed: Collection[str] = ()
    doubts: Mapping[str, str] = {}  # why a column needs its type to be given

    def __init__(self, table: pa.Table) -> None:
        refuse_repeats(table.column_names)
        self.table, self.types = table, {field.name: field.type for field in table.schema}

    def tables(self, names: Sequence[str], batch_bytes: int | None) -> Iterator[pa.Table]:
        """At least these columns, in one table or more, each from about `batch_bytes` of the file."""
        yield self.table
