"""One tree from each library, by entropy or squared error where it has them, at its quickest settings.

A contestant takes a workload and a depth. It returns `fit`, to be timed, and `judge`, which turns what `fit`
returned into the number of leaves and the held-out predictions.
"""

import functools

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn.tree

import fastmine

CORES = joblib.cpu_count()


def cart(library, data, depth, **parameters):
    if data.n_classes:
        return library.DecisionTreeClassifier(**{"criterion": "entropy", "max_depth": depth} | parameters)
    return library.DecisionTreeRegressor(max_depth=depth, **parameters)


def ours(data, depth, **parameters):
    model = cart(fastmine, data, depth, **parameters)
    return lambda: model.fit(data.X, data.y), lambda model: (model.get_n_leaves(), model.predict(data.X_test))


def scikit_learn(data, depth):
    return _scikit_style(cart(sklearn.tree, data, depth, random_state=0), data, lambda model: model.get_n_leaves())


def onedal(data, depth):
    """A forest of one tree without sampling. It has only Gini for classes, and takes no missing values."""
    ensemble = pytest.importorskip("sklearnex.ensemble")
    forest = ensemble.RandomForestClassifier if data.n_classes else ensemble.RandomForestRegressor
    model = forest(n_estimators=1, bootstrap=False, max_features=None, max_depth=depth, random_state=0, n_jobs=CORES)

    def leaves(model):
        assert hasattr(model, "_onedal_estimator"), "the fit fell back to scikit-learn"
        return model.estimators_[0].get_n_leaves()

    return _scikit_style(model, data, leaves)


def ydf_cart(data, depth):
    ydf = pytest.importorskip("ydf")
    ydf.verbose(0)
    learner = ydf.CartLearner(
        label="y",
        task=ydf.Task.CLASSIFICATION if data.n_classes else ydf.Task.REGRESSION,
        max_depth=-1 if depth is None else depth + 1,  # it counts the root
        min_examples=1,
        validation_ratio=0.0,  # no pruning
        num_threads=CORES,
    )

    def columns(X):
        if isinstance(X, pd.DataFrame):
            return {name: X[name].to_numpy(na_value="") if name in _text(X) else X[name].to_numpy() for name in X}
        return {f"x{index}": column for index, column in enumerate(X.T)}

    def judge(model):
        held_out = columns(data.X_test)
        predicted = model.predict_class(held_out).astype(int) if data.n_classes else model.predict(held_out)
        return (model.num_nodes() + 1) // 2, predicted

    return lambda: learner.train(columns(data.X) | {"y": data.y}), judge


def xgboost_tree(data, depth, method):
    """One unshrunk round of squared error, which on two classes is Gini."""
    xgboost = pytest.importorskip("xgboost")
    _needs_one_output(data)
    settings = {"tree_method": method, "max_depth": depth or 1000, "eta": 1, "lambda": 0, "min_child_weight": 0}
    matrix = xgboost.QuantileDMatrix if method == "hist" else xgboost.DMatrix
    if method == "hist" and depth is None and not data.n_classes and len(data.y) > 100_000:
        pytest.skip("with a leaf for each row, its histograms take gigabytes, and many times oneDAL's time")

    def judge(model):
        predicted = model.predict(xgboost.DMatrix(coded(data.X_test, data.X)))
        return model.get_dump()[0].count("leaf="), predicted > 0.5 if data.n_classes else predicted

    return lambda: xgboost.train(settings, matrix(coded(data.X), data.y, nthread=CORES), 1), judge


def lightgbm_binned(data, depth):
    """One unshrunk round of squared error, on the default 255 bins."""
    lightgbm = pytest.importorskip("lightgbm")
    _needs_one_output(data)
    settings = {"learning_rate": 1, "min_data_in_leaf": 1, "min_sum_hessian_in_leaf": 0, "verbose": -1}
    settings |= {"max_depth": depth or -1, "num_leaves": 2**depth if depth else len(data.y)}
    settings |= {"force_col_wise": True, "num_threads": CORES}  # spares it a trial of both layouts
    if depth is None and len(data.y) > 100_000:
        pytest.skip("LightGBM searches all its leaves for each split, so a full tree takes minutes")

    def categorical(X):
        return X.astype(dict.fromkeys(_text(X), "category")) if isinstance(X, pd.DataFrame) else X

    def judge(model):
        predicted = model.predict(categorical(data.X_test))
        leaves = model.dump_model()["tree_info"][0]["num_leaves"]
        return leaves, predicted > 0.5 if data.n_classes else predicted

    return lambda: lightgbm.train(settings, lightgbm.Dataset(categorical(data.X), data.y), 1), judge


def _scikit_style(model, data, leaves):
    def judge(model):
        return leaves(model), model.predict(coded(data.X_test, data.X))

    return lambda: model.fit(coded(data.X), data.y), judge


def _needs_one_output(data):
    if data.n_classes > 2:
        pytest.skip("a round of boosting is one tree for each class, not one tree")


def _text(frame):
    return frame.select_dtypes(exclude="number").columns


def coded(X, training=None):
    """Text as integer codes, the quickest encoding for a learner that takes only numbers."""
    if not isinstance(X, pd.DataFrame):
        return X

    def codes(name):
        return X[name].factorize()[0] if training is None else training[name].factorize()[1].get_indexer(X[name])

    text = _text(X)
    return np.array([codes(name) if name in text else X[name] for name in X], np.float32).T


EXACT = {"scikit-learn": scikit_learn, "YDF": ydf_cart, "XGBoost": functools.partial(xgboost_tree, method="exact")}
BINNED = {"LightGBM": lightgbm_binned, "XGBoost hist": functools.partial(xgboost_tree, method="hist"), "oneDAL": onedal}
CONTESTANTS = EXACT | BINNED | {"fastmine": ours}  # ours last, to be checked against scikit-learn's answer
