import copy
import dataclasses

import numpy as np
import pandas as pd
import pytest
from sklearn import neighbors as theirs
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import fastmine
from fastmine import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from fastmine.cli.models import build
from fastmine.reference import neighbors as reference

pytestmark = pytest.mark.kernels


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(230, 4)) * [1, 2, 3, 4]
    values = X[:200, 0] + X[:200, 1] + rng.normal(size=200)
    return X[:200], np.array(["a", "b", "c"])[np.digitize(values, [-1, 1])], values, X[200:]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "distance", "n_neighbors": 9},
        {"weights": lambda distances: np.exp(-distances)},
        {"weights": lambda distances: np.exp(-distances / distances[:, -1:])},
        {"metric": "manhattan", "algorithm": "ball_tree"},
        {"metric": "chebyshev", "weights": "distance"},
        {"metric": "cosine", "weights": "distance"},
        {"p": 3},
        {"p": None, "metric_params": {"p": 3, "w": np.array([1, 0.5, 0, 2])}},
    ],
)
def test_a_change_of_import_keeps_the_answers(data, options):
    X, labels, values, queries = data
    ours, peer = (
        kind(**copy.deepcopy(options)).fit(X, labels) for kind in (KNeighborsClassifier, theirs.KNeighborsClassifier)
    )
    assert ours.effective_metric_ == peer.effective_metric_
    for rows in (queries, None):
        np.testing.assert_allclose(ours.kneighbors(rows), peer.kneighbors(rows), atol=1e-12)
        np.testing.assert_allclose(ours.predict_proba(rows), peer.predict_proba(rows), atol=1e-9)
        np.testing.assert_array_equal(ours.predict(rows), peer.predict(rows))
    ours, peer = (
        kind(**copy.deepcopy(options)).fit(X, values) for kind in (KNeighborsRegressor, theirs.KNeighborsRegressor)
    )
    np.testing.assert_allclose(ours.predict(queries), peer.predict(queries))


@pytest.mark.parametrize("graph", ["kneighbors_graph", "radius_neighbors_graph"])
@pytest.mark.parametrize("mode", ["connectivity", "distance"])
def test_graphs_match_scikit_learn(data, graph, mode):
    X, _, _, queries = data
    for rows in (queries, None):
        ours, peer = (
            getattr(kind(radius=2).fit(X), graph)(rows, mode=mode)
            for kind in (NearestNeighbors, theirs.NearestNeighbors)
        )
        np.testing.assert_allclose(ours.toarray(), peer.toarray())


@pytest.mark.parametrize(("scale", "scaler"), [("range", MinMaxScaler), ("standard", StandardScaler)])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_scaling_matches_a_pipeline(data, scale, scaler, metric):
    X, _, values, queries = data
    pipeline = make_pipeline(scaler(), theirs.KNeighborsRegressor(metric=metric, weights="distance")).fit(X, values)
    model = KNeighborsRegressor(metric=metric, weights="distance", scale=scale).fit(X, values)
    np.testing.assert_allclose(model.predict(queries), pipeline.predict(queries))


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("levels", [2, 4, 12])
def test_votes_and_leave_one_out_match_the_reference_among_ties(weights, levels):
    rng = np.random.default_rng(levels)
    X, queries = np.split(rng.integers(levels, size=(230, 3)).astype(float), [200])
    labels, values = rng.integers(3, size=200), rng.normal(size=200)
    table, own = reference.distances(X, queries), reference.distances(X, X) + np.diag([np.inf] * 200)
    accuracies, fits = [], []
    for k in range(1, 41):
        classifier = KNeighborsClassifier(k, weights=weights).fit(X, labels)
        regressor = KNeighborsRegressor(k, weights=weights).fit(X, values)
        for rows, distances in ((queries, table), (None, own)):
            shares = reference.votes(distances, k, weights)
            np.testing.assert_allclose(classifier.predict_proba(rows), shares @ np.eye(3)[labels], atol=1e-14)
            np.testing.assert_allclose(regressor.predict(rows), shares @ values, atol=1e-14)
        accuracies.append(accuracy_score(labels, classifier.predict(None)))
        fits.append(r2_score(values, regressor.predict(None)))
    np.testing.assert_allclose(classifier.leave_one_out_scores(40), accuracies)
    np.testing.assert_allclose(regressor.leave_one_out_scores(40), fits)
    np.testing.assert_array_equal(classifier.kneighbors(), reference.kneighbors(own, 40))


