import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn import metrics, model_selection
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

import fastmine as fm
from fastmine.evaluation.models import Mean
from fastmine.forecast import Holt, MovingAverage
from fastmine.metrics import jackknife, regression_report

METHODS = "holdout subsampling kfold stratified repeated leave_one_out bootstrap bootstrap632 jackknife rolling".split()  # noqa: SIM905
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(63, 3))
VALUES = X @ [1, 2, 0] + RANDOM.normal(size=63)
LABELS = np.where(VALUES > 1.5, "yes", "no")


def weka(folder, family, name, variant):
    table = fm.read_table(folder / "arff" / f"{name}.arff")
    folds = json.loads((folder / "expected" / "cv10_folds.json").read_text())[name]
    expected = json.loads((folder / "expected" / family / f"{name}.{variant}.json").read_text())["cv10"]
    return (table.iloc[:, :-1], table.iloc[:, -1], folds), expected


@pytest.mark.parametrize("variant", ["pruned", "unpruned"])
@pytest.mark.parametrize(
    "name",
    "weather.nominal weather.numeric contact-lenses iris diabetes labor vote segment-challenge segment-test".split(),  # noqa: SIM905
)
def test_j48_as_weka_cross_validates_it(reference_data, name, variant):
    data, expected = weka(reference_data, "j48", name, variant)
    result = fm.evaluate(fm.C45Classifier(min_gap=1e-5, prune=variant == "pruned"), *data)
    assert (np.trace(result.confusion), result.score) == (expected["correct"], pytest.approx(expected["accuracy"]))


@pytest.mark.parametrize("variant", ["default", "unsmoothed", "unpruned", "unpruned-unsmoothed"])
@pytest.mark.parametrize("name", ["cpu", "cpu.with.vendor"])
def test_m5p_as_weka_cross_validates_it(reference_data, name, variant):
    data, expected = weka(reference_data, "m5p", name, variant)
    model = fm.ModelTreeRegressor("m5p", prune="unpruned" not in variant, smooth="unsmoothed" not in variant)
    found = fm.evaluate(model, *data).scores["estimate"]
    assert (found["RMSE"], found["MAE"]) == pytest.approx((expected["rmse"], expected["mae"]), rel=1e-6)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_every_method(method, grouped):
    groups = np.array([f"g{row // 3:02}" for row in range(63)]) if grouped else None
    model = fm.DecisionTreeClassifier()
    result = fm.evaluate(model, X, LABELS, method, groups=groups)
    units = np.arange(63) if groups is None else groups
    for train, test in result.folds:
        assert not set(units[train]) & set(units[test])
        assert train.max() < test.min() if method == "rolling" else len({*train, *test}) == 63
    found = result.predictions
    assert (found["actual"] == LABELS[found["row"]]).all()
    assert (result.confusion.to_numpy() == metrics.confusion_matrix(found["actual"], found["predicted"])).all()
    accuracy = (found["actual"] == found["predicted"]).mean()
    assert result.score == pytest.approx(0.368 + 0.632 * accuracy if method == "bootstrap632" else accuracy)
    assert 0 < result.scores["lower"]["accuracy"] < result.score < result.scores["upper"]["accuracy"] < 1
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["classes"] == ["no", "yes"]
    assert not hasattr(model, "tree_")


def test_folds_keep_the_shares_of_classes_and_follow_the_seed():
    def folds(method, seed):
        return [
            test.tolist()
            for _, test in fm.evaluate(fm.NaiveBayesClassifier(), X, LABELS, method, random_state=seed).folds
        ]

    for method in ("auto", "subsampling"):
        counts = [(LABELS[test] == "yes").sum() for test in folds(method, 1)]
        assert max(counts) - min(counts) <= 1
        assert folds(method, 1) == folds(method, 1) != folds(method, 2)


