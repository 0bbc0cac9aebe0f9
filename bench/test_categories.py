"""Columns of many categories: the score with the raw column, beside the scores without it and with target encoding."""

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, tree
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

import fastmine

N_ROWS, N_TRAIN = 20_000, 15_000
COLUMNS = {
    "ids": (N_ROWS, 0),
    "1,000 useless": (1000, 0),
    "100 useful": (100, 1),
    "1,000 useful": (1000, 1),
    "4,000 useful": (4000, 1),
}
CONTESTANTS = ["scikit-learn without it", "scikit-learn target-encoded", "fastmine textbook", "fastmine"]


def sales(n_shops, effect, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(N_ROWS, 4)), columns=["price", "demand", "season", "noise"])
    shop = rng.permutation(N_ROWS) % n_shops
    y = X.price * X.demand + X.season + effect * rng.normal(size=n_shops)[shop] + rng.normal(size=N_ROWS)
    return X.assign(shop=shop.astype(str)), y.to_numpy()


def model_for(contestant, learner, kind):
    is_ours = contestant.startswith("fastmine")
    if learner == "forest":
        model = getattr(fastmine if is_ours else ensemble, f"RandomForest{kind}")(25, random_state=0, n_jobs=-1)
    else:
        model = getattr(fastmine if is_ours else tree, f"DecisionTree{kind}")(max_depth=6, random_state=0)
    if is_ours:
        return model.set_params(shrink_categories=contestant == "fastmine")
    step = "drop" if contestant.endswith("without it") else TargetEncoder(cv=KFold(5))
    return make_pipeline(make_column_transformer((step, ["shop"]), remainder="passthrough"), model)


@pytest.mark.table("many-categories", packages=("scikit-learn",))
@pytest.mark.parametrize("contestant", CONTESTANTS)
@pytest.mark.parametrize(("learner", "column"), [(name, column) for name in ("tree", "forest") for column in COLUMNS])
def test_many_categories(measure, learner, column, contestant):
    classifier, regressor = (model_for(contestant, learner, kind) for kind in ("Classifier", "Regressor"))
    scores = []
    for X, y in (sales(*COLUMNS[column], seed) for seed in range(4 if learner == "tree" else 1)):
        shares = clone(classifier).fit(X[:N_TRAIN], y[:N_TRAIN] > 0).predict_proba(X[N_TRAIN:])[:, 1]
        predicted = clone(regressor).fit(X[:N_TRAIN], y[:N_TRAIN]).predict(X[N_TRAIN:])
        scores.append([roc_auc_score(y[N_TRAIN:] > 0, shares), root_mean_squared_error(y[N_TRAIN:], predicted)])
    auc, rmse = np.mean(scores, axis=0).round(3).tolist()
    measure.answer(AUC=auc, RMSE=rmse)
    if dropped := contestant == "fastmine" and not COLUMNS[column][1] and measure.of(CONTESTANTS[0]):
        assert auc > dropped["AUC"] - 0.01
        assert rmse < dropped["RMSE"] * 1.03
