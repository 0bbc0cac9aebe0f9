import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import fastmine
from fastmine.table import encode, encode_like

NAN = np.nan
NUMBERS = np.array([[1, 0, 5], [3, 1, 0], [0, 1, 7], [2, 0, 9]])
DAY = 86_400


def numbers(table):
    return table.matrix(1)


def unaligned(array):
    return np.frombuffer(b"\0" + array.astype(float).tobytes(), float, offset=1).reshape(array.shape)


FORMS = {
    **{dtype: NUMBERS.astype(dtype) for dtype in ["i1", "u1", "i4", "u8", "f2", "f4", "f8", "g", ">f8", ">i4", "O"]},
    "fortran": np.asfortranarray(NUMBERS, float),
    "strided": np.repeat(NUMBERS.astype(float), 2, axis=1)[:, ::2],
    "reversed": NUMBERS[::-1].astype(float)[::-1],
    "unaligned": unaligned(NUMBERS),
    "lists": NUMBERS.tolist(),
    "records": np.rec.fromarrays(NUMBERS.T),
    "csr": sparse.csr_array(NUMBERS),
    "coo": sparse.coo_matrix(NUMBERS),
    "pandas": pd.DataFrame(NUMBERS),
    "pandas sparse": pd.DataFrame(NUMBERS).astype(pd.SparseDtype(int, 0)),
    "pandas multi-index": pd.DataFrame(NUMBERS, columns=pd.MultiIndex.from_product([["a"], [1, 2, 3]])),
    "polars": pl.DataFrame(NUMBERS),
    "arrow": pa.table(list(NUMBERS.T), list("abc")),
    "arrow batch": pa.record_batch(list(NUMBERS.T), list("abc")),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_numbers_gives_aligned_float64(form):
    for table in (encode(FORMS[form]), encode_like(encode(NUMBERS).schema, FORMS[form])):
        for order in "CF":
            matrix = table.matrix(2, order)
            assert matrix.dtype == np.float64
            assert matrix.flags[order]
            assert matrix.flags.aligned
            assert np.array_equal(matrix, NUMBERS)
        assert np.array_equal(table.block(slice(1, 3), slice(1, 3)), NUMBERS[1:3, 1:3])
        assert table.cells(np.array([3, 0, 1]), np.array([2, 2, 0])).tolist() == [9, 5, 3]


def test_float64_is_neither_copied_nor_rounded():
    X = np.array([[1700000001.0, 1 + 2**-52], [1700000002.0, 1e-310]])
    assert np.shares_memory(numbers(encode(X)), X)
    assert numbers(encode(pd.DataFrame(X).assign(text="a")))[:, :2].tolist() == X.tolist()


# A column's cells, its kind, and its encoded values.
COLUMNS = {
    "integer": ([3, None, -1], "number", [3, NAN, -1]),
    "float": ([0.1, None, 2.0], "number", [0.1, NAN, 2]),
    "decimal": ([Decimal("0.3"), None, Decimal("2.0")], "number", [0.3, NAN, 2]),
    "nothing": ([None, None, None], "category", [NAN] * 3),
    "boolean": ([True, None, False], "boolean", [1, NAN, 0]),
    "text": (["汉", None, ""], "category", [1, NAN, 0]),
    "bytes": ([b"b", None, b"a"], "category", [1, NAN, 0]),
    "date": ([dt.date(1970, 1, 2), None, dt.date(9999, 12, 31)], "date", [DAY, NAN, 2932896 * DAY]),
    "moment": ([dt.datetime(1970, 1, 1, 0, 0, 1, 500), None, dt.datetime(1969, 12, 31)], "date", [1.0005, NAN, -DAY]),
    "zoned": ([dt.datetime(1970, 1, d, tzinfo=dt.UTC) if d else None for d in (2, 0, 1)], "date", [DAY, NAN, 0]),
    "duration": ([dt.timedelta(1), None, dt.timedelta(0, 1.5)], "duration", [DAY, NAN, 1.5]),
    "time": ([dt.time(1), None, dt.time(0, 0, 1, 500_000)], "duration", [3600, NAN, 1.5]),
}
LIBRARIES = {
    "pandas": lambda cells: pd.DataFrame({"x": cells}),
    "pandas objects": lambda cells: pd.DataFrame({"x": cells}, dtype=object),
    "pandas nullable": lambda cells: pd.DataFrame({"x": cells}, dtype=object).convert_dtypes(),
    "pandas on arrow": lambda cells: pa.table({"x": cells}).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda cells: pl.DataFrame({"x": cells}),
    "arrow": lambda cells: pa.table({"x": cells}),
    "arrow in chunks": lambda cells: pa.concat_tables(
        [pa.table({"x": cells})[at : at + 1] for at in range(len(cells))]
    ),
    "rows": lambda cells: [[cell] for cell in cells],
}


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("name", COLUMNS)
def test_every_kind_of_column_from_every_library(name, library):
    cells, kind, expected = COLUMNS[name]
    table = encode(LIBRARIES[library](cells))
    assert table.schema.columns[0].kind == kind
    np.testing.assert_array_equal(numbers(table)[:, 0], expected)
    for make in LIBRARIES.values():
        for rows in ([0], [1], [2, 1, 0], [2, 1, 0] * 50):
            query = encode_like(table.schema, make([cells[row] for row in rows]))
            np.testing.assert_array_equal(numbers(query)[:, 0], np.take(expected, rows))


CELLS, DECLARED = ["low", "high", None, "low"], ["unused", "low", "high"]
DICTIONARY = pa.DictionaryArray.from_arrays(pa.array([1, 2, None, 1], pa.int8()), DECLARED)


@pytest.mark.parametrize(
    ("frame", "categories", "as_declared"),
    [
        (pd.DataFrame({"x": pd.Categorical(CELLS, DECLARED)}), ["high", "low"], DECLARED),
        (pd.DataFrame({"x": pd.Categorical(CELLS, DECLARED, ordered=True)}), ["low", "high"], DECLARED),
        (pd.DataFrame({"x": pd.arrays.ArrowExtensionArray(DICTIONARY)}), ["high", "low"], DECLARED),
        (pa.table({"x": DICTIONARY}), ["high", "low"], DECLARED),
        (pa.table({"x": pa.array(CELLS).dictionary_encode("encode")}), ["high", "low"], ["low", "high"]),
        (pa.table({"x": pa.array(CELLS, pa.string_view())}), ["high", "low"], ["high", "low"]),
        (pl.DataFrame({"x": CELLS}, {"x": pl.Enum(DECLARED)}), ["low", "high"], DECLARED),
        (pl.DataFrame({"x": CELLS}, {"x": pl.Categorical}), ["high", "low"], ["high", "low"]),  # it declares nothing
    ],
)
def test_categoricals(frame, categories, as_declared):
    for declared, expected in ((False, categories), (True, as_declared)):
        table = encode(frame, declared=declared)
        [column] = table.schema.columns
        assert list(column.categories) == expected
        assert [None if np.isnan(code) else column.describe(code) for code in numbers(table)[:, 0]] == CELLS
        np.testing.assert_array_equal(numbers(encode_like(table.schema, frame)), numbers(table))


@pytest.mark.parametrize("repeats", [1, 100])
def test_unseen_categories_are_holes_and_numbered_ones_match_any_number_type(repeats):
    schema = encode(pd.DataFrame({"text": ["a", "b"], "code": pd.Categorical([7, 3])})).schema
    query = pd.DataFrame({"text": ["b", "new", "a"] * repeats, "code": [3.0, 7.0, 5.0] * repeats})
    for form in (query, query.astype("category"), query.to_numpy(), pl.from_pandas(query)):
        np.testing.assert_array_equal(numbers(encode_like(schema, form))[:3], [[1, 0], [NAN, 1], [0, NAN]])


def test_texts_that_differ_only_after_a_nul_stay_apart():
    assert numbers(encode(np.array([["a\0x"], ["a\0y"], ["a"]], object)))[:, 0].tolist() == [1, 2, 0]


def test_masked_cells_and_mixed_rows():
    np.testing.assert_array_equal(numbers(encode(np.ma.masked_equal([[1, 2], [2, 3]], 2))), [[1, NAN], [NAN, 3]])
    np.testing.assert_array_equal(numbers(encode([["b", 1.5], ["a", NAN], [NAN, 2]])), [[1, 1.5], [0, NAN], [NAN, 2]])


def test_threads_and_row_order_change_nothing_and_the_frame_is_left_alone():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.integers(3000, size=20_000).astype(str), "b": rng.random(20_000)})
    frame["c"] = frame["a"].astype("category")
    before, order = frame.copy(deep=True), rng.permutation(len(frame))
    table, shuffled = encode(frame, 1), encode(frame.iloc[order], 4)
    assert table.schema == shuffled.schema
    assert np.array_equal(table.matrix(1)[order], shuffled.matrix(4))
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize("labels", [["a", "b", "c"], [0, 1, 2], [2, 0, 1]])
@pytest.mark.parametrize("dtype", [float, object])
def test_frames_are_matched_by_name(labels, dtype):
    frame = pd.DataFrame(NUMBERS, columns=labels, dtype=dtype)
    schema = encode(frame).schema
    for query in (frame[labels[::-1]], frame[sorted(labels)], NUMBERS):
        assert np.array_equal(numbers(encode_like(schema, query)), NUMBERS)
    if schema.named:
        assert np.array_equal(numbers(encode_like(schema, frame.assign(extra=[[]] * 4))), NUMBERS)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pd.DataFrame({"a": [1, 2], "b": [0, -np.inf]}), "'b' holds infinity in row 1"),
        (pd.DataFrame({"a": ["x", "y"], "b": [np.inf, 0]}), "'b' holds infinity in row 0"),
        (pd.DataFrame({"a": [1, "two", 3]}), "'a' holds 'two'"),
        (pd.DataFrame({"a": ["one", "two", 3]}), "'a' holds 3"),
        (pd.DataFrame({"a": [1j]}), "Complex.*'a'"),
        (pd.DataFrame({"a": [1j, 2]}, dtype=object), "'a'"),
        (pl.DataFrame({"a": [[1], [2]]}), "'a' holds"),
        (pa.table({"a": [{"b": 1}]}), "'a' holds"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "several columns named 'a'"),
        (pa.table([[1], [2]], ["a", "a"]), "several columns named 'a'"),
        (pd.DataFrame({"a": [pd.Timestamp(0, tz="UTC"), pd.Timestamp(0)]}), "'a' mixes time zones"),
        (np.empty((0, 2)), "no rows"),
        (pd.DataFrame(index=[0]), "no columns"),
        ([[1, 2], [3]], "differ in length"),
        ([1, 2], "Reshape"),
        ("table.csv", "in memory, not str"),
        (pl.LazyFrame({"a": [1]}), "in memory, not LazyFrame"),
        (sparse.coo_array((10**6, 10**6)), "limit is 8 GiB"),
    ],
)
def test_bad_tables_name_the_fault(X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        numbers(encode(X))


@pytest.mark.parametrize("repeats", [1, 100])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.rename(columns={"age": "Age"}), "'age'.*Is it 'Age'"),
        (lambda frame: frame.to_numpy()[:, :2], "2 features.*expecting 3"),
        (lambda frame: frame.assign(age="old"), "'age' held numbers in training, but now holds text"),
        (lambda frame: frame.assign(zip=7), "'zip' held categories such as '007' in training, but now holds numbers"),
        (lambda frame: frame.assign(day=frame.day.dt.tz_localize("UTC")), "'day' held dates without a time zone"),
    ],
)
def test_changed_columns_are_refused(change, message, repeats):
    frame = pd.DataFrame({"age": [30] * repeats, "zip": "007", "day": pd.Timestamp("2020-01-01")})
    with pytest.raises(ValueError, match=message):
        encode_like(encode(frame).schema, change(frame))