@pytest.mark.parametrize(
    "splitter", [model_selection.KFold(4), model_selection.GroupKFold(3), model_selection.LeaveOneOut()]
)
def test_splitters_and_scorers_of_scikit_learn(splitter):
    groups = np.arange(63) % 7 if "Group" in str(splitter) else None
    given = {"scoring": "neg_median_absolute_error", "groups": groups}
    result = fm.evaluate(Ridge(), sparse.coo_matrix(X), list(VALUES), splitter, **given)
    expected = model_selection.cross_val_predict(Ridge(), sparse.csr_matrix(X), VALUES, cv=splitter, groups=groups)
    np.testing.assert_allclose(result.predictions["predicted"], expected)
    pd.testing.assert_series_equal(
        result.scores["estimate"][:5], regression_report(VALUES, expected), check_names=False
    )
    if len(result.folds) == 63:  # the mean of single rows' medians is no median
        assert result.score == pytest.approx(-metrics.median_absolute_error(VALUES, expected))
        return
    by_fold = model_selection.cross_val_score(Ridge(), sparse.csr_matrix(X), VALUES, cv=splitter, **given)
    np.testing.assert_allclose(result.fold_scores[result.scoring], by_fold)
    assert result.score == pytest.approx(by_fold.mean())


RARE = np.arange(63) % 21 == 0


@pytest.mark.parametrize("method", ["kfold", "leave_one_out"])
def test_probabilities_and_scores_of_a_rare_class(method):
    model = fm.NaiveBayesClassifier()
    result = fm.evaluate(model, X, RARE, method, scoring="roc_auc", probabilities=True)
    shares = model_selection.cross_val_predict(model, X, RARE, cv=result.folds, method="predict_proba")
    np.testing.assert_allclose(result.probabilities, shares)
    assert result.score == pytest.approx(metrics.roc_auc_score(RARE, shares[:, 1]))
    assert fm.compare([model], X, RARE, method, scoring="balanced_accuracy").table["score"][
        "baseline"
    ] == pytest.approx(0.5)


@pytest.mark.parametrize("method", [3, "leave_one_out"])
@pytest.mark.parametrize("names", [("usual", "rare"), ("common", "rare")])
@pytest.mark.parametrize(
    "scoring", ["f1", "recall", "average_precision", "neg_brier_score", metrics.make_scorer(metrics.jaccard_score)]
)
def test_the_rarer_of_two_text_labels_is_positive(scoring, names, method):
    is_rare = np.quantile(VALUES, 0.7) < VALUES
    as_text, as_numbers = (
        fm.evaluate(fm.NaiveBayesClassifier(), X, y, np.arange(63) % 3 if method == 3 else method, scoring=scoring)
        for y in (np.take(names, is_rare.astype(int)), is_rare.astype(int))
    )
    assert as_text.score == pytest.approx(as_numbers.score)
    assert (as_text.to_dict()["positive_class"], as_numbers.positive_class) == ("rare", None)
    assert "with 'rare' as the positive class" in as_text.to_text()


def test_a_scorer_that_names_its_positive_class_keeps_it():
    y = np.where(np.quantile(VALUES, 0.7) < VALUES, "rare", "usual")
    scorer = metrics.make_scorer(metrics.f1_score, pos_label="usual")
    result = fm.evaluate(LogisticRegression(), X, y, 3, scoring=scorer)
    expected = model_selection.cross_val_score(LogisticRegression(), X, y, cv=result.folds, scoring=scorer)
    assert result.score == pytest.approx(expected.mean())


def test_the_margins_of_a_model_without_probabilities_point_to_the_rarer_class():
    is_rare, folds = np.quantile(VALUES, 0.7) < VALUES, np.arange(63) % 2
    as_text, as_numbers = (
        fm.evaluate(RidgeClassifier(), X, y, folds, scoring="average_precision").score
        for y in (np.where(is_rare, "rare", "usual"), is_rare)
    )
    assert as_text == pytest.approx(as_numbers)


def test_a_pooled_score_has_the_jackknifes_error_unless_a_class_is_too_rare():
    def scores(y, scoring):
        return fm.evaluate(fm.NaiveBayesClassifier(), X[:30], y[:30], "leave_one_out", scoring=scoring).scores

    y = np.asarray(np.median(VALUES[:30]) < VALUES)
    errors = scores(y, "f1_micro")["std_error"]  # which is the accuracy
    assert errors["f1_micro"] == pytest.approx(errors["accuracy"])
    assert scores(RARE, "balanced_accuracy").loc["balanced_accuracy"].isna().tolist() == [False, True, True, True]


