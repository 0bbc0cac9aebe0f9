"""Within a memory limit, and from a file, boosting gives the model of `fit` to the bit."""

from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
from sklearn import clone

import fastmine as fm
from fastmine import HistGradientBoostingClassifier as Classifier
from fastmine import HistGradientBoostingRegressor as Regressor
from fastmine.boosting import chunks, sources
from fastmine.files.batches.memory import MemoryLimitError

pytestmark = pytest.mark.kernels

RANDOM = {"subsample": 0.7, "max_features": 0.6, "random_state": 1}
CASES = {
    "two classes": (Classifier(class_weight="balanced", **RANDOM), "late"),
    "four classes": (Classifier(class_weight={0: 0.0, 1: 0.3}, max_leaf_nodes=12, random_state=0), "grade"),
    "a scorer": (Classifier(scoring="roc_auc", learning_rate=2.0, n_iter_no_change=1, **RANDOM), "late"),
    "squared": (Regressor(categorical_features=["code"], monotonic_cst={"x": 1}, random_state=0), "amount"),
    "quantile": (Regressor("quantile", quantile=0.8, **RANDOM), "amount"),
    "absolute": (Regressor("absolute_error", max_leaf_nodes=None, max_depth=5, random_state=0), "amount"),
    "poisson": (Regressor("poisson", interaction_cst="pairwise", early_stopping=False), "grade"),
    "gamma": (Regressor("gamma", max_leaf_nodes=None, min_samples_leaf=150, random_state=0), "amount"),
    "all rows in the end": (Classifier(learning_rate=0.3, min_samples_leaf=3, random_state=0), "late"),
}