@pytest.mark.parametrize("repeats", [1, 100])
@pytest.mark.parametrize("holder", [np.array, pd.Series, pd.Categorical, pl.Series])
def test_bytes_are_read_as_text(holder, repeats):
    def table(*cells):
        column = holder(list(cells) * repeats)
        return column[:, None] if holder is np.array else (pl if holder is pl.Series else pd).DataFrame({"a": column})

    schema = encode(table("café".encode(), b"red", b"\xff")).schema
    assert set(schema.columns[0].categories) == {"café", "red", "\\xff"}
    red = schema.columns[0].codes["red"]
    for rows in table("red", "new"), table(b"red", b"new"):
        np.testing.assert_array_equal(encode_like(schema, rows).column(0)[:2], [red, NAN])


def test_text_that_looks_like_bytes_is_text():
    schema = encode(pd.DataFrame({"a": ["b'day", "b'red'"]})).schema
    for cells, codes in [(["work"], [NAN]), (["b'day"], [0]), ([b"red"], [NAN])]:
        np.testing.assert_array_equal(encode_like(schema, pd.DataFrame({"a": pd.Categorical(cells)})).column(0), codes)


@pytest.mark.parametrize("repeats", [1, 100])
@pytest.mark.parametrize("dtype", [object, "string[pyarrow]", "category"])
def test_another_spelling_counts_as_the_one_category_that_it_can_mean(dtype, repeats):
    schema = encode(pd.DataFrame({"a": ["Lyon", "MW", "mW", "Évry"]})).schema
    rows = pd.DataFrame({"a": ["LYON", " lyon", "éVRY", "mW", "mw", "Nice", None] * repeats}, dtype=dtype)
    np.testing.assert_array_equal(encode_like(schema, rows).column(0)[:7], [0, 0, 3, 2, NAN, NAN, NAN])
    np.testing.assert_array_equal(encode_like(schema, rows[:3]).column(0), [0, 0, 3])
    np.testing.assert_array_equal(encode_like(schema, rows, exact=True).column(0)[:4], [NAN, NAN, NAN, 2])