def test_a_class_that_a_fold_never_saw_has_no_probability():
    labels = np.where(np.arange(63) == 5, "alone", LABELS)
    found = fm.evaluate(LogisticRegression(), X, labels, 2, probabilities=True).probabilities
    assert found["alone"][5] == 0 < found["alone"].max()
    np.testing.assert_allclose(found.sum(axis=1), 1)


@pytest.mark.parametrize("scoring", ["roc_auc", "neg_log_loss"])
def test_a_declared_class_without_rows_changes_no_score(scoring):
    X, y = fm.datasets.make_agrawal(300, function=1, flip=0.1, random_state=0)
    targets = y, y.cat.add_categories("C")
    plain, declared = (fm.evaluate(fm.C45Classifier(), X[["elevel"]], y, 3, scoring=scoring).score for y in targets)
    assert declared == plain


def test_an_interval_stays_within_the_range_of_its_score():
    X, y = fm.datasets.make_agrawal(60, function=1, flip=0.05, random_state=0)
    score = fm.evaluate(fm.C45Classifier(), X[["age"]], y, 3, scoring="roc_auc").scores.loc["roc_auc"]
    assert 0 <= score["lower"] < score["estimate"] < score["upper"] == 1


def test_two_rare_rows_or_three_groups_prove_nothing():
    y = np.arange(60) < 2
    table = fm.compare([fm.DecisionTreeClassifier()], y[:, None], y, scoring="balanced_accuracy").table
    assert (table["score"].round(9).tolist(), table["verdict"]["baseline"]) == ([1, 0.5], "not shown worse")
    y = np.arange(60) < 3
    table = fm.compare(
        [fm.DecisionTreeClassifier()], y[:, None], y, 3, groups=np.arange(60) % 3, scoring="accuracy"
    ).table
    assert table["p_value"]["baseline"] == 0.25


@pytest.mark.parametrize("model", [Mean(), fm.DecisionTreeRegressor(), make_pipeline(Ridge())])
def test_weights_reach_the_fits_and_the_scores(model):
    weights = np.arange(63) % 4
    result = fm.evaluate(model, X, VALUES, 3, sample_weight=weights)
    given = {"ridge__sample_weight" if hasattr(model, "steps") else "sample_weight": weights}
    expected = model_selection.cross_val_predict(model, X, VALUES, cv=result.folds, params=given)
    np.testing.assert_allclose(result.predictions["predicted"], expected)
    np.testing.assert_allclose(result.scores["estimate"], regression_report(VALUES, expected, sample_weight=weights))


@pytest.mark.parametrize("method", ["holdout", "bootstrap632"])
def test_equal_weights_change_nothing(method):
    plain, heavy = (fm.evaluate(Mean(), X, VALUES, method, sample_weight=weight).scores for weight in (None, 3))
    np.testing.assert_allclose(heavy, plain)


def test_a_model_that_takes_no_weights_fails():
    result = fm.compare([fm.KNeighborsClassifier()], X, RARE, 3, sample_weight=np.where(RARE, 60, 1))
    assert "takes no sample_weight" in result.errors["KNeighborsClassifier()"]
    assert result.table["score"]["baseline"] == pytest.approx(0.75)


def test_the_standard_error_is_nadeau_and_bengios():
    result = fm.evaluate(Ridge(), X, VALUES, "subsampling", repeats=15, test_size=20)
    by_fold = result.fold_scores["MAE"]
    assert result.scores["std_error"]["MAE"] >= np.sqrt(by_fold.var() * (20 / 63 + 20 / 43)) - 1e-12
    scored = fm.evaluate(Ridge(), X, VALUES, result.folds, scoring="neg_mean_absolute_error")
    assert scored.scores["std_error"].iloc[-1] == pytest.approx(np.sqrt(by_fold.var() * (20 / 63 + 20 / 43)))


def test_a_perfect_score_still_has_an_interval():
    scores = fm.evaluate(fm.DecisionTreeClassifier(), (LABELS == "yes")[:, None], LABELS).scores
    assert 0.9 < scores["lower"]["accuracy"] < 0.95
    assert scores["estimate"]["accuracy"] == scores["upper"]["accuracy"] == 1


def test_intervals_cover_the_true_error():
    random, covered = np.random.default_rng(1), 0
    for _ in range(150):
        y = random.normal(size=60)
        lower, upper = fm.evaluate(Mean(), y[:, None], y, 5).scores.loc["RMSE", ["lower", "upper"]]
        covered += lower < np.hypot(1, y.mean()) < upper
    assert covered >= 0.93 * 150


