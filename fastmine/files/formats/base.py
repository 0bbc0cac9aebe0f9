"""What every format gives."""

from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa

from fastmine.files.cells.columns import TextColumn
from fastmine.files.cells.numerals import Numbers
from fastmine.files.cells.typed import Column, is_number, is_text
from fastmine.files.errors import refuse_repeats
from fastmine.files.options import ReadOptions


class TableFormat:
    """A file's columns as it stores them. This class serves the formats that are read at once, into a `table`."""

    unnamed: Collection[str] = ()

    def __init__(self, table: pa.Table) -> None:
        refuse_repeats(table.column_names)
        self.table, self.types = table, {field.name: field.type for field in table.schema}

    def reader(self, column: Column, options: ReadOptions) -> Column | TextColumn:
        """A column keeps the type that the file states, unless another is asked for."""
        stated = self.types[column.source_name]
        if is_text(stated) and column.asked not in (None, "text", "label"):
            return TextColumn(column, options, Numbers(options.decimal or "."))
        is_retyped = is_number(stated) and column.asked in ("boolean", "date", "duration", "excel-date")
        return TextColumn(column, options, Numbers()) if is_retyped else column

    def tables(self, names: Sequence[str], batch_bytes: int | None) -> Iterator[pa.Table]:
        """At least these columns, in one table or more, each from about `batch_bytes` of the file."""
        yield self.table
