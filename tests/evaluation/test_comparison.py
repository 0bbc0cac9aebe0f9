import json
import os

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import ExtraTreeClassifier

import fastmine as fm
from fastmine.evaluation.estimates import against_best

X, Y = fm.datasets.make_agrawal(400, 2, random_state=0)
RESULTS = ["rank", "score", "lower", "upper", "p_value", "verdict", "error"]


class Nearest(BaseEstimator):
    """One neighbour on one column: about as unstable as a learner can be."""

    def __init__(self, column):
        self.column = column

    def fit(self, X, y):
        self.x, self.y = X[:, self.column], y

    def predict(self, X):
        return self.y[abs(X[:, self.column, None] - self.x).argmin(axis=1)]


class Answers:
    def __init__(self, answer):
        self.answer = answer

    def fit(self, X, y):
        pass

    def predict(self, X):
        return self.answer(len(X))


def equally_useful_columns(random, n_rows, n_columns, classes=True):
    """Columns that are equally good."""
    y = random.integers(2, size=n_rows) if classes else random.normal(size=n_rows)
    return 1.5 * y[:, None] + random.normal(size=(n_rows, n_columns)), y


def test_the_table_is_ranked_and_agrees_with_evaluate():
    models = {"stump": fm.DecisionTreeClassifier(max_depth=1), "tree": fm.DecisionTreeClassifier()}
    result = fm.compare(models, X, Y)
    table = result.table
    assert (result.best, table["rank"].tolist()) == ("tree", [1, 2, 3])
    assert table["verdict"].tolist() == ["best", "worse", "worse"]
    assert table["score"]["baseline"] == pytest.approx(Y.value_counts(normalize=True).max())
    assert table["score"]["stump"] == fm.evaluate(models["stump"], X, Y).score
    assert table["n_leaves"]["stump"] == 2
    assert table["size_bytes"]["tree"] > table["size_bytes"]["stump"] > table["size_bytes"]["baseline"] > 0
    assert (table[["fit_seconds", "predict_seconds"]] > 0).all(axis=None)
    assert [line["model"] for line in json.loads(json.dumps(result.to_dict(), allow_nan=False))["models"]] == [
        *table.index
    ]


def test_errors_rank_lowest_first_and_namesakes_are_kept():
    table = fm.compare(
        [Ridge(), Ridge(), ("baseline", Ridge(1e3))], *equally_useful_columns(np.random.default_rng(0), 90, 2, False)
    ).table
    assert table.index.tolist() == ["Ridge()", "Ridge() #2", "baseline", "trivial baseline"]
    assert (table["rank"].tolist(), table["p_value"].iloc[1]) == ([1, 1, 3, 4], 1)


def test_a_model_that_fails_is_shown_with_its_error():
    models = {
        "fine": Ridge(),
        "raises": Ridge(-1),
        "nan": Answers(lambda n: np.full(n, np.nan)),
        "short": Answers(lambda n: np.zeros(1)),
        "classifier": LogisticRegression(),
        "class": Ridge,
        "text": "tree",
    }
    result = fm.compare(models, *equally_useful_columns(np.random.default_rng(0), 50, 2, False))
    assert list(result.evaluations) == ["fine", "baseline"]
    causes = ["alpha", "predicted nan", "shape", "does classification", "is a class", "fit and predict"]
    for (name, line), cause in zip(result.table[2:].iterrows(), causes, strict=True):
        assert (line["verdict"], cause in line["error"], cause in result.to_text()) == ("failed", True, True), name
    assert "not one of the classes" in fm.compare({"odd": Answers(np.zeros)}, X, Y).errors["odd"]


def test_the_paired_test_is_the_corrected_resampled_t_test():
    data = equally_useful_columns(np.random.default_rng(1), 100, 2)
    given = {"method": "repeated", "repeats": 3, "scoring": "balanced_accuracy"}
    result = fm.compare([Nearest(0)], *data, **given)
    first, second = (one.fold_scores["balanced_accuracy"] for one in result.evaluations.values())
    t = (first - second).mean() / np.sqrt((first - second).var() * (1 / 10 + 1 / 9))
    assert result.table["p_value"].iloc[1] == pytest.approx(2 * stats.t.sf(t, 29))


def test_holms_allowance_counts_every_pair():
    plain = {("a", "b"): 0.04, ("a", "c"): 0.01, ("b", "c"): 0.03}
    assert against_best(list("abc"), lambda *pair: plain[pair]) == pytest.approx({"b": 0.06, "c": 0.03})


