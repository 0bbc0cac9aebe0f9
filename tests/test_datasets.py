import numpy as np
import pandas as pd
import pytest

from fastmine.datasets import agrawal_chunks, load_play_tennis, make_agrawal


def in_group_a(function, salary, commission, age, elevel, car, zipcode, hvalue, hyears, loan):
    """The ten functions for one applicant, in dollars."""
    band = (age >= 40) + (age >= 60)
    income = salary + commission

    def typical(money):
        return 0 <= money - (50e3, 75e3, 25e3)[band] <= 50e3

    schooled = elevel in ((0, 1), (1, 2, 3), (2, 3, 4))[band]
    least_loan = ((100e3, 200e3, 300e3) if typical(salary) else (200e3, 300e3, 100e3))[band]
    equity = hvalue * max(0, hyears - 20) / 10
    return [
        age < 40 or age >= 60,
        typical(salary),
        schooled,
        0 <= salary - (25e3, 50e3, 50e3)[band] <= 50e3 if schooled else typical(salary),
        0 <= loan - least_loan <= 200e3,
        typical(income),
        2 * income / 3 - loan / 5 - 20e3 > 0,
        2 * income / 3 - 5e3 * elevel - 20e3 > 0,
        2 * income / 3 - 5e3 * elevel - loan / 5 - 10e3 > 0,
        2 * income / 3 - 5e3 * elevel + equity / 5 - 10e3 > 0,
    ][function - 1]


@pytest.mark.parametrize("function", range(1, 11))
def test_labels_follow_the_function(function):
    X, y = make_agrawal(5000, function, as_frame=False, random_state=function)
    assert y.tolist() == [0 if in_group_a(function, *row) else 1 for row in X.tolist()]
    assert set(y) == {0, 1}


@pytest.mark.parametrize("noise", [0, 0.3])
def test_values_fill_their_ranges(noise):
    X, _ = make_agrawal(20_000, noise=noise, random_state=0)
    for name, low, high in [("age", 20, 80), ("elevel", 0, 4), ("car", 1, 20), ("zipcode", 0, 8), ("hyears", 1, 30)]:
        assert set(X[name]) == set(range(low, high + 1))
    paid = X.commission[X.commission > 0]
    houses = X.hvalue / (9 - X.zipcode.astype(int))
    for values, low, high in [(X.salary, 20e3, 150e3), (paid, 10e3, 75e3), (houses, 50e3, 150e3), (X.loan, 0, 500e3)]:
        assert values.between(low, high).all()
        assert np.ptp(values) > 0.99 * (high - low)


def test_flips_change_only_labels_and_noise_only_numbers():
    X, y = make_agrawal(50_000, random_state=1)
    assert ((X.commission == 0) == (X.salary >= 75_000)).all()
    same_X, flipped = make_agrawal(50_000, flip=0.05, random_state=1)
    assert same_X.equals(X)
    assert (flipped != y).mean() == pytest.approx(0.05, abs=0.004)
    noisy, same_y = make_agrawal(50_000, noise=0.1, random_state=1)
    assert same_y.equals(y)
    assert noisy.car.equals(X.car)
    assert 49_000 < (noisy.loan - X.loan).abs().max() <= 50_000


def test_frame_array_chunks_and_shorter_tables_hold_the_same_rows():
    options = {"flip": 0.1, "noise": 0.1, "random_state": 2}
    X, y = make_agrawal(40_000, **options)
    assert list(X.select_dtypes("category")) == ["elevel", "car", "zipcode"]
    chunks = list(agrawal_chunks(40_000, chunk_rows=7001, **options))
    pd.testing.assert_frame_equal(pd.concat(part for part, _ in chunks), X)
    pd.testing.assert_series_equal(pd.concat(part for _, part in chunks), y)
    array, labels = make_agrawal(100, as_frame=False, **options)
    assert np.array_equal(array, X[:100].to_numpy(float))
    assert np.array_equal(labels, y[:100] == "B")


@pytest.mark.parametrize("wrong", [{"n_rows": 0}, {"function": 11}, {"flip": 5}, {"noise": -1}, {"random_state": "a"}])
def test_wrong_parameters_are_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        make_agrawal(**wrong)


def test_play_tennis_has_the_textbook_counts():
    X, y = load_play_tennis()
    no_yes = {value: counts.tolist() for name in X for value, counts in pd.crosstab(X[name], y).iterrows()}
    assert no_yes == {
        **{"Sunny": [3, 2], "Overcast": [0, 4], "Rain": [2, 3], "Hot": [2, 2], "Mild": [2, 4], "Cool": [1, 3]},
        **{"High": [4, 3], "Normal": [1, 6], "Weak": [2, 6], "Strong": [3, 3]},
    }
