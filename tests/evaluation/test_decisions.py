import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn import metrics
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB

import fastmine
from fastmine.cli import main
from fastmine.evaluation.decisions import best_threshold

random = np.random.default_rng(0)
X = pd.DataFrame(random.normal(size=(1200, 2)), columns=["debt", "noise"])
y = np.where(random.random(1200) < 1 / (1 + np.exp(3.4 - X["debt"])), "bad", "good")


@pytest.mark.parametrize("positive", ["bad", "good"])
def test_the_measures_are_scikit_learns(positive):
    weights = np.random.default_rng(1).random(len(y))
    result = fastmine.evaluate(
        GaussianNB(), X, y, 3, sample_weight=weights, positive_class=positive, probabilities=True
    )
    actual, predicted, shares = (
        y == positive,
        result.predictions["predicted"] == positive,
        result.probabilities[positive],
    )

    def over_folds(metric):
        return np.mean([metric(actual[rows], shares[rows], sample_weight=weights[rows]) for _, rows in result.folds])

    expected = {
        "AUC": over_folds(metrics.roc_auc_score),
        "average_precision": over_folds(metrics.average_precision_score),
        "log_loss": metrics.log_loss(actual, shares, sample_weight=weights),
        "Brier": metrics.brier_score_loss(actual, shares, sample_weight=weights),
        "precision": metrics.precision_score(actual, predicted, sample_weight=weights, zero_division=0),
        "recall": metrics.recall_score(actual, predicted, sample_weight=weights),
        "F1": metrics.f1_score(actual, predicted, sample_weight=weights),
    }
    assert result.scores["estimate"][list(expected)].to_dict() == pytest.approx(expected)
    assert np.trapezoid(*result.curve("roc").to_numpy().T[::-1]) == pytest.approx(expected["AUC"], abs=0.01)
    assert result.curve("lift")["lift"].iloc[-1] == pytest.approx(1)


def test_a_rare_class_is_ranked_by_auc_even_without_probabilities():
    result = fastmine.compare({"bayes": GaussianNB(), "ridge": RidgeClassifier()}, X, y, 5)
    assert (result.scoring, result.positive_class, result.table.at["baseline", "verdict"]) == ("AUC", "bad", "worse")
    expected = cross_val_score(RidgeClassifier(), X, y, cv=result.folds, scoring="roc_auc").mean()
    assert result.evaluations["ridge"].score == pytest.approx(expected)
    assert "Ranked by AUC" in result.to_text()
    assert [len(ax.lines) for ax in result.plot(curve="all").axes] == [3, 3, 3, 2]
    assert list(fastmine.compare({"ridge": RidgeClassifier()}, X, y, 2, scoring="log_loss").errors) == ["ridge"]
    assert fastmine.compare([GaussianNB()], X[:70], y[:70], "leave_one_out").scoring == "balanced_accuracy"
    assert list(fastmine.evaluate(GaussianNB(), X, y, 2).scores.index) == ["accuracy", "error"]


@pytest.mark.parametrize("method", ["holdout", "bootstrap632", "rolling", "jackknife"])
def test_every_kind_of_folds_has_the_measures(method):
    options = {"bootstrap632": {"repeats": 2}, "rolling": {"folds": 3}}.get(method, {})
    result = fastmine.evaluate(GaussianNB(), X[:24], X["debt"][:24] > 0, method, costs={True: 2}, **options)
    assert result.scores["estimate"].notna().all()
    assert result.scores.at["AUC", "estimate"] > 0.8


def test_the_best_threshold_is_that_of_a_full_search():
    costs = np.array([[-1, 2], [7, 0.5]])
    for rng in map(np.random.default_rng, range(30)):
        actual, scores, weights = rng.random(12) < 0.3, rng.integers(0, 6, 12) / 5, rng.random(12)
        thresholds = [best_threshold(actual, scores, weights, costs), *scores, 2]
        found = [costs[1 * actual, 1 * (scores >= own)] @ weights for own in thresholds]
        assert found[0] == pytest.approx(min(found))


