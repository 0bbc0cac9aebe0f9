"""Reasons in words, in frames and from the command line."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fastmine
from fastmine.cli import main


@pytest.fixture(scope="module")
def loans():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.integers(18, 80, 400), "town": rng.choice(["Ely", "Rye"], 400), "same": 1.0})
    return X, np.where((X["age"] > 40) & (X["town"] == "Ely"), "yes", "no")


@pytest.fixture(scope="module")
def forest(loans):
    return fastmine.RandomForestClassifier(5, max_features=None, random_state=0).fit(*loans)


def run(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == code, result.output
    return result


def test_an_explanation_reads_as_a_sum():
    X = pd.DataFrame({"age": [20, 20, 60, 60], "town": ["Ely", "Rye"] * 2, "same": 1})
    forest = fastmine.RandomForestRegressor(2, bootstrap=False).fit(X, [0, 2, 10, 12])
    assert [" ".join(line.split()) for line in str(forest.explain(X.iloc[2])).splitlines()] == [
        "Prediction: 10",
        "6.00 is the average prediction",
        "+5.00 as age is 60",
        "-1.00 as town is Ely",
        "10.00 is this row's prediction",
    ]
    with pytest.raises(ValueError, match="one row"):
        forest.explain(X)


def test_the_smaller_effects_are_summed():
    X = np.random.default_rng(0).random((200, 11))
    explanation = fastmine.RandomForestRegressor(3, random_state=0).fit(X, X.sum(axis=1)).explain(X[0])
    assert f"{explanation.effects.iloc[8:].sum():+.3f}  from 3 other columns" in str(explanation)


@pytest.mark.parametrize("learner", [fastmine.HistGradientBoostingClassifier, fastmine.AdaBoostClassifier])
@pytest.mark.parametrize(("town", "label", "sign"), [("Ely", "yes", 1), ("Rye", "no", -1)])
def test_effects_are_for_the_predicted_class(loans, learner, town, label, sign):
    model, row = learner().fit(*loans), pd.DataFrame({"age": [60], "town": [town], "same": [1]})
    explanation = model.explain(row)
    assert explanation.prediction == label
    assert explanation.effects["town"] > 0
    assert explanation.baseline + explanation.effects.sum() == pytest.approx(sign * model.decision_function(row)[0])


def test_top_reasons_are_the_largest_values_and_stop_at_zero(loans, forest):
    X = loans[0][10:40]
    reasons = forest.top_reasons(X, 5)
    assert reasons.index.equals(X.index)
    assert reasons.shape == (30, 6)
    assert reasons[["reason_3", "effect_3"]].isna().all(axis=None)
    for index in X.index[:5]:
        effects = forest.explain(X.loc[index]).effects
        assert reasons.loc[index].tolist()[:4] == [effects.index[0], effects.iloc[0], effects.index[1], effects.iloc[1]]
    with pytest.raises(ValueError, match="n_reasons"):
        forest.top_reasons(X, 0)


def test_the_commands_give_the_same_reasons(loans, forest, tmp_path):
    X = pd.concat([loans[0]] * 10, ignore_index=True)
    X.to_csv(rows := tmp_path / "rows.csv", index_label="id")
    fastmine.save(forest, model := tmp_path / "forest.fm")
    for name in ("out.csv", "out.parquet"):
        run("predict", model, rows, "--reasons=3", "--keep=id", "--memory-limit=4MB", "-o", tmp_path / name)
    for written in (pd.read_csv(tmp_path / "out.csv"), pd.read_parquet(tmp_path / "out.parquet")):
        expected = forest.top_reasons(X)
        assert list(written) == ["id", "prediction", *expected]
        assert written["reason_1"].tolist() == expected["reason_1"].tolist()
        assert written["reason_3"].isna().all()
        np.testing.assert_allclose(written["effect_2"], expected["effect_2"])
    [facts] = json.loads(run("explain", model, rows, "--row=2", "--json").stdout)
    assert facts["effects"] == forest.explain(X.iloc[1]).effects.to_dict()
    run("plot", model, "--reasons", rows, "-o", picture := tmp_path / "reasons.svg")
    assert "Shapley values of 1,000 rows" in picture.read_text()


def test_reasons_follow_the_class_that_a_threshold_chooses(loans, tmp_path):
    model, X = fastmine.AdaBoostClassifier(n_estimators=3).fit(*loans), loans[0][:20]
    X.to_csv(rows := tmp_path / "rows.csv", index=False)
    fastmine.save(model, path := tmp_path / "model.fm")
    run("predict", path, rows, "--reasons=1", "--threshold=0.01", "--positive=yes", "-o", out := tmp_path / "out.csv")
    assert "no" in model.predict(X)
    np.testing.assert_allclose(pd.read_csv(out)["effect_1"], model.top_reasons(X, 1, "yes")["effect_1"])
    np.testing.assert_allclose(pd.read_csv(out)["effect_1"], -model.top_reasons(X, 1, "no")["effect_1"])


def test_the_commands_refuse_other_models(loans, tmp_path):
    loans[0].to_csv(rows := tmp_path / "rows.csv", index=False)
    fastmine.save(fastmine.NaiveBayesClassifier().fit(*loans), model := tmp_path / "bayes.fm")
    assert "NaiveBayesClassifier" in run("predict", model, rows, "--reasons=1", code=2).output
    assert "NaiveBayesClassifier" in run("plot", model, "--reasons", rows, "-o", tmp_path / "a.png", code=2).output