def test_the_jackknife():
    assert tuple(jackknife(np.mean, VALUES)) == pytest.approx((VALUES.mean(), 0, stats.sem(VALUES) ** 2))
    assert jackknife(np.var, VALUES).estimate == pytest.approx(VALUES.var(ddof=1))
    result = fm.evaluate(fm.LinearRegression(), X, VALUES, "jackknife")
    expected = jackknife(lambda rows: regression_report(rows["actual"], rows["predicted"]), result.predictions)
    for name in ("MAE", "MSE", "RMSE"):
        found = result.scores.loc[name, ["estimate", "bias", "std_error"]] ** [1, 1, 2]
        assert found.tolist() == pytest.approx([part[name] for part in expected], abs=1e-10)


@pytest.mark.parametrize("unit", [1e-170, 1e150])
def test_scores_follow_the_unit_of_the_target(unit):
    plain, scaled = (fm.evaluate(Mean(), X, VALUES * factor).scores for factor in (1, unit))
    np.testing.assert_allclose(scaled.loc[["MAE", "RMSE"]] / unit, plain.loc[["MAE", "RMSE"]])
    np.testing.assert_allclose(scaled.loc[["RSE", "RAE"]], plain.loc[["RSE", "RAE"]])


def test_a_constant_target():
    assert (fm.evaluate(Mean(), X, np.full(63, 0.1)).scores == 0).all(axis=None)


def test_rolling_origin_of_a_forecaster_heeds_skipped_dates():
    line = pd.Series(np.arange(40.0), pd.date_range("2024-01-01", periods=40)).drop(pd.Timestamp("2024-02-07"))
    found = fm.evaluate(Holt(), line, folds=3, test_size=4).predictions
    np.testing.assert_allclose(found["predicted"], line[-12:], atol=1e-6)
    assert fm.evaluate(MovingAverage(1), y=np.arange(30), test_size=2).scores["estimate"]["MAE"] == 1.5
    with pytest.raises(ValueError, match="rolling"):
        fm.evaluate(Holt(), line, method="kfold")


def test_inputs_that_are_no_table():
    texts, labels = ["good fun", "bad film", "good film", "so bad"] * 5, [True, False] * 10
    scores = fm.compare([make_pipeline(CountVectorizer(), MultinomialNB())], texts, labels).table["score"]
    assert scores.tolist() == [1, 0.5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "tenfold"}, "method must be"),
        ({"method": "stratified"}, "target holds numbers"),
        ({"method": "holdout", "folds": 3}, "no option 'folds'"),
        ({"method": model_selection.KFold(), "repeats": 3}, "no effect"),
        ({"folds": 64}, "at most the number of rows"),
        ({"method": "holdout", "test_size": 0.999}, "test_size"),
        ({"method": "rolling", "test_size": 7}, "leave none"),
        ({"method": [([0, 1, 2], [2, 3])]}, "a row among both"),
        ({"method": [([0, 1, 2], [63])]}, "out of bounds"),
        ({"method": [0] * 63}, "no rows to learn from"),
        ({"method": [0, 1]}, "has 2 items"),
        ({"method": [([0, 1], [2])], "groups": np.arange(63) % 2}, "a group among both"),
        ({"groups": np.zeros(63)}, "one group"),
        ({"groups": [None, *range(62)]}, "groups is missing in row 0"),
        ({"scoring": "accuracy"}, "scoring must be"),
        ({"scoring": lambda model, X, y: np.nan}, "The score is nan"),
        ({"scoring": metrics.r2_score}, "make_scorer"),
        ({"probabilities": True}, "target holds numbers"),
        ({"sample_weight": -np.ones(63)}, "negative"),
        ({"y": "price"}, "not a column's name"),
        ({"level": 95}, "level"),
        ({"y": VALUES[1:]}, "63 rows but y has 62"),
        ({"y": np.append(np.nan, VALUES[1:])}, "y is missing"),
        ({"X": np.where(np.arange(63)[:, None] == 40, np.inf, X)}, "infinity in row 40"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ValueError, match=message):
        fm.evaluate(fm.LinearRegression(), **{"X": X, "y": VALUES} | options)
