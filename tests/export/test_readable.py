"""Rules, drawings and explanations."""

import math
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastmine as fm
from fastmine.core.text import one_line
from fastmine.export.conditions import Condition
from tests.export.cases import AWKWARD, MODELS, REGRESSORS, TOWNS, TREES, X, fitted, hard_rows, ladder

pytestmark = pytest.mark.filterwarnings("ignore::fastmine.linear.DependentColumnWarning")

SMALL = pd.DataFrame({"age": [10, 20, 30, 40, 50, 60, np.nan, np.nan], "town": list("aaaaaaaa")})


def drawn_texts(dot):
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    drawn = subprocess.run(["dot", "-Tsvg"], input=dot.encode(), capture_output=True, check=True)
    assert not drawn.stderr
    return [text.text.strip() for text in ElementTree.fromstring(drawn.stdout).findall(".//{*}text")]


def test_rules_merge_the_conditions_on_a_column():
    rules = fm.DecisionTreeClassifier().fit(SMALL, list("xxyyzzzz")).to_rules()
    assert rules.to_dict("list") == {
        "conditions": ["age <= 25", "25 < age <= 45", "(age > 45 or missing)"],
        "prediction": ["x", "y", "z"],
        "support": [2, 2, 4],
        "confidence": [1, 1, 1],
    }


def test_rules_select_the_rows_of_their_leaves():
    rows = pd.DataFrame(np.random.default_rng(0).integers(20, size=(400, 3)), columns=list("abc"))
    model = fm.DecisionTreeClassifier(min_samples_leaf=5).fit(rows, labels := rows.sum(axis=1) % 3)
    for leaf, rule in model.to_rules().iterrows():
        chosen = rows.eval(rule.conditions)
        assert chosen.tolist() == (model.apply(rows) == leaf).tolist()
        assert rule.confidence == pytest.approx((labels[chosen] == rule.prediction).mean())
        assert rule.conditions.count(" and ") <= 2


@pytest.mark.parametrize("name", [*TREES, "prism", "genetic"])
def test_rules_are_numbered_as_apply_numbers_them(name):
    model = fitted(name)
    rules, rows = model.to_rules(), X.dropna()
    if name not in ("prism", "id4"):  # the first counts a row under each rule that it passes; the second forgets rows
        assert rules["support"].sum() == pytest.approx(len(X))
    if not hasattr(model, "equations_"):
        assert rules.loc[model.apply(rows), "prediction"].tolist() == model.predict(rows).tolist()


def test_merged_conditions_pass_what_both_pass():
    ranges = [Condition(0), Condition(0, 0, 2), Condition(0, low=1, missing=True), Condition(0, high=1, missing=True)]
    sets = [Condition(0), Condition(0, codes=(0, 1)), Condition(0, codes=(1, 2), missing=True)]
    sets += [Condition.all_but(0, [1]), Condition.all_but(0, [0, 3])]
    for family in [*ranges, Condition.only_missing(0)], [*sets, Condition.only_missing(0)]:
        for first, second, value in ((a, b, v) for a in family for b in family for v in (0, 1, 2, 3, math.nan)):
            assert first.both(second).passes(value) == (first.passes(value) and second.passes(value))


@pytest.mark.parametrize("name", MODELS)
def test_an_explanation_accounts_for_the_prediction(name):
    model = fitted(name)
    rows = hard_rows(model)[500::-41] if name == "exponential" else hard_rows(model)[::-41]
    for place, predicted in enumerate(model.predict(rows)):
        found = model.explain(row := rows.iloc[[place]])
        assert found.prediction == predicted
        if name.startswith("logistic"):
            logs = np.sort(model.predict_log_proba(row)[0])
            assert found.baseline + found.effects.sum() == pytest.approx(logs[-1] - logs[-2])
        elif found.effects is not None:
            total = found.baseline + found.effects.sum()
            bounds = model.equations_.bounds[model.apply(row)[0]] if name in TREES else (None, None)
            assert predicted == pytest.approx(np.exp(total) if name == "exponential" else np.clip(total, *bounds))
        if name.startswith("c45"):
            leaves = found.steps[model.tree_.feature[found.steps.index] < 0]
            np.testing.assert_allclose(leaves["share"] @ model.tree_.value[leaves.index, 0], found.probabilities)
        elif name in TREES:
            assert found.steps.index.tolist() == model.decision_path(row).indices.tolist()
        elif name == "system":
            votes = model.votes_[found.steps.index].sum(axis=0)
            np.testing.assert_allclose(votes / votes.sum(), found.probabilities)
        elif found.effects is None and name not in REGRESSORS:
            assert found.steps.index.tolist() == model.apply(row).tolist()


def test_explain_takes_a_row_in_any_form():
    model = fm.DecisionTreeClassifier().fit(SMALL, list("xxyyzzzz"))
    row = {"town": "a", "age": 33}
    forms = [row, pd.Series(row), [33, "a"], np.array([33, "a"], object), pd.DataFrame([row]), pl.DataFrame([row])]
    assert {str(model.explain(form)) for form in forms} == {
        "Prediction: y, with probability 1\n"
        "  all rows: z (8, 50.0%)\n"
        "  age <= 45 [33]: x (4, 50.0%)\n"
        "  age > 25 [33]: y (2)"
    }
    assert model.explain({"age": None, "town": None}).prediction == "z"
    with pytest.raises(ValueError, match="one row, and this table has 8"):
        model.explain(SMALL)
    with pytest.raises(ValueError, match=r"'age'.* is missing"):
        model.explain({"town": "a"})


def test_an_explanation_says_when_a_missing_value_goes_the_default_way():
    model = fm.DecisionTreeClassifier().fit(SMALL[:6], list("xxyyyy"))
    assert "age > 25 [missing, which goes this way by default]: y" in str(model.explain([None, "a"]))


@pytest.mark.parametrize("name", MODELS)
def test_graphviz_draws_every_model(name):
    assert drawn_texts(fitted(name).to_dot(max_depth=3))


def test_names_stay_text_in_a_drawing():
    towns = [town for town in TOWNS if town == town.strip() != ""]
    model = fm.ID3Classifier().fit(pd.DataFrame({AWKWARD: towns}), towns)
    expected = [repr(AWKWARD), *(f"= {one_line(town)}" for town in towns), *(f"{one_line(town)} (1)" for town in towns)]
    assert sorted(drawn_texts(model.to_dot())) == sorted(expected)


def test_a_long_list_of_categories_is_cut_short_in_a_drawing():
    rows = pd.DataFrame({"town": [f"城市 number {number}" for number in range(4000)]})
    texts = drawn_texts(fm.DecisionTreeClassifier(shrink_categories=False).fit(rows, np.arange(4000) % 2).to_dot())
    assert sum(text.endswith("[...]") for text in texts) == 2


def test_a_very_deep_tree_needs_no_recursion():
    model = ladder(np.arange(5000) + 0.5, fm.DecisionTreeRegressor())
    assert model.to_rules()["conditions"].iloc[-2] == "4998.5 < x <= 4999.5"
    assert model.to_dot().count("->") == 10_000
    assert len(model.explain({"x": 1e9}).steps) == 5001
