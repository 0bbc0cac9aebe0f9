"""The user's series as one array of floats, and results in the form that the series came in."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.core.saveable import Saveable
from fastmine.forecast.times import read_times
from fastmine.table.columns import kind_of
from fastmine.table.sources import as_array, holds_only_reals, is_real, open_source

TASK_CELLS = 1 << 17
_VECTOR_LANES = 4


@dataclass(frozen=True)
class SeriesForm(Saveable, tag="SeriesForm"):
    """One series or several, as an array or with pandas labels."""

    several: bool
    names: tuple[Any, ...] | None = None  # None for an array
    level_names: tuple[Any, ...] = (None,)  # of a frame's columns

    def labels(self) -> pd.Index:
        return self._labels.view()

    @functools.cached_property
    def _labels(self) -> pd.Index:
        if len(self.level_names) > 1:
            return pd.MultiIndex.from_tuples(self.names, names=self.level_names)
        return pd.Index(self.names, name=self.level_names[0], tupleize_cols=False)

    def check_state(self) -> None:
        if not self.level_names:
            raise ValueError("the labels of the series are malformed")
        hash((self.names, self.level_names))  # raises unless they can be labels

    def describe(self, series: int) -> str:
        name = None if self.names is None else self.names[series]
        if name is not None:
            return f"Series {name!r}"
        return f"Column {series} of y" if self.several else "y"

    def over_time(self, values: np.ndarray, index: pd.Index | None) -> Any:
        """A (series, times) array, with a row for each time."""
        if self.names is None:
            return values.T if self.several else values[0]
        if self.several:
            return pd.DataFrame(values.T, index, self.labels(), copy=False)
        return pd.Series(values[0], index, name=self.names[0], copy=False)

    def by_series(self, values: np.ndarray) -> Any:
        """One figure for each series."""
        if not self.several:
            return values[0].item()
        return values.copy() if self.names is None else pd.Series(values, self.labels(), copy=True)


@dataclass(frozen=True)
class SeriesBatch:
    values: np.ndarray  # (series, times), of any layout; may be the caller's own, and may hold infinities
    form: SeriesForm
    index: pd.Index | None

    @property
    def is_time_major(self) -> bool:
        """Whether the values of one time are neighbours in memory, and enough to fill a vector."""
        return len(self.values) >= _VECTOR_LANES and abs(self.values.strides[0]) < abs(self.values.strides[1])

    def run(self, label: str, task: Callable[[slice], Any], n_threads: int, cost: int = 1) -> None:
        """Calls `task` on groups of series. `cost` is its work for each value, and False from it means an infinity."""
        n_series, n_times = self.values.shape
        self.run_parts(label, task, threads.spans(n_series, TASK_CELLS // cost // n_times), n_threads)

    def run_parts(self, label: str, task: Callable[[Any], Any], parts: list[Any], n_threads: int) -> None:
        def checked(part: Any) -> None:
            if task(part) is False:
                series, time = np.argwhere(np.isinf(self.values))[0]
                when = time if self.index is None else self.index[time]
                raise ValueError(
                    f"{self.form.describe(series)} holds infinity at {when}. "
                    "Replace it with a finite number, or with NaN to mark a gap."
                )
            advance(1)

        with progress(label, len(parts)) as advance:
            threads.run(checked, parts, n_threads)

    def part(self, series: slice, times: slice = slice(None)) -> np.ndarray:
        return _as_floats(self.values[series, times])

    def rows(self, times: slice) -> np.ndarray:
        """A (times, series) array."""
        return _as_floats(self.values[:, times].T)


def _as_floats(values: np.ndarray) -> np.ndarray:
    values = np.ascontiguousarray(values, np.float64)
    return values if values.flags.aligned else values.copy()


def read_series(y: Any) -> SeriesBatch:
    """Rows are times and columns are series. A frame's one column of dates, if it has one, becomes its index."""
    if isinstance(y, dict):
        y = pd.DataFrame(y) if any(map(np.ndim, y.values())) else pd.Series(y)
    elif (
        nw.dependencies.is_polars_dataframe(y)
        and y.width
        and y.height
        and (matrix := open_source(y).matrix) is not None
    ):
        return SeriesBatch(matrix.T, _named_form(tuple(y.columns)), pd.RangeIndex(y.height))
    elif not isinstance(y, np.ndarray | pd.Series | pd.DataFrame):
        y = nw.from_native(y, eager_only=True, allow_series=True, pass_through=True)
        if isinstance(y, nw.DataFrame | nw.Series):
            y = y.to_pandas()
    if isinstance(y, pd.Series):
        batch = SeriesBatch(_numbers(y, "y")[None], SeriesForm(False, (y.name,)), y.index)
    elif isinstance(y, pd.DataFrame):
        batch = _read_frame(y)
    else:
        array = as_array(y, "y")
        if array.ndim not in (1, 2):
            raise ValueError(f"y must be a series, or a table with a column for each, but its shape is {array.shape}.")
        values = _numbers(array.ravel(), "y").reshape(array.shape) if array.dtype.kind not in "fiub" else array
        batch = SeriesBatch(values.T if array.ndim == 2 else values[None], SeriesForm(array.ndim == 2), None)
    if batch.values.size == 0:
        raise ValueError("y has no values.")
    return batch


def _read_frame(frame: pd.DataFrame) -> SeriesBatch:
    if not frame.columns.is_unique:
        raise ValueError(f"y has several columns named {frame.columns[frame.columns.duplicated()][0]!r}. Rename them.")
    if holds_only_reals(frame):
        values = frame.to_numpy(np.float64).T
    else:
        dates = [name for name, column in frame.items() if _holds_dates(column)]
        frame = frame.set_index(dates) if len(dates) == 1 else frame
        values = np.array([_numbers(column, f"Column {name!r}") for name, column in frame.items()])
    form = SeriesForm(True, tuple(frame.columns.tolist()), tuple(frame.columns.names))
    if isinstance(frame.columns.dtype, pd.StringDtype):  # making them again would outlast averaging a short table
        vars(form)["_labels"] = frame.columns.view()
    return SeriesBatch(values, form, frame.index)


@functools.lru_cache(maxsize=8)
def _named_form(names: tuple[str, ...]) -> SeriesForm:
    return SeriesForm(True, names)


def _holds_dates(column: pd.Series) -> bool:
    times = None if pd.api.types.is_numeric_dtype(column) else read_times(pd.Index(column).rename(None))
    return isinstance(times, pd.DatetimeIndex | pd.PeriodIndex)


def _numbers(raw: Any, name: str) -> np.ndarray:
    if is_real(raw.dtype):
        return np.asarray(raw)
    if len(raw) and kind_of(name, raw) not in ("number", "boolean"):
        raise ValueError(f"{name} must hold numbers, but holds values such as {np.asarray(raw, object)[0]!r}.")
    return pd.Series(raw).to_numpy(np.float64, na_value=np.nan)
