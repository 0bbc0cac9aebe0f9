import numpy as np
import pandas as pd
import pytest

import fastmine


def test_each_column_has_a_dot_for_each_value(words):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"same": 1, "$age$": rng.random(90), "town": rng.choice(["Ely", "$Rye$"], 90)})
    y = np.where((X["town"] == "Ely") & (X["$age$"] > 0.1), "yes", "no")
    X.loc[0, "$age$"] = np.nan
    model = fastmine.HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=2).fit(X, y)
    figure = model.plot_shap(X, label="no")
    drawn = [dots.get_offsets()[:, 0] for dots in figure.axes[0].collections]
    np.testing.assert_array_equal(drawn, -model.shap_values(X).T[::-1])
    assert {"$age$", "Ely", "$Rye$", "missing", "effect on the log-odds of no"} <= set(words(figure))
    with pytest.raises(ValueError, match="label"):
        model.plot_shap(X, label="maybe")


def test_a_tree_without_a_split_can_be_drawn(words):
    tree = fastmine.DecisionTreeRegressor().fit([[0, 1]], [5])
    assert "Shapley values of 1 row; the top 1 of 2 columns" in words(tree.plot_shap([[0, np.nan]], 1))
