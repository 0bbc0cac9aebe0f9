"""Shapley values of boosted trees and of a full-depth forest."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble

import fastmine
from bench.test_boosting_predict import WORKLOADS, fitted
from bench.tree_contestants import CORES

N_TREES = 20  # of the forest


@pytest.mark.table(
    "shapley-boosting",
    packages=("lightgbm", "woodelf-explainer"),
    against={"LightGBM": ["LightGBM"], "Woodelf": ["Woodelf"]},
)
@pytest.mark.parametrize("contestant", ["LightGBM", "Woodelf", "fastmine"])
@pytest.mark.parametrize(("workload", "rows"), [("numbers", 20_000), ("numbers", 1), ("adult", 16_000), ("adult", 1)])
def test_boosting(measure, shrink, workload, rows, contestant):
    if contestant == "Woodelf" and (workload, rows) != ("numbers", 20_000):
        pytest.skip("it is made for many rows of numbers")
    X = WORKLOADS[workload](shrink).X_test[: max(1, rows // shrink)]
    model = fitted("fastmine" if contestant == "fastmine" else "LightGBM", workload, shrink)
    if contestant == "fastmine":
        values = measure(lambda: model.shap_values(X))
        np.testing.assert_allclose(values.sum(axis=1) + model.expected_value_, model.decision_function(X), atol=1e-11)
    elif contestant == "LightGBM":
        n_threads = CORES if rows > 1 else 1
        values = measure(lambda: model.booster_.predict(X, pred_contrib=True, num_threads=n_threads))[:, :-1]
    else:
        explainer = pytest.importorskip("woodelf").WoodelfExplainer(model)
        frame = pd.DataFrame(X, columns=model.feature_name_)
        values = measure(lambda: explainer.shap_values(frame, verbose=False))
        np.testing.assert_allclose(values[:20], model.predict(X[:20], pred_contrib=True)[:, :-1], atol=1e-4)
    measure.answer(**{"mean size": float(np.abs(values).mean())})


@pytest.mark.table("shapley-forest", packages=("shap", "scikit-learn"))
@pytest.mark.parametrize("contestant", ["shap", "fastmine"])
@pytest.mark.parametrize(("workload", "rows"), [("numbers", 100), ("numbers", 1), ("letter", 100)])
def test_forest(measure, shrink, workload, rows, contestant):
    data = WORKLOADS[workload](shrink)
    library = fastmine if contestant == "fastmine" else sklearn.ensemble
    forest = library.RandomForestClassifier(N_TREES, random_state=0, n_jobs=CORES)
    forest.fit(data.X[: 20_000 // shrink], data.y[: 20_000 // shrink]).set_params(n_jobs=1)  # shap has one thread
    explainer = forest if contestant == "fastmine" else pytest.importorskip("shap").TreeExplainer(forest)
    X, options = data.X_test[:rows], {} if contestant == "fastmine" else {"check_additivity": False}
    values = measure(lambda: explainer.shap_values(X, **options))
    measure.answer(leaves=sum(tree.get_n_leaves() for tree in forest.estimators_))
    if contestant == "fastmine":
        np.testing.assert_allclose(values.sum(axis=1) + forest.expected_value_, forest.predict_proba(X), atol=1e-12)


@pytest.mark.parametrize("kind", ["RandomForestClassifier", "RandomForestRegressor", "HistGradientBoostingRegressor"])
def test_shap_gives_the_same_values_for_the_same_trees(kind):
    """The cells are whole numbers, which any precision holds. A tenth of them are missing."""
    shap, rng = pytest.importorskip("shap"), np.random.default_rng(0)
    X = rng.integers(200, size=(2000, 10)).astype(float)
    y = (X[:, :3].sum(axis=1) + X[:, 3] * X[:, 4] / 100 + rng.normal(0, 30, len(X))) // 250
    X[rng.random(X.shape) < 0.1] = np.nan
    model = getattr(fastmine, kind)(random_state=0).fit(X, y)
    is_forest = kind.startswith("RandomForest")
    trees = [member.tree_ for member in model.estimators_] if is_forest else model.trees_
    described = [
        {
            "children_left": tree.children_left,
            "children_right": tree.children_right,
            "children_default": tree.missing_child,
            "features": tree.feature,
            "thresholds": tree.threshold,
            "values": tree.value[:, 0] / (len(trees) if is_forest else 1),
            "node_sample_weight": tree.weighted_n_node_samples.copy(),
        }
        for tree in trees
    ]
    theirs = shap.TreeExplainer({"trees": described}).shap_values(X[:20], check_additivity=False)
    np.testing.assert_allclose(model.shap_values(X[:20]), theirs, atol=1e-10)


@pytest.mark.filterwarnings("ignore")  # matplotlib cannot show a figure without a screen
def test_the_manuals_example_draws_in_shap():
    pytest.importorskip("shap")
    pytest.importorskip("matplotlib").use("agg")
    page = (Path(__file__).parent.parent / "docs/reasons.md").read_text("utf-8")
    fit, *_, draw = re.findall(r"^```(?:python|py)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    spoil = "X['car'] = X['car'].astype('string').mask(X.index % 5 == 0)\n"
    exec(f"{fit}{spoil}{draw}shap.plots.scatter(explanation[:, 'car'], color=explanation)", {})
