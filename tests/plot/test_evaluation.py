import numpy as np
import pandas as pd
import pytest

import fastmine
from fastmine.datasets import make_agrawal

X, y = make_agrawal(300, 2, random_state=0)
TREE = fastmine.DecisionTreeClassifier(max_depth=3)
MODELS = {"_tree": TREE, "$a$ stump": fastmine.DecisionTreeClassifier(max_depth=1), "line": fastmine.LinearRegression()}


def cells(ax):
    return {text.get_position()[::-1]: int(text.get_text()) for text in ax.texts if text.get_text().isdigit()}


def test_the_confusion_matrix_has_the_actual_classes_in_its_rows():
    evaluation = fastmine.evaluate(TREE, X, y, 3)
    [ax] = evaluation.plot().axes
    assert evaluation.confusion.iat[0, 1] != evaluation.confusion.iat[1, 0]
    assert cells(ax) == dict(np.ndenumerate(evaluation.confusion))
    assert [text.get_text() for text in ax.get_yticklabels()] == list(map(str, evaluation.confusion.index))


def test_of_many_classes_the_commonest_are_drawn():
    labels = np.repeat(np.arange(40), [3] * 10 + [6] * 30)
    [ax] = fastmine.evaluate(fastmine.DecisionTreeClassifier(), labels[:, None], labels, 3).plot().axes
    assert cells(ax) == {(n, n): 6 for n in range(30)}
    assert ax.get_xlabel() == "predicted (the 30 commonest of 40 classes)"


def test_numbers_are_drawn_against_the_actual_ones():
    evaluation = fastmine.evaluate(fastmine.DecisionTreeRegressor(max_depth=2), X[["age"]], X["salary"], 3)
    dots = evaluation.plot().axes[0].collections[0].get_offsets().tolist()
    assert sorted(dots) == sorted(evaluation.predictions[["actual", "predicted"]].to_numpy().tolist())


def test_a_comparison_draws_each_interval_beside_its_name(words):
    comparison = fastmine.compare(MODELS, X, y, 3, task="classification")
    figure, ran = comparison.plot(), comparison.table.iloc[:-1]
    [intervals] = [found for found in figure.axes[0].collections if found.get_gid() == "intervals"]
    wanted = [[[line.lower, row], [line.upper, row]] for row, line in enumerate(ran.itertuples())]
    assert np.array(intervals.get_segments()[:-1]) == pytest.approx(np.array(wanted))
    assert [text for text in words(figure) if text in comparison.table.index] == list(comparison.table.index)
    assert "failed" in words(figure)


def test_a_study_draws_the_mean_ranks():
    study = fastmine.compare(MODELS, {"one": (X, y), "two": (X[:90], y[:90])}, method=3, task="classification")
    stems = [line.get_xdata()[0] for line in study.plot().axes[0].lines if line.get_gid() != "bar"]
    assert stems == study.table["mean_rank"].dropna().tolist()


def test_an_ensemble_draws_its_largest_importances():
    forest = fastmine.RandomForestClassifier(5, random_state=0).fit(X, y)
    [ax], wanted = forest.plot(4).axes, pd.Series(forest.feature_importances_, X.columns).nlargest(4)
    assert [bar.get_width() for bar in ax.patches] == wanted.tolist()
    assert [text.get_text() for text in ax.get_yticklabels()] == list(wanted.index)
    assert f"{wanted.iloc[0]:.1%}" in forest._repr_html_()
    with pytest.raises(ValueError, match="no feature_importances_"):
        fastmine.BaggingClassifier(fastmine.NaiveBayesClassifier(), 2).fit(X, y).plot()