def table(target, n_rows=12_000):
    """The inputs, the weights as "w", and the target as "y". Early rows lack some of the categories."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=n_rows),
            "holes": np.where(rng.random(n_rows) < 0.2, np.nan, rng.random(n_rows)),
            "few": rng.integers(5, size=n_rows),
            "w": rng.lognormal(sigma=2, size=n_rows) * (rng.random(n_rows) < 0.95),
            "code": rng.integers(-1, 30, size=n_rows),
            "shop": np.arange(n_rows) * 300 // n_rows + rng.integers(40, size=n_rows),
            "flag": rng.random(n_rows) < 0.3,
        }
    )
    signal = frame.eval("x + (holes > 0.5) * few / 3 + code % 3 / 2 + shop % 7 / 4 + flag") + rng.normal(size=n_rows)
    targets = {"late": np.where(signal > 2, "yes", "no"), "grade": np.digitize(signal, [1, 2, 3])}
    return frame.assign(shop="s" + frame["shop"].astype(str), y=targets.get(target, np.exp(signal / 3)))


def in_memory(model, frame, weight=None):
    X = frame.drop(columns=["y", weight] if weight else "y")
    return clone(model).set_params(memory_limit=None).fit(X, frame["y"], frame[weight] if weight else None)


def assert_same(model, expected):
    def state(fitted):
        scores = fitted.train_score_, fitted.validation_score_
        return [*map(astuple, fitted.trees_), fitted.baseline_, *scores, getattr(fitted, "classes_", None)]

    assert model.schema_ == expected.schema_
    assert expected.trees_[-1].n_leaves > 1
    np.testing.assert_equal(state(model), state(expected))


@pytest.fixture
def small_chunks(monkeypatch):
    """Several chunks and threads, and only a part of the first array in memory."""
    monkeypatch.setattr(chunks, "_CHUNK_ROWS", (2500, 2500))
    monkeypatch.setattr(sources.threads, "useful_threads", lambda n_threads, *_, **__: n_threads)
    build = chunks.ChunkStore.__init__

    def build_with_little_left(self, job, spans, n_nodes, resources):
        with resources.budget.holding(resources.budget.left - 30_000, "the test"):
            build(self, job, spans, n_nodes, resources)

    monkeypatch.setattr(chunks.ChunkStore, "__init__", build_with_little_left)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(("index", "case"), list(enumerate(CASES)))
def test_a_file_gives_the_model_of_fit(index, case, tmp_path):
    model, target = CASES[case]
    model = clone(model).set_params(max_iter=3, memory_limit="32MB", n_jobs=1 + index % 3)
    path, weight = tmp_path / ("t.parquet" if index % 3 else "t.csv"), None if index in (2, 5, 8) else "w"
    if index % 3:
        table(target).to_parquet(path, row_group_size=5000)
    else:
        table(target).to_csv(path, index=False)
    model.fit_table(path, "y", sample_weight=weight)
    assert model.traffic_["bytes_written"] > 3 * 12_000 * 16
    assert_same(model, in_memory(model, fm.read_table(path), weight))
    if case == "all rows in the end":
        assert model.trees_[0].n_node_samples[0] < model.trees_[-1].n_node_samples[0] == 12_000


@pytest.mark.usefixtures("small_chunks")
def test_fit_heeds_a_limit_with_given_validation_rows_and_a_warm_start():
    X = table("grade")
    y, weights = X.pop("y"), X.pop("w")
    rows = X[:9000], y[:9000], weights[:9000]
    models = [Classifier(warm_start=True, memory_limit=limit, **RANDOM) for limit in ("16MB", None)]
    for model in models:
        for max_iter in (1, 3):
            model.set_params(max_iter=max_iter).fit(*rows, X_val=X[9000:], y_val=y[9000:])
    assert models[0].traffic_["bytes_read"]
    assert_same(*models)


def test_a_warm_start_from_a_file(tmp_path):
    frame, path = table("amount"), tmp_path / "t.parquet"
    frame.to_parquet(path)
    model = Regressor(max_iter=2, warm_start=True, **RANDOM).fit_table(path, "y")
    assert_same(model.set_params(max_iter=4).fit_table(path, "y"), in_memory(model, frame))
    with pytest.raises(ValueError, match="warm_start needs the columns"):
        model.fit_table(path, "y", sample_weight="w")


def test_the_least_limits_change_nothing(tmp_path):
    """The sample takes several passes, few nodes are expanded at once, and the trees push the rows out of memory."""
    frame, path = table("late", 40_000), tmp_path / "t.parquet"
    frame.to_parquet(path, row_group_size=4000)
    model = Classifier(max_iter=12, random_state=0, n_jobs=1)
    expected, passes = in_memory(model, frame), []
    with pytest.raises(MemoryLimitError, match="Raise it to at least"):
        model.set_params(memory_limit="2MB").fit_table(path, "y")
    for limit in ("5MB", "1GB"):
        assert_same(model.set_params(memory_limit=limit).fit_table(path, "y"), expected)
        passes.append(model.traffic_["passes"])
    assert passes[1] < min(passes[0], 12 * 14)


def test_predict_table_and_saving(tmp_path):
    frame, path = table("grade"), tmp_path / "t.parquet"
    frame.assign(y=frame["y"].where(frame["few"] > 0)).to_parquet(path)
    fm.save(Classifier(max_iter=2, memory_limit="8MB").fit_table(path, "y", drop_unlabelled=True), tmp_path / "m.fm")
    model, X = fm.load(tmp_path / "m.fm"), frame.drop(columns="y")
    assert model.trees_[0].n_node_samples[0] == (frame["few"] > 0).sum()
    batches = list(model.predict_table(path, probabilities=True))
    assert len(batches) > 1
    np.testing.assert_array_equal(np.concatenate(batches), model.predict_proba(X))
    np.testing.assert_array_equal(np.concatenate(list(model.predict_table(path))), model.predict(X))


@pytest.mark.parametrize(
    ("settings", "weight", "message"),
    [
        ({}, "x", "The weight 'x' is -"),
        ({}, "holes", "The weight 'holes' is nan"),
        ({}, "shop", "must hold numbers"),
        ({}, "weight", "'weight'"),
        ({}, [1.0], "the name of a column"),
        ({"class_weight": {"yes": 0, "no": 0}}, None, "Every weight is zero"),
        ({"memory_limit": "lots"}, None, "memory_limit must be"),
        ({"scratch_dir": "nowhere"}, None, "scratch_dir must be"),
        ({"max_leaf_nodes": 500, "min_samples_leaf": 1, "memory_limit": "4MB"}, None, "lower max_leaf_nodes"),
    ],
)
def test_refusals(settings, weight, message, tmp_path):
    table("late", 1000).to_parquet(tmp_path / "t.parquet")
    model = Classifier(**settings)
    with pytest.raises(ValueError, match=message):
        model.fit_table(tmp_path / "t.parquet", "y", sample_weight=weight)
    assert not hasattr(model, "schema_")