def test_a_threshold_is_chosen_without_the_rows_that_score_it():
    def decided(labels):
        fold = [(np.arange(800), np.arange(800, 1200))]
        return fastmine.evaluate(GaussianNB(), X, labels, fold, positive_class="bad", costs={"bad": 15})

    result = decided(y)
    assert result.score < result.scores.at["untuned_cost", "estimate"]
    assert (result._answers.decided == decided(np.append(y[:800], y[:799:-1]))._answers.decided).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive_class": "worse"}, "'bad' or 'good'"),
        ({"costs": [1, 2]}, "2 x 2"),
        ({"costs": {"bad": -1}}, "must cost more"),
        ({"scoring": "cost"}, "needs costs"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fastmine.evaluate(GaussianNB(), X, y, **options)


def run(line, code=0):
    result = CliRunner().invoke(main, line.split())
    assert result.exit_code == code, result.output
    return result.output if code else result.stdout


@pytest.mark.parametrize("labels", [y, y == "bad", 1 * (y == "bad")])
def test_score_and_predict_apply_a_threshold(tmp_path, monkeypatch, labels):
    monkeypatch.chdir(tmp_path)
    X.assign(outcome=labels).to_csv("loans.csv", index=False)
    model, bad = fastmine.NaiveBayesClassifier().fit(X, labels), labels[y == "bad"][0]
    fastmine.save(model, "model.fm")
    shares = model.predict_proba(X)[:, list(model.classes_).index(bad)]
    scores = json.loads(run(f"score model.fm loans.csv --threshold 0.1 --cost {bad}=9 --json"))["scores"]
    assert scores["AUC"]["estimate"] == pytest.approx(metrics.roc_auc_score(y == "bad", shares))
    assert scores["cost"]["estimate"] == pytest.approx(np.where(y == "bad", 9 * (shares < 0.1), shares >= 0.1).mean())
    predicted = run(f"predict model.fm loans.csv --threshold 0.1 --positive {bad}").lower().split()[1:]
    assert [label == str(bad).lower() for label in predicted] == list(shares >= 0.1)


def test_score_takes_numbers_and_names_a_wrong_target(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(outcome=y).to_csv("loans.csv", index=False)
    model = fastmine.DecisionTreeRegressor(max_depth=2).fit(X[["debt"]], X["noise"])
    fastmine.save(model, "numbers.fm")
    expected = metrics.root_mean_squared_error(X["noise"], model.predict(X[["debt"]]))
    assert json.loads(run("score numbers.fm loans.csv -t noise --json"))["score"] == pytest.approx(expected)
    assert "--target" in run("score numbers.fm loans.csv", 2)
    fastmine.save(fastmine.NaiveBayesClassifier().fit(X, np.char.upper(y)), "classes.fm")
    assert "none of the model's classes" in run("score classes.fm loans.csv -t outcome", 1)


@pytest.mark.parametrize("model", [fastmine.DecisionTreeClassifier(max_depth=2), fastmine.NaiveBayesClassifier()])
def test_a_threshold_is_for_the_rarer_class_by_default(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    X.to_csv("loans.csv", index=False)
    fastmine.save(model.fit(X, y), "model.fm")
    line = "predict model.fm loans.csv --threshold 0.1"
    assert run(line) == run(f"{line} --positive bad") != run(f"{line} --positive good")
    X.assign(outcome=y).sort_values("outcome")[: (y == "bad").sum() + 9].to_csv("mostly_bad.csv", index=False)
    assert "with 'bad' as the positive class" in run("score model.fm mostly_bad.csv --threshold 0.1")


@pytest.mark.parametrize("groups", [None, np.arange(len(y)) // 4])
def test_a_holdout_tells_models_apart_by_auc(groups):
    found = fastmine.compare({"bayes": GaussianNB()}, X, y, "holdout", test_size=0.5, groups=groups, probabilities=True)
    own = found.evaluations["bayes"]
    expected = metrics.roc_auc_score(own.predictions["actual"] == "bad", own.probabilities["bad"])
    assert [own.score, *own.fold_scores["AUC"]] == pytest.approx([expected] * 2)
    assert 0.02 < own.scores.at["AUC", "std_error"] < 0.12
    assert found.table["verdict"].tolist() == ["best", "worse"]


def test_score_gives_no_recall_without_a_positive_row(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(outcome=y)[y == "good"].to_csv("good.csv", index=False)
    fastmine.save(fastmine.NaiveBayesClassifier().fit(X, y), "model.fm")
    assert list(json.loads(run("score model.fm good.csv --json"))["scores"]) == [
        "accuracy",
        "error",
        "log_loss",
        "Brier",
    ]
