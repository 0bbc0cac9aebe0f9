"""Where scikit-learn grows the same tree, the `shap` package gives the same values."""

import numpy as np
import pytest
import sklearn.tree
from numpy.testing import assert_allclose

import fastmine


@pytest.mark.parametrize("name", ["DecisionTreeClassifier", "DecisionTreeRegressor"])
def test_values_are_those_of_tree_explainer(name):
    shap = pytest.importorskip("shap")
    random = np.random.default_rng(0)
    X = random.normal(size=(2000, 5)).astype(np.float32)
    y = X[:, 0] * X[:, 1] + X[:, 2] + random.normal(size=len(X))
    y = np.digitize(y, [-1, 1]) if name.endswith("Classifier") else y
    weights = random.uniform(1, 2, len(X))  # so that no two splits tie
    ours, theirs = (
        getattr(library, name)(max_depth=5, min_samples_leaf=40).fit(X, y, weights)
        for library in (fastmine, sklearn.tree)
    )
    explainer = shap.TreeExplainer(theirs)
    assert_allclose(ours.shap_values(X[:100]), explainer.shap_values(X[:100]), atol=1e-10)
    assert_allclose(ours.expected_value_, explainer.expected_value)
