"""A raw table with its text numbered once, for many models that each learn from, or answer, some of its rows."""

import functools
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fastmine.table.columns import factorize, kind_of, plain_categories, sorted_order
from fastmine.table.encoding import encode
from fastmine.table.schema import Column
from fastmine.table.sources import RawColumn, open_source
from fastmine.table.table import rows_of
from fastmine.table.times import find_times, has_any_time


class Prepared:
    """A table whose rows fastmine's models take as they would the originals, without reading the text again."""

    def __init__(self, X: Any) -> None:
        self._sparse = X.tocsr() if sparse.issparse(X) else None  # some models treat it otherwise than a dense table
        if self._sparse is not None:
            return
        source = open_source(X)
        self._names, self._matrix = source.names, source.matrix
        if self._matrix is None:
            labels: list[Any] = source.names or list(range(source.shape[1]))
            self._columns = {
                label: PreparedColumn(str(label), source.column(index)) for index, label in enumerate(labels)
            }
        parts = [column.values for column in self._columns.values()] if self._matrix is None else [self._matrix]
        if any(part.dtype.kind == "f" and np.isinf(part).any() for part in parts):
            encode(X).block(slice(None))  # names the cell by its place in the whole table

    @property
    def has_respellings(self) -> bool:
        """Whether some column has two categories that differ only in letter case or spacing."""
        if self._sparse is not None or self._matrix is not None:
            return False
        dtypes = (column.text or column.values.dtype for column in self._columns.values())
        found = (plain_categories(dtype.categories) for dtype in dtypes if isinstance(dtype, pd.CategoricalDtype))
        return any(-1 in Column("", "category", tuple(own)).codes_by_normal_form.values() for own in found)

    @functools.cached_property
    def has_times_among_text(self) -> bool:
        """Whether some rows of a column of categories might, on their own, be taken for dates."""
        if self._sparse is not None or self._matrix is not None:
            return False
        return any(has_any_time(column.text.categories) for column in self._columns.values() if column.text)

    def take(self, rows: np.ndarray) -> Any:
        if self._sparse is not None:
            return self._sparse[rows]
        if self._matrix is None:
            return pd.DataFrame({label: column.take(rows) for label, column in self._columns.items()}, copy=False)
        matrix = rows_of(self._matrix, rows)
        return matrix if self._names is None else pd.DataFrame(matrix, columns=self._names, copy=False)


class PreparedColumn:
    def __init__(self, name: str, raw: RawColumn) -> None:
        self.text: pd.CategoricalDtype | None = None
        is_text = not isinstance(raw.dtype, pd.CategoricalDtype) and kind_of(name, raw) == "category"
        if not is_text or find_times(raw) is not None:  # as a categorical, dates would lose their order
            self.values = np.asarray(raw) if isinstance(raw.dtype, np.dtype) else raw.array  # type: ignore[union-attr]
            return
        codes, found = factorize(raw)
        order = sorted_order(found)
        self.text = pd.CategoricalDtype(found[order])
        self.values = np.append(np.argsort(order), -1).astype(np.min_scalar_type(-len(found) - 1)).take(codes)

    def take(self, rows: np.ndarray) -> Any:
        values = self.values.take(rows)
        if self.text is None:
            return pd.Series(values, dtype=object) if values.dtype == object else values  # or pandas guesses a type
        seen, text = np.zeros(len(self.text.categories) + 1, bool), self.text
        seen[values] = True
        if not seen[:-1].all():  # some models keep declared categories, and must not learn those of other rows
            values = np.append(np.cumsum(seen[:-1]) - 1, -1).take(values)
            text = pd.CategoricalDtype(text.categories[seen[:-1]])
        return pd.Categorical.from_codes(values, dtype=text, validate=False)
