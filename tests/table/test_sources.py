import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from fastmine.table import encode
from fastmine.table.sources import take_columns, take_rows

HOLDERS = [np.asarray, pd.DataFrame, pl.from_pandas, pa.table, pa.record_batch, sparse.coo_matrix]


@pytest.mark.parametrize("holder", [*HOLDERS, lambda frame: frame.to_numpy().tolist()])
def test_rows_and_columns_are_taken_by_position(holder):
    cells = np.arange(12.0).reshape(4, 3)
    X = holder(pd.DataFrame(cells, columns=list("abc")))
    for rows in np.array([3, 0, 3]), np.array([True, False, False, True]):
        np.testing.assert_array_equal(encode(take_rows(X, rows)).matrix(1), cells[rows])
    np.testing.assert_array_equal(encode(take_columns(X, np.array([2, 0]))).matrix(1), cells[:, [2, 0]])


@pytest.mark.parametrize(
    "holder", [list, tuple, pd.Index, pd.Categorical, pl.Series, pa.array, lambda cells: pd.Series(cells, [2, 1, 0])]
)
def test_rows_of_a_vector_are_taken_by_position(holder):
    assert np.asarray(take_rows(holder(["a", "b", "c"]), np.array([2, 0]))).tolist() == ["c", "a"]