@pytest.mark.parametrize("copies", [1, 3])
def test_a_weight_function_sees_the_distances_of_the_k_nearest_rows(data, copies):
    def adaptive(distances):
        return 1 / (1 + distances / (1 + distances.mean(axis=1, keepdims=True))) / np.arange(1, distances.shape[1] + 1)

    X, values, queries = np.tile(data[0], (copies, 1)), np.tile(data[2], copies), data[3]
    ours, peer = (
        kind(7, weights=adaptive).fit(X, values) for kind in (KNeighborsRegressor, theirs.KNeighborsRegressor)
    )
    np.testing.assert_allclose(ours.predict(queries), peer.predict(queries))
    scores = [r2_score(values, peer.set_params(n_neighbors=k).predict(None)) for k in range(1, 8)]
    np.testing.assert_allclose(ours.leave_one_out_scores(7), scores)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "gower"])
def test_a_column_that_was_empty_in_training_changes_nothing(data, metric):
    X, _, _, queries = data
    expected = NearestNeighbors(metric=metric).fit(X).kneighbors(queries)
    model = NearestNeighbors(metric=metric).fit(np.c_[X, np.full(len(X), np.nan)])
    np.testing.assert_allclose(model.kneighbors(np.c_[queries, np.full(len(queries), 1.7e9)]), expected)


@pytest.mark.filterwarnings("error")
def test_huge_targets_do_not_overflow(data):
    X, signs, queries = data[0], np.sign(data[2]), data[3]
    small, huge = (KNeighborsRegressor("auto").fit(X, signs * unit) for unit in (1, 2.0**1023))
    np.testing.assert_array_equal(huge.predict(queries), small.predict(queries) * 2.0**1023)
    np.testing.assert_allclose(huge.loo_scores_, small.loo_scores_)


def test_tied_rows_share_the_remaining_vote():
    model = KNeighborsClassifier(2).fit([[0], [1], [-1], [1], [5]], ["a", "b", "b", "c", "c"])
    np.testing.assert_allclose(model.predict_proba([[0]]), [[1 / 2, 1 / 3, 1 / 6]])


@pytest.mark.parametrize(
    "options", [{}, {"scale": "standard", "weights": "distance"}, {"metric": "gower"}, {"p": np.inf}]
)
def test_predictions_do_not_depend_on_row_order(options):
    rng = np.random.default_rng(1)
    X = pd.DataFrame({name: rng.permutation(np.arange(600) % 3 * 0.1) for name in "abc"}).assign(
        d=rng.choice([*"xyz"], 600)
    )
    X, y = X.mask(rng.random(X.shape) < 0.05), rng.integers(3, size=600)
    order = rng.permutation(600)
    first, second = (KNeighborsClassifier(20, **options).fit(X.iloc[rows], y[rows]) for rows in (order, order[::-1]))
    np.testing.assert_array_equal(first.predict_proba(X), second.predict_proba(X))


def test_auto_takes_the_k_that_refitting_without_each_row_would(data):
    X, labels = data[0][:40], data[1][:40]
    model = KNeighborsClassifier("auto").fit(X, labels)
    refitted = [cross_val_score(KNeighborsClassifier(k), X, labels, cv=LeaveOneOut()).mean() for k in (1, 4, 30)]
    np.testing.assert_allclose(model.loo_scores_[[0, 3, 29]], refitted)
    assert model.n_neighbors_ == 1 + model.loo_scores_.argmax()
    fixed = KNeighborsClassifier(model.n_neighbors_).fit(X, labels)
    np.testing.assert_array_equal(model.predict_proba(data[3]), fixed.predict_proba(data[3]))
    assert len(KNeighborsRegressor("auto").fit(X[:4], [1, 2, 3, 4]).loo_scores_) == 3


def test_gower_by_hand():
    X = pd.DataFrame({"age": [20, 60, None], "job": ["cook", None, "vet"]})
    model = NearestNeighbors(n_neighbors=3, metric="gower", feature_weights={"job": 3}).fit(X)
    queries = pd.DataFrame({"job": ["vet", "unseen"], "age": [30, 50]})
    lengths, found = model.kneighbors(queries)
    assert lengths.tolist() == [[0, 0.75, (0.25 + 3) / 4], [0.25, 0.75, 1]]
    assert found.tolist() == [[2, 1, 0], [1, 0, 2]]


def test_gower_on_adult(reference_data):
    frame = pd.read_parquet(reference_data / "tables" / "adult.parquet")
    X, y = frame.iloc[:, :-1], frame.iloc[:, -1]
    model = KNeighborsClassifier(15, metric="gower").fit(X[:32561], y[:32561])
    assert model.score(X[32561:36000], y[32561:36000]) > 0.82