@pytest.mark.parametrize(("method", "n_models", "classes"), [("auto", 2, True), ("holdout", 2, False), (5, 5, True)])
def test_equally_good_models_are_seldom_called_different(method, n_models, classes):
    random, n_trials = np.random.default_rng(2), 150
    models = {f"m{column}": Nearest(column) for column in range(n_models)}
    tables = (
        fm.compare(models, *equally_useful_columns(random, 150, n_models, classes), method).table
        for _ in range(n_trials)
    )
    assert sum("worse" in table["verdict"][list(models)].tolist() for table in tables) <= 0.06 * n_trials


def test_leaving_one_out_raises_no_more_false_alarms():
    """On its own, it calls many of these pairs different: all its folds have nearly the same stump."""

    class Threshold(Nearest):
        def fit(self, X, y):
            x = X[:, self.column]
            margins = np.cumsum(2 * y[x.argsort()] - 1)
            margins = margins[-1] - 2 * margins
            self.cut, self.sign = np.sort(x)[abs(margins).argmax()], margins[abs(margins).argmax()] > 0

        def predict(self, X):
            return (X[:, self.column] > self.cut) == self.sign

    random, models = np.random.default_rng(6), {"a": Threshold(0), "b": Threshold(1)}
    trials = (fm.compare(models, random.normal(size=(40, 2)), np.arange(40) % 2, "loo") for _ in range(40))
    assert sum("worse" in one.table["verdict"][["a", "b"]].tolist() for one in trials) <= 2


def test_a_real_difference_is_found():
    random, found = np.random.default_rng(3), 0
    for _ in range(20):
        inputs, y = equally_useful_columns(random, 300, 2)
        inputs[:, 0] += 1.5 * y
        found += fm.compare({"good": Nearest(0), "poor": Nearest(1)}, inputs, y).table["verdict"]["poor"] == "worse"
    assert found >= 18


def test_several_data_sets():
    random = np.random.default_rng(4)
    data_sets = {f"set {index}": equally_useful_columns(random, 60, 2 + bool(index), False) for index in range(8)}
    study = fm.compare({"ridge": Ridge(), "near": Nearest(0), "third": Nearest(2)}, data_sets, folds=3)
    assert study.table.index.tolist() == ["ridge", "near", "baseline", "third"]
    assert study.table["verdict"].tolist() == ["best", "worse", "worse", "failed"]
    assert (study.table["wins"]["ridge"], study.table["p_value"]["near"]) == (8, pytest.approx(2 / 2**8))
    assert study.errors["third"].startswith("On set 0, IndexError")
    assert study.scores["set 3"]["ridge"] == fm.evaluate(Ridge(), *data_sets["set 3"], 3).score
    assert list(json.loads(json.dumps(study.to_dict(), allow_nan=False))["data_sets"]) == list(data_sets)
    assert "Over 8 data sets" in study.to_text()
    with pytest.raises(ValueError, match="In the data set 'short'"):
        fm.compare([Ridge()], data_sets | {"short": equally_useful_columns(random, 5, 2, False)})


def test_leaving_one_out_does_not_wrong_the_baseline():
    rows, labels = np.zeros((20, 1)), np.arange(20) % 2
    for scoring in ("accuracy", "roc_auc"):
        result = fm.compare([fm.NaiveBayesClassifier()], rows, labels, "leave_one_out", scoring=scoring)
        assert result.table["score"]["baseline"] == pytest.approx(0.5)


def test_forecasters_face_the_last_value():
    series = np.arange(80) + np.random.default_rng(5).normal(size=80)
    table = fm.compare(y=series).table
    assert table.index[0] in ("holt", "brown", "auto")
    assert table["verdict"]["baseline"] == "worse"


def compare_anywhere(**where):
    models = [fm.DecisionTreeClassifier(max_features=2), fm.NaiveBayesClassifier(), ExtraTreeClassifier(), Ridge()]
    data = X.select_dtypes("number")[:120], Y[:120]
    found = [fm.compare(models, *data, method, **where) for method in ("bootstrap632", 5)]
    return pd.concat([one.table[RESULTS] for one in found]), found[1].evaluations["ExtraTreeClassifier()"].predictions


def assert_same(found):
    for ours, expected in zip(found, compare_anywhere(n_jobs=1), strict=True):
        pd.testing.assert_frame_equal(ours, expected, check_exact=True)


def test_threads_and_joblib_give_the_same_result():
    assert_same(compare_anywhere())
    assert_same(compare_anywhere(backend="loky", n_jobs=2))


def test_dask_gives_the_same_result():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "threads_per_worker": 3, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        assert_same(compare_anywhere(backend="dask"))
        worker, *_ = client.run(os.getpid).values()
        with joblib.parallel_config("dask"):
            where = fm.evaluate(Ridge(), X[["age"]], X["salary"], scoring=lambda *_: os.getpid())
    assert where.score == worker