@pytest.mark.parametrize("name", ["NaiveBayesClassifier", "LinearRegression", "ID5RClassifier"])
@pytest.mark.parametrize(("first", "later"), [([b"a", b"b"], ["a", "b"]), (["a", "b"], [b"a", b"b"])])
def test_a_later_batch_may_turn_bytes_to_text_or_back(name, first, later):
    model = getattr(fastmine, name)().partial_fit(pd.DataFrame({"a": first * 3}), [0, 1] * 3)
    model.partial_fit(pd.DataFrame({"a": later}), [0, 1])
    assert model.schema_.columns[0].categories == ("a", "b")


def test_values_are_described_in_the_users_terms():
    cells = [pd.Timestamp("2024-02-29"), pd.Timestamp("2024-06-01 12:00:00.000001", tz="Europe/Paris")]
    cells += [pd.Timedelta("1 days 02:00:00"), True, 2.5]
    table = encode(pd.DataFrame([cells]))
    described = [column.describe(value) for column, value in zip(table.schema.columns, numbers(table)[0], strict=True)]
    assert described == ["2024-02-29", "2024-06-01 12:00:00.000001+02:00", "1 days 02:00:00", "True", "2.5"]


@pytest.mark.parametrize(("text", "parse"), [("2024-01", pd.to_datetime), ("2 days", pd.to_timedelta)])
def test_text_that_has_become_times_is_refused(text, parse):
    schema = encode(pd.DataFrame({"when": [text]})).schema
    with pytest.raises(ValueError, match=r"'when' held categories .* now holds (dates|durations)"):
        encode_like(schema, pd.DataFrame({"when": parse([text])}))