@pytest.mark.parametrize("kind", [NearestNeighbors, KNeighborsClassifier, KNeighborsRegressor])
def test_a_saved_model_finds_the_same_neighbours(kind, tmp_path):
    X = pd.DataFrame({"age": [20, 60, None, 35], "job": ["cook", None, "vet", "vet"]})
    model = kind(n_neighbors=2, p=np.inf, scale="standard", feature_weights={"job": 3}).fit(X, [0, 1, 1, 0])
    fastmine.save(model, tmp_path / "model.fm")
    np.testing.assert_array_equal(fastmine.load(tmp_path / "model.fm").kneighbors(X), model.kneighbors(X))


def test_the_command_line_scales_unless_told_otherwise():
    assert build("knn", "classification").scale == "standard"
    assert build("knn", "regression", ["scale=none"]).scale is None


def test_it_describes_itself():
    X = pd.DataFrame({"age": [1, 2], "job": ["a", "b"], "id": [7, 8]})
    model = KNeighborsRegressor(2, scale="range", feature_weights=[2, 1, 0]).fit(X, [0, 1])
    assert "Euclidean distance, scaled by range, on: age (weight 2), job" in model.to_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_neighbors": 0}, "n_neighbors must be 'auto' or an integer"),
        ({"n_neighbors": 201}, "n_neighbors = 201 and n_samples_fit = 200"),
        ({"metric": "mahalanobis"}, "metric must be .* not 'mahalanobis'"),
        ({"metric": len}, "metric must be"),
        ({"metric_params": {"V": 1}}, "metric_params must be"),
        ({"p": 0}, "p must be a number above 0"),
        ({"p": 0.001}, "distances overflow"),
        ({"p": 0.01, "metric_params": {"w": {"x0": 1e-5}}}, "nearer to 1"),
        ({"scale": "unit"}, "scale must be"),
        ({"weights": "inverse"}, "weights must be"),
        ({"weights": lambda distances: 0 * distances}, "zero weight"),
        ({"weights": lambda distances: distances[0]}, "one weight"),
        ({"algorithm": "hnsw"}, "algorithm must be"),
        ({"leaf_size": 0}, "leaf_size must be"),
        ({"feature_weights": [1, 2]}, "4 numbers"),
        ({"feature_weights": [1, -1, 1, 1]}, "feature_weights for 'x1'"),
        ({"feature_weights": [0] * 4}, "Every column has weight zero"),
        ({"feature_weights": {"age": 2}}, "feature_weights names 'age'"),
    ],
)
def test_wrong_parameters_are_named(data, options, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsClassifier(**options).fit(*data[:2]).predict(data[3])


@pytest.mark.parametrize(
    "damage",
    [
        {"rows": np.zeros((200, 3))},
        {"targets": np.full(200, -1, np.int32)},
        {"targets": np.full(200, 3, np.int32)},
        {"leaf_size": 0},
    ],
)
def test_damaged_state_is_refused(data, damage):
    def check():
        model.memory_.check_state()
        model.check_state()

    model = KNeighborsClassifier().fit(*data[:2])
    check()
    model.memory_ = dataclasses.replace(model.memory_, **damage)
    with pytest.raises(ValueError, match="training"):
        check()


@pytest.mark.parametrize("code", [-1, 0.5, 2, 1e300])
def test_a_code_of_no_category_is_refused(code):
    memory = KNeighborsClassifier(1).fit(pd.DataFrame({"a": ["x", "y", None]}), [0, 1, 1]).memory_
    memory.check_state()
    memory.rows[0, 0] = code
    with pytest.raises(ValueError, match="training rows are malformed"):
        memory.check_state()


@pytest.mark.parametrize("other", ["date", "duration", "category"])
def test_by_default_no_column_of_a_mixed_table_rules_by_its_units(other):
    rng = np.random.default_rng(0)
    days = pd.to_timedelta(rng.integers(400, size=600), "D")
    others = {"date": pd.Timestamp("2021") + days, "duration": days, "category": rng.choice(list("ab"), 600)}
    X = pd.DataFrame({"share": rng.random(600), "income": rng.normal(0, 1e4, 600), "other": others[other]})
    assert KNeighborsRegressor().fit(X[:500], X.share[:500]).score(X[500:], X.share[500:]) > 0.9
    assert "unscaled" in KNeighborsRegressor(scale=None).fit(X, X.share).to_text()
    assert "unscaled" in KNeighborsRegressor().fit(X.assign(other=X.share > 0.5), X.share).to_text()
