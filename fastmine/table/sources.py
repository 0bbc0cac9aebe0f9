"""Arrays, sparse matrices, lists and the frames of any library, opened as a matrix or as named columns."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from fastmine.table.times import find_times

MAX_DENSE_BYTES = 8 << 30  # for the dense form of a sparse matrix
_SMALL_FRAME_CELLS = 1 << 20  # below this, one copy of a frame costs less than fetching each column
_ARROW_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_WITH_TAKE = (  # whose `take` gives rows by position
    *(pd.DataFrame, pd.Series, pd.Index, pd.api.extensions.ExtensionArray),
    *(pa.Table, pa.RecordBatch, pa.Array, pa.ChunkedArray),
)

RawColumn: TypeAlias = np.ndarray | pd.Series


class RawTable(NamedTuple):
    """A table of any library, whose `column` at an index is fetched only when asked for."""

    shape: tuple[int, int]
    names: list[str] | None
    column: Callable[[int], RawColumn]
    matrix: np.ndarray | None = None  # all of it, if that is plain numbers and cheap to get
    numbered: bool = False  # a frame whose labels are 0, 1, ...: no names, but its columns can still be reordered


def is_real(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiu"


def is_frame(data: Any) -> bool:
    """Whether it is a data frame in memory, of any library."""
    if isinstance(data, np.ndarray):
        return False
    return isinstance(data, pd.DataFrame | pa.Table | pa.RecordBatch) or nw.dependencies.is_into_dataframe(data)


def holds_only_reals(frame: pd.DataFrame) -> bool:
    return all(map(is_real, set(frame.dtypes.tolist())))


def arrow_text(raw: RawColumn | pd.Index) -> pa.ChunkedArray | None:
    """The cells, if they are text that Arrow holds."""
    is_text = isinstance(raw.dtype, pd.StringDtype) and raw.dtype.storage != "python"
    return raw.array.__arrow_array__() if is_text else None  # type: ignore[union-attr]


def open_source(X: Any) -> RawTable:
    if type(X) is np.ndarray:
        source = _open_array(X)
    elif isinstance(X, pd.DataFrame):
        source = _open_pandas(X)
    elif sparse.issparse(X):
        source = _open_array(_densify(X))
    elif isinstance(X, pa.Table | pa.RecordBatch):
        source = RawTable(X.shape, X.schema.names, lambda index: raw_arrow(X.column(index)))
    elif is_frame(X):
        source = _open_narwhals(X)
    else:
        source = _open_array(as_array(X, "X"))
    if 0 in source.shape:
        noun, fix = ("sample", "rows") if source.shape[0] == 0 else ("feature", "columns")
        raise ValueError(f"X has no {fix}: found 0 {noun}(s) (shape={source.shape}) while a minimum of 1 is required.")
    if source.names is not None and len(set(source.names)) < len(source.names):
        name, _ = Counter(source.names).most_common(1)[0]
        raise ValueError(f"X has several columns named {name!r}. Rename or drop all but one.")
    return source


def raw_series(series: Any) -> RawColumn:
    """A narwhals series as a NumPy array or a pandas series."""
    dtype = series.dtype
    if dtype.is_float() or dtype.is_integer():
        return series.to_numpy()
    if dtype == nw.Object:
        return pd.Series(series.to_list(), dtype=object)
    if dtype == nw.Categorical and series.implementation.is_polars():
        text = raw_arrow(series.cast(nw.String).to_arrow())  # its order is that of first sight, so it declares none
        return text if find_times(text) is None else pd.Series(text, dtype="category")
    return raw_arrow(series.to_arrow())


def raw_arrow(cells: Any) -> RawColumn:
    kind = cells.type
    if pa.types.is_floating(kind) or pa.types.is_integer(kind):
        return cells.to_numpy(zero_copy_only=False)
    if pa.types.is_dictionary(kind):
        whole = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
        codes, categories = pd.factorize(whole.dictionary.to_pandas())  # a dictionary may repeat values, or hold null
        codes = np.append(codes, -1).take(whole.indices.cast(pa.int64()).fill_null(-1).to_numpy())
        return pd.Series(pd.Categorical.from_codes(codes, categories, kind.ordered, validate=False), copy=False)
    if kind in _ARROW_TEXT:
        text = cells if kind == pa.large_string() else cells.cast(pa.large_string())
        return pd.Series(pd.arrays.ArrowStringArray(text), copy=False)
    return cells.to_pandas()


def raw_pandas(series: pd.Series) -> RawColumn:
    dtype = series.dtype
    if isinstance(dtype, pd.ArrowDtype) and (dtype.kind in "OV" or dtype.pyarrow_dtype in _ARROW_TEXT):
        return raw_arrow(pa.array(series.array))  # dictionaries and the like, on which pandas can do little
    return series


def as_array(data: Any, name: str) -> np.ndarray:
    if isinstance(data, np.ma.MaskedArray):
        values = data.data if data.dtype.kind in "fiub" else data.data.astype(object)
        return np.where(np.ma.getmaskarray(data), np.nan, values)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"The rows of {name} differ in length. Fill short rows with None or NaN.") from error
    if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
        mixed = np.array(data, dtype=object)  # NumPy has turned any numbers and missing values among the text into text
        return array if array.ndim == 1 and pd.api.types.infer_dtype(mixed, skipna=False) == "string" else mixed
    return array


def _open_pandas(frame: pd.DataFrame) -> RawTable:
    labels = frame.columns.tolist()
    names = None if labels == list(range(len(labels))) else list(map(str, labels))
    shape = frame.shape
    is_plain = shape[0] * shape[1] <= _SMALL_FRAME_CELLS and holds_only_reals(frame)
    matrix = frame.to_numpy(np.float64) if is_plain else None
    columns: list[pd.Series] = []

    def column(index: int) -> RawColumn:
        if not columns:  # `items` takes a third of the time of `iloc`, which tells on a wide frame
            columns[:] = [series for _, series in frame.items()]
        return raw_pandas(columns[index])

    return RawTable(shape, names, column, matrix, numbered=names is None)


def _open_narwhals(X: Any) -> RawTable:
    frame = nw.from_native(X, eager_only=True)
    names, matrix = frame.columns, None
    if not frame.implementation.is_polars():
        return RawTable(frame.shape, names, lambda index: raw_series(frame.get_column(names[index])))
    columns, dtypes, text = X.get_columns(), X.dtypes, nw.get_native_namespace(frame).String
    are_real = [dtype.is_float() or dtype.is_integer() for dtype in dtypes]
    if 0 < len(frame) * len(names) <= _SMALL_FRAME_CELLS and all(are_real):
        matrix = np.array([series.to_numpy() for series in columns], np.float64).T

    def column(index: int) -> RawColumn:
        """Numbers and text skip narwhals, whose wrapping tells on a wide frame."""
        if are_real[index]:
            return columns[index].to_numpy()
        if dtypes[index] == text:
            return raw_arrow(columns[index].to_arrow())
        return raw_series(frame.get_column(names[index]))

    return RawTable(frame.shape, names, column, matrix)


def _open_array(array: np.ndarray) -> RawTable:
    if array.ndim == 1 and array.dtype.names:
        return _open_pandas(pd.DataFrame(array))
    if array.ndim == 0:
        raise TypeError(f"X must be an array or a data frame in memory, not {type(array.item()).__name__}.")
    if array.ndim != 2:
        raise ValueError(
            f"X must be a table of rows and columns, but its shape is {array.shape}. "
            "Reshape your data: X.reshape(-1, 1) for a single column, X.reshape(1, -1) for a single row."
        )
    plain = array.dtype.kind in "fiub"
    return RawTable((array.shape[0], array.shape[1]), None, lambda index: array[:, index], array if plain else None)


def _densify(matrix: Any) -> np.ndarray:
    size = int(np.prod(matrix.shape, dtype=object)) * matrix.dtype.itemsize
    if size > MAX_DENSE_BYTES:
        raise ValueError(
            f"The sparse X would take {size / 2**30:,.1f} GiB as a dense table, and the limit is "
            f"{MAX_DENSE_BYTES >> 30} GiB. Drop columns, or call X.toarray() yourself if it fits."
        )
    return matrix.toarray()


def take_rows(data: Any, rows: np.ndarray) -> Any:
    """Some rows of a raw table or vector, by position or by a mask. It stays of its kind."""
    if isinstance(data, np.ndarray):
        return data[rows]
    rows = np.asarray(rows)
    if rows.dtype == np.bool_:
        rows = np.flatnonzero(rows)
    if sparse.issparse(data):
        return data.tocsr()[rows]
    if isinstance(data, _WITH_TAKE):
        return data.take(rows)
    if is_frame(data) or nw.dependencies.is_into_series(data):
        return nw.from_native(data, eager_only=True, allow_series=True)[rows].to_native()
    if isinstance(data, Sequence):
        return [data[row] for row in rows.tolist()]
    return np.asarray(data)[rows]


def take_columns(X: Any, columns: np.ndarray) -> Any:
    """Some columns of a raw table, by position."""
    X = _by_columns(X)
    if isinstance(X, pd.DataFrame):
        return X.take(columns, axis=1)
    if is_frame(X):
        return nw.from_native(X, eager_only=True)[:, columns.tolist()].to_native()
    return X[:, columns]


def shuffle_column(X: Any, column: int, rows: np.ndarray) -> Any:
    """A copy of a raw table, in which one column holds the cells of `rows`."""
    X = _by_columns(X)
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        X = _densify(X) if sparse.issparse(X) else X.copy()
        X[:, column] = X[rows, column]
        return X
    frame = nw.from_native(X, eager_only=True)
    return frame.with_columns(frame.get_column(frame.columns[column])[rows]).to_native()


def _by_columns(X: Any) -> Any:
    """A table of a kind whose columns can be indexed."""
    if sparse.issparse(X):
        return X.tocsr()
    if isinstance(X, pa.RecordBatch):
        return pa.table(X)
    if is_frame(X):
        return X
    array = as_array(X, "X")
    return pd.DataFrame(array) if array.dtype.names else array
