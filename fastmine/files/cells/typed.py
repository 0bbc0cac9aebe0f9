"""Columns that have their types, on their way into a frame."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fastmine.files.cells.numerals import Numbers
from fastmine.files.cells.strings import TEXT

_TEXT_DTYPE = pd.Series([""]).dtype  # object before pandas 3


def is_text(kind: pa.DataType) -> bool:
    held = kind.value_type if pa.types.is_dictionary(kind) else kind
    return held in (pa.string(), pa.large_string(), pa.string_view())


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


class Column(NamedTuple):
    """One that is to be read, with what the options say of it."""

    name: str
    source_name: str  # its name in the file
    asked: str | None  # its entry in `types`
    na_values: list[str]

    def read(self, column: pa.ChunkedArray) -> Any:
        """An array for a frame, in the type that the file states."""
        held = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if self.na_values and (is_text(held) or is_number(held)):
            column = pa.chunked_array(
                [Numbers().without(self.na_values, chunk) for chunk in column.chunks], column.type
            )
        if self.asked == "text" and (is_number(held) or pa.types.is_boolean(held)):
            column = column.cast(pa.string())
        elif pa.types.is_decimal(held):
            column = column.cast(pa.string()).cast(pa.float64())  # the direct cast is not correctly rounded
        elif getattr(held, "extension_name", None) == "arrow.uuid":
            column = pa.chunked_array([[value and str(value) for value in column.to_pylist()]], TEXT)
        values = for_frame(column, column.null_count > 0)
        if self.na_values and isinstance(values.dtype, pd.CategoricalDtype):
            return values.remove_categories(values.categories.intersection(self.na_values))
        return values.to_timestamp() if isinstance(values.dtype, pd.PeriodDtype) else values


def for_frame(column: pa.ChunkedArray, has_missing: bool) -> Any:
    """An array that may be written to. If the whole column `has_missing` values, its dtype is one that holds them."""
    kind = column.type
    if has_missing and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        return pd.array(np.empty(0, kind.to_pandas_dtype())).dtype.__from_arrow__(column)
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or kind in (pa.bool_(), pa.timestamp("us")):
        pieces = [chunk.to_numpy(zero_copy_only=False) for chunk in column.chunks or [pa.array([], kind)]]
        memory = pa.allocate_buffer(len(column) * pieces[0].itemsize)  # Arrow has some at hand; fresh memory is slow
        return np.concatenate(pieces, out=np.frombuffer(memory, pieces[0].dtype))
    if kind == TEXT and isinstance(_TEXT_DTYPE, pd.StringDtype):
        return _TEXT_DTYPE.__from_arrow__(column)
    return column.to_pandas(date_as_object=False).array.copy()
