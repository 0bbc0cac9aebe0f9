"""What goes in and what comes out."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.exceptions import NotFittedError

import fastmine
from tests.contract.subjects import (
    NUMBERS,
    SUBJECTS,
    assert_same,
    held_to,
    predicts_classes,
    predicts_numbers,
    takes_weights,
)


def test_every_public_estimator_is_a_subject():
    names = {name for name in fastmine.__all__ + fastmine.forecast.__all__ if name[0].isupper()}
    assert {subject.name for subject in SUBJECTS} == names


@held_to()
def test_frames_of_every_library_give_one_model(subject):
    X, y = subject.table()
    shuffled_index = X.set_axis([f"row {at * 7 % len(X)}" for at in range(len(X))])
    arrow = pa.Table.from_pandas(X)
    in_pieces = pa.concat_tables([arrow[:50], arrow[50:]])
    nullable = X.convert_dtypes(), X.convert_dtypes(dtype_backend="pyarrow")
    for frame in (shuffled_index, *nullable, pl.from_pandas(X), in_pieces):
        assert_same(subject.answer(subject.fit(frame, y), X), subject.expected)
        assert_same(subject.answer(subject.fitted, frame), subject.expected)


@held_to("numbers")
def test_arrays_of_every_type_and_layout_give_one_model(subject):
    X, y = subject.table()
    X = X[list(NUMBERS)].fillna(1).to_numpy().round().copy(order="C")
    model = subject.fit(X, y)
    expected = subject.answer(model, X)
    unaligned = np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape)  # and read-only
    layouts = [np.asfortranarray(X), X.repeat(2, axis=1)[:, ::2], X[::-1].copy()[::-1], unaligned, X.tolist()]
    for array in layouts + [X.astype(dtype) for dtype in ("f2", "f4", "g", ">f8", "i1", "u8", object)]:
        assert_same(subject.answer(subject.fit(array, y), X), expected)
        assert_same(subject.answer(model, array), expected)


@held_to()
def test_columns_are_matched_by_name(subject):
    X, _ = subject.table()
    assert_same(subject.answer(subject.fitted, X[X.columns[::-1]].assign(extra=1.5)), subject.expected)


@held_to("absent column")
def test_an_absent_column_is_named(subject):
    X, _ = subject.table()
    with pytest.raises(ValueError, match="size"):
        subject.answer(subject.fitted, X.rename(columns={"size": "bulk"}))


@held_to("categories", "unseen")
def test_an_unseen_category_is_a_missing_values(subject):
    X, _ = subject.table()
    unseen = X.assign(town=X["town"].fillna("Pune"), grade=X["grade"].cat.add_categories("z").fillna("z"))
    assert_same(subject.answer(subject.fitted, unseen), subject.expected)


@held_to(where=predicts_classes)
def test_labels_come_back_as_they_went_in(subject):
    X, y = subject.table()
    codes = np.unique(y, return_inverse=True)[1]
    days = np.array(["2020-01-01", "2021-01-01", "2022-01-01"], "M8[D]")
    for labels in (np.array([-7, 0, 2**60 + 1]), np.array([3, 9, 200], "u1"), np.array(["007", "1.0", "nan"]), days):
        predicted = subject.fit(X, labels[codes]).predict(X)
        assert predicted.dtype == labels.dtype
        assert (predicted == labels[np.searchsorted(np.unique(y), subject.fitted.predict(X))]).all()
    assert subject.fit(X, codes == 0).predict(X).dtype == bool
    for column in (pd.Series(y, dtype="category"), pl.Series(y), pa.array(y), y.tolist()):
        assert list(subject.fit(X, column).predict(X)) == list(subject.fitted.predict(X))


@held_to()
def test_the_callers_data_is_neither_changed_nor_kept(subject):
    frame, y = subject.table()
    arrays = [] if "numbers" in subject.exempt else [frame[list(NUMBERS)].to_numpy().copy(order) for order in "CF"]
    for X in (frame, *arrays):
        options = {"sample_weight": 1.0 + np.arange(len(y)) % 3} if takes_weights(subject.make()) else {}
        given = [X, y.copy(), *options.values()]
        before = copy.deepcopy(given)
        model = subject.fit(*given[:2], **options)
        expected = subject.answer(model, X).copy()
        for now, then in zip(given, before, strict=True):
            assert pd.DataFrame(now).equals(pd.DataFrame(then))
            if isinstance(now, np.ndarray):
                now[:] = now[0]
        assert_same(subject.answer(model, before[0]), expected)


@held_to("row order")
def test_the_order_of_the_rows_changes_nothing(subject):
    X, y = subject.table()
    order = np.random.default_rng(0).permutation(len(y))
    assert_same(subject.answer(subject.fit(X.iloc[order], y[order]), X), subject.expected, 1e-8)


@held_to("rows apart")
def test_a_rows_answer_does_not_depend_on_the_rows_around_it(subject):
    """Tiny, small and large tables each take their own route."""
    X, _ = subject.table()
    for rows in ([7], np.arange(20, 50), np.arange(len(X)).repeat(80)):
        for frame in (X.iloc[rows], pl.from_pandas(X.iloc[rows])):
            assert_same(subject.answer(subject.fitted, frame), subject.expected[rows], 1e-12)


@held_to(where=takes_weights)
@pytest.mark.filterwarnings("ignore:.*no coefficient")
def test_rows_without_weight_change_nothing(subject):
    X, y = subject.table()
    weights = np.append(np.zeros(20), np.ones(len(y)))
    strange = X[:20].assign(size=1e6, age=np.arange(20) * 9).replace("Oslo", "Pune")
    targets = np.append(y[20:40] * 1e6 if predicts_numbers(subject.make()) else y[20:40], y)
    model = subject.fit(pd.concat([strange, X]), targets, sample_weight=weights)
    assert_same(subject.answer(model, X), subject.expected, 1e-8)


@held_to(where=lambda model: hasattr(model, "partial_fit"))
def test_a_refused_batch_changes_nothing(subject):
    model, (X, y) = copy.deepcopy(subject.fitted), subject.table()
    new = X.assign(town=X["town"].replace("Oslo", "Pune"))
    for batch in [(new, y[:-1]), (new.assign(size=np.inf), y), (new.assign(size="big"), y), (new.iloc[:, 1:], y)]:
        with pytest.raises(ValueError, match=r"\by\b|size"):
            model.partial_fit(*batch)
    assert_same(subject.answer(model, new), subject.answer(subject.fitted, new))
    assert model.to_text() == subject.fitted.to_text()


@held_to("units")
def test_the_units_and_offsets_of_columns_change_nothing(subject):
    X, y = subject.table()
    for changed in (X["size"] * 2.0**-300, X["size"] * 2.0**300):
        moved = X.assign(size=changed)
        assert_same(subject.answer(subject.fit(moved, y), moved), subject.expected, 1e-8)
    moved = X.assign(age=X["age"] + 2**32)  # float32 would merge them all
    assert_same(subject.answer(subject.fit(moved, y), moved), subject.expected, 1e-5)


@held_to(where=predicts_numbers)
def test_predictions_follow_the_unit_and_offset_of_the_target(subject):
    X, y = subject.table()
    for unit, offset in [(2.0**-300, 0), (2.0**300, 0), (1, 2.0**24)]:
        predicted = subject.fit(X, y * unit + offset).predict(X)
        assert_same((predicted - offset) / unit, subject.expected, 1e-6)


@held_to("categories")
@pytest.mark.filterwarnings("ignore:.*no coefficient")
def test_tables_with_nothing_to_learn_give_a_model_or_a_reason(subject):
    X, y = subject.table()
    missing = pd.DataFrame(np.nan, X.index, X.columns)
    for table, target in [(X[:1], y[:1]), (X[:2], y[:2]), (X.iloc[[0] * 150], y), (X, y[[0] * 150]), (missing, y)]:
        try:
            answer = subject.answer(subject.fit(table, target), X)
        except ValueError as error:
            assert str(error).endswith(".")  # noqa: PT017  (a sentence of ours, not a fragment of NumPy's)
        else:
            assert len(answer) == len(X)
            assert hasattr(subject.fitted, "transform") or np.isfinite(answer).all()


def bad_inputs(subject):
    """Pairs of what the error must name, and the arguments of `fit`."""
    X, y = subject.table()
    yield "row|sample|value", (X[:0], y[:0], {})
    yield "size|town", (pd.concat([X, X], axis=1), y, {})
    if "numbers" not in subject.exempt:
        yield "size", (X.assign(size=X["size"].mask(X.index == 77, np.inf)), y, {})
        yield "size", (X.assign(size=X["size"].astype(object).mask(X.index == 77, "big")), y, {})
        yield "row|length", ([[1.0, 2.0], [3.0]], y[:2], {})
    if "target" not in subject.exempt:
        yield r"\by\b", (X, None, {})
        yield r"\by\b", (X, y[:-1], {})
        yield r"\by\b.*missing", (X, pd.Series(y).mask(X.index == 77), {})
    if takes_weights(subject.make()):
        for weights in (np.r_[-1, np.ones(149)], np.r_[np.nan, np.ones(149)], np.ones(149), np.zeros(150)):
            yield "sample_weight", (X, y, {"sample_weight": weights})


@held_to()
def test_bad_input_is_named_and_leaves_the_model_as_it_was(subject):
    fresh, fitted = subject.make(), copy.deepcopy(subject.fitted)
    for named, (X, y, options) in bad_inputs(subject):
        for model in (fresh, fitted):
            with pytest.raises((ValueError, TypeError), match=named):
                subject.fit(X, y, model, **options)
    X, _ = subject.table()
    assert pickle.dumps(fresh) == pickle.dumps(subject.make())
    assert_same(subject.answer(fitted, X), subject.expected)


@held_to("unfitted")
def test_an_unfitted_model_says_so(subject):
    with pytest.raises(NotFittedError):
        subject.answer(subject.make(), subject.table()[0])


@held_to("numbers")
def test_infinity_is_refused_in_new_rows_too(subject):
    X, _ = subject.table()
    with pytest.raises(ValueError, match="size"):
        subject.answer(subject.fitted, X.assign(size=X["size"].mask(X.index == 77, -np.inf)))


@held_to("parameters")
def test_each_wrong_parameter_is_named(subject):
    X, y = subject.table(30)
    for name in subject.make().get_params(deep=False):
        for value in ("nonsense", -3.5, np.nan, [[]]):
            with pytest.raises((ValueError, TypeError, OSError), match=name):
                subject.fit(X, y, subject.make(**{name: value}))


@held_to(where=lambda model: hasattr(model, "to_text"))
def test_it_prints_itself_in_the_users_terms(subject):
    assert any(name in subject.fitted.to_text() for name in subject.table()[0].columns)