@pytest.mark.parametrize("dtype", ["period[M]", object])
def test_periods_are_the_dates_at_which_they_start(dtype):
    table = encode(pd.DataFrame({"month": pd.Series(pd.PeriodIndex(["1970-02", None], freq="M"), dtype=dtype)}))
    assert table.schema.columns[0].kind == "date"
    np.testing.assert_array_equal(table.column(0), [31 * 86400, np.nan])


def test_dates_are_shown_in_a_zone_with_a_name_of_its_own():
    zone = dt.timezone(dt.timedelta(hours=2), "summer time")
    [column] = encode(pd.DataFrame({"at": pd.date_range("2024-01-01", periods=2, tz=zone)}), 1).schema.columns
    assert column.describe(0) == "1970-01-01 02:00:00+02:00"


@pytest.mark.parametrize("n_rows", [6, 600])
def test_text_is_looked_up_alike_in_short_and_long_columns(n_rows):
    known = pd.Categorical(["b", "é", 1], categories=pd.Index(["é", 1, "b", "\udc80"], dtype=object))
    schema = encode(pd.DataFrame({"a": known}), declared=True).schema
    cells = pd.array(["b", None, "1", "é", "", "new"] * (n_rows // 6), dtype="string[pyarrow]")
    codes = encode_like(schema, pd.DataFrame({"a": cells})).column(0)
    np.testing.assert_array_equal(codes, [2, np.nan, np.nan, 0, np.nan, np.nan] * (n_rows // 6))
