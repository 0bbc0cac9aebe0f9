import sqlite3
import threading

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import make_scorer
from sklearn.naive_bayes import GaussianNB

import fastmine as fm

RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"a": RANDOM.normal(size=60), "b": RANDOM.normal(size=60)})
Y = X["a"] + RANDOM.normal(size=60)
RESULTS = ["rank", "score", "lower", "upper", "p_value", "verdict"]


class Fits(list):
    limit = None


@pytest.fixture
def fits(monkeypatch):
    """The fits of Ridge that succeed. Ctrl-C is pressed once there are `limit`."""
    done, fit = Fits(), Ridge.fit

    def counted(self, X, y, sample_weight=None):
        if len(done) == done.limit:
            raise KeyboardInterrupt
        done.append(fit(self, X, y, sample_weight))
        return self

    monkeypatch.setattr(Ridge, "fit", counted)
    return done


def test_an_interrupted_study_repeats_no_fold(fits, tmp_path):
    data_sets = {"numbers": (X, Y), "text": (X.assign(b=np.where(X["b"] > 0, "up", "down")), Y)}
    arguments = {"weak": Ridge(1), "strong": Ridge(99)}, data_sets, None, 3
    fits.limit = 7
    with pytest.raises(KeyboardInterrupt):
        fm.compare(*arguments, checkpoint=tmp_path / "folds.db")
    fits.limit = None
    resumed = fm.compare(*arguments, checkpoint=tmp_path / "folds.db")
    assert len(fits) == 12
    whole = fm.compare(*arguments)
    assert resumed.summary() == whole.summary()
    assert resumed.comparisons["text"].table[RESULTS].equals(whole.comparisons["text"].table[RESULTS])


def test_only_the_same_fold_is_reused(fits, tmp_path):
    def n_fits(**changes):
        fits.clear()
        fm.compare(**{"models": [Ridge()], "X": X, "y": Y, "method": 2} | changes, checkpoint=tmp_path / "folds.db")
        return len(fits)

    def scorer(power):
        return make_scorer(lambda actual, predicted: -np.mean(abs(actual - predicted) ** power))

    changes = [
        {},
        {"models": [Ridge(2)]},
        {"X": X.replace(X.iat[7, 1], 0)},
        {"X": X.iloc[::-1]},
        {"y": Y + (Y.index == 3)},
        {"sample_weight": np.arange(60)},
        {"groups": np.arange(60) // 2},
        {"random_state": 1},
        {"scoring": scorer(1)},
        {"scoring": scorer(3)},
    ]
    assert [n_fits(**change) for change in changes] == [2] * len(changes)
    assert n_fits(models={"renamed": Ridge().fit(X, Y)}, X=X.copy(), scoring="MAE", level=0.9) == 0
    assert n_fits(scoring=scorer(3)) == 0


def test_an_edited_class_is_fitted_again(tmp_path):
    source = "class Mine:\n def fit(self, X, y): pass\n def predict(self, X): return X['a'] * {}"
    scores = []
    for factor in (1, 5):
        exec(source.format(factor), namespace := {"__name__": "__main__"})
        scores.append(
            fm.compare([namespace["Mine"]()], X, Y, 2, checkpoint=tmp_path / "folds.db").table["score"]["Mine"]
        )
    assert scores[0] < scores[1]


@pytest.mark.parametrize("options", [{"method": "loo"}, {"method": 3, "costs": {True: 3}, "backend": "loky"}])
def test_all_that_a_run_gives_comes_back(options, tmp_path):
    first, second = (
        fm.compare([GaussianNB()], X[:24], Y[:24] > 0, n_jobs=1, checkpoint=tmp_path / "folds.db", **options)
        for _ in range(2)
    )
    assert first.to_dict() == second.to_dict()  # the times too, so nothing ran again
    assert first.table[RESULTS].equals(
        fm.compare([GaussianNB()], X[:24], Y[:24] > 0, n_jobs=1, **options).table[RESULTS]
    )


def test_a_model_that_cannot_be_told_apart_is_run_anyway(tmp_path):
    lock = threading.Lock()
    with pytest.warns(UserWarning, match="is not kept"):
        found = fm.compare([Ridge()], X, Y, 2, scoring=lambda *_: lock.locked(), checkpoint=tmp_path / "folds.db")
    assert not found.errors


def test_other_files_are_left_alone(tmp_path):
    (tmp_path / "rows.csv").write_text("a,b\n1,2\n" * 50)
    database = sqlite3.connect(tmp_path / "other.db")
    database.execute("CREATE TABLE rows (a)")
    database.close()
    for path in list(tmp_path.iterdir()):
        before = path.read_bytes()
        with pytest.raises(ValueError, match="cannot be the checkpoint"):
            fm.compare([Ridge()], X, Y, checkpoint=path)
        assert path.read_bytes() == before
