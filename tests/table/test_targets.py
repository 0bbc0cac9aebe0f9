import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.class_weight import compute_sample_weight

from fastmine.table import encode_labels, encode_values, encode_weights


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u8", ">i4", "f2", "f4", "U3", "S3", "T", "O", "M8[D]", "M8[ns]", "m8[s]"]
)
def test_arrays_of_labels_come_back_in_their_type(dtype):
    y = np.array([7, 0, 7, 3]).astype(dtype)
    classes, indices = encode_labels(y, 4)
    assert classes.dtype == y.dtype
    assert indices.dtype == np.int32
    assert np.array_equal(classes, np.unique(y))
    assert np.array_equal(classes[indices], y)


@pytest.mark.parametrize(
    "make", [list, pd.Series, pd.Categorical, pd.Index, pd.array, pl.Series, pa.array, lambda y: pa.chunked_array([y])]
)
@pytest.mark.parametrize(
    "pair",
    [
        ("no", "yes"),
        (False, True),
        (-1, 1),
        (2**62, 2**62 + 1),
        (b"a", b"b"),
        (Decimal("0.1"), Decimal("0.2")),
        (dt.date(2020, 1, 1), dt.date(2021, 1, 1)),
        (dt.datetime(2020, 1, 1, tzinfo=dt.UTC), dt.datetime(2021, 1, 1, tzinfo=dt.UTC)),
    ],
    ids=lambda pair: type(pair[0]).__name__,
)
def test_labels_from_every_library_come_back_as_they_went_in(make, pair):
    classes, indices = encode_labels(make([pair[1], pair[0], pair[1]]), 3)
    assert classes.tolist() == list(pair)
    assert isinstance(classes.tolist()[0], type(pair[0]))
    assert indices.tolist() == [1, 0, 1]


def test_declared_classes_are_kept_only_on_request():
    y = pd.Categorical(["b", "a"], ["c", "b", "a"])
    assert encode_labels(y, 2)[0].tolist() == ["a", "b"]
    assert [part.tolist() for part in encode_labels(y, 2, declared=True)] == [["c", "b", "a"], [1, 2]]


@pytest.mark.parametrize("y", [np.array([[1], [0]]), pd.DataFrame({"y": [1, 0]}), pl.DataFrame({"y": [1, 0]})])
def test_a_single_column_is_taken_with_a_warning(y):
    with pytest.warns(DataConversionWarning):
        assert encode_labels(y, 2)[1].tolist() == [1, 0]


@pytest.mark.parametrize(
    "y",
    [[1, 0.5], [Decimal(1), Decimal("0.5")], pd.array([1, 0.5]), pd.Categorical([1, 0.5]), pl.Series([1.0, 0.5])],
    ids=lambda y: type(y).__name__,
)
def test_values_become_float64(y):
    values = encode_values(y, 2)
    assert values.dtype == np.float64
    assert values.tolist() == [1, 0.5]


@pytest.mark.parametrize(
    ("encode", "y", "message"),
    [
        *[
            (encode, y, "y is missing.*first in row 1")
            for encode in (encode_labels, encode_values)
            for y in ([1, None], [1, np.nan], pd.array([1, None]), pl.Series([1, None]), np.ma.masked_equal([1, 2], 2))
        ],
        (encode_labels, ["a", np.nan], "y is missing"),
        (encode_labels, ["a", 1], "'y' holds"),
        (encode_labels, pd.Categorical(["a", 1]), "'y' holds"),
        (encode_labels, [0.5, 1], "continuous"),
        (encode_labels, np.array([0.5, 1], object), "continuous"),
        (encode_labels, [1, 2, 3], "2 rows but y has 3"),
        (encode_labels, [[1, 2], [3, 4]], "Several outputs"),
        (encode_labels, "income", "one value per row"),
        (encode_labels, None, "y is None"),
        (encode_values, [1, np.inf], "infinity"),
        (encode_values, ["a", "b"], "use a classifier"),
    ],
)
def test_bad_targets_name_the_fault(encode, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        encode(y, 2)


@pytest.mark.parametrize("class_weight", ["balanced", {"a": 2}, {"a": 0, "b": 3, "c": 0.5}])
def test_class_weights_are_scikit_learns(class_weight):
    y, given = np.array(list("abbccc")), np.arange(6.0)
    weights = encode_weights(given, 6, class_weight, encode_labels(y, 6))
    assert weights == pytest.approx(given * compute_sample_weight(class_weight, y))
    assert given.tolist() == list(range(6))


@pytest.mark.parametrize(
    ("weights", "class_weight", "message"),
    [
        ([1, -1], None, "sample_weight is negative"),
        ([1, np.nan], None, "sample_weight is missing"),
        ([1], None, "sample_weight has 1"),
        ([0, 1], {"b": 0}, "Every weight is zero"),
        ([1e308, 1e308], None, "overflows"),
        (None, {"A": 2}, "names 'A'"),
        (None, {"a": -1}, r"class_weight\['a'\]"),
        (None, "even", "class_weight must be"),
    ],
)
def test_bad_weights_name_the_fault(weights, class_weight, message):
    with pytest.raises(ValueError, match=message):
        encode_weights(weights, 2, class_weight, encode_labels(["a", "b"], 2))


def test_a_class_for_each_row_is_refused_unless_the_rows_are_a_part():
    ids = np.arange(6000)
    with pytest.raises(ValueError, match="6,000 classes in 6,000 rows"):
        encode_labels(ids.astype(str), 6000)
    assert len(encode_labels(ids, 6000, partial=True)[0]) == len(encode_labels(ids.repeat(2), 12_000)[0]) == 6000
    assert len(encode_labels(pd.Categorical([0, 1], ids), 2, declared=True)[0]) == 6000
