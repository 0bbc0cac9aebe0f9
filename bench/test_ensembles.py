"""Forests, bagging and boosting."""

import functools
import tracemalloc

import pytest
import sklearn.ensemble

import fastmine
from bench import workloads
from bench.tree_contestants import CORES, coded

CONTESTANTS = ["scikit-learn", "oneDAL", "fastmine"]
PEERS = {
    "packages": ("scikit-learn", "scikit-learn-intelex"),
    "against": {"scikit-learn": ["scikit-learn"], "oneDAL (binned)": ["oneDAL"]},
}
WORKLOADS = {
    "agrawal-100k": functools.partial(workloads.agrawal, n_rows=100_000),
    "flights-39k": lambda shrink: workloads.flights(8 * shrink),
    "classification-50k": lambda shrink: workloads.classification(4 * shrink),
    "fashion": workloads.fashion,
    "adult": workloads.adult,
    "letter": workloads.letter,
}
JOBS = {"forest-100": ("RandomForest", 100), "bagging-50": ("Bagging", 50), "adaboost-100": ("AdaBoost", 100)}
_fitted = {}  # by `test_fit`, for `test_predict`


def build(contestant, job, data):
    """The model, and a function that gives it a table in the form that it takes."""
    kind, n_members = JOBS[job]
    library = {"scikit-learn": sklearn.ensemble, "fastmine": fastmine}.get(contestant)
    if contestant == "oneDAL":
        if kind != "RandomForest":
            pytest.skip("oneDAL has only forests")
        library = pytest.importorskip("sklearnex.ensemble")
    model = getattr(library, kind + ("Classifier" if data.n_classes else "Regressor"))(
        n_estimators=n_members, random_state=0
    )
    if "n_jobs" in model.get_params():
        model.set_params(n_jobs=CORES)
    return model, (lambda X: X) if contestant == "fastmine" else lambda X: coded(X, data.X)


@pytest.mark.table("ensemble-fit", **PEERS)
@pytest.mark.parametrize("contestant", CONTESTANTS)
@pytest.mark.parametrize(
    ("job", "workload"),
    [*(("forest-100", name) for name in WORKLOADS), ("bagging-50", "agrawal-100k"), ("adaboost-100", "agrawal-100k")],
)
def test_fit(measure, shrink, job, workload, contestant):
    if contestant == "scikit-learn" and workload in ("classification-50k", "fashion"):
        pytest.skip("it takes several times as long as oneDAL here")
    data = WORKLOADS[workload](shrink)
    model, prepare = build(contestant, job, data)
    measure(lambda: model.fit(prepare(data.X), data.y))
    [(name, score)] = data.score(model.predict(prepare(data.X_test))).items()
    measure.answer(**{name: score})
    assert contestant != "oneDAL" or hasattr(model, "_onedal_estimator"), "the fit fell back to scikit-learn"
    if contestant == "fastmine" and (peer := measure.of("scikit-learn") or measure.of("oneDAL")):
        assert score > peer[name] - 0.006
    if (job, workload) == ("forest-100", "agrawal-100k"):
        _fitted[contestant] = model


def fitted_forest(contestant, shrink):
    data = WORKLOADS["agrawal-100k"](shrink)
    if contestant not in _fitted:
        _fitted[contestant] = build(contestant, "forest-100", data)[0].fit(data.X, data.y)
    return _fitted[contestant], data


@pytest.mark.table("ensemble-predict", **PEERS)
@pytest.mark.parametrize("contestant", CONTESTANTS)
@pytest.mark.parametrize("rows", [100_000, 1000, 1])
def test_predict(measure, shrink, rows, contestant):
    model, data = fitted_forest(contestant, shrink)
    if contestant == "scikit-learn":
        model.set_params(n_jobs=CORES if rows > 1000 else 1)  # its threads slow a small job down
    predicted = measure(lambda: model.predict(data.X_test[:rows]))
    measure.answer(accuracy=float((predicted == data.y_test[:rows]).mean()))
    assert rows == 1 or (predicted == data.y_test[:rows]).mean() > 0.9


@pytest.mark.table("ensemble-size")
@pytest.mark.parametrize("workload", ["agrawal-100k", "flights-39k", "adult", "letter"])
def test_size(measure, shrink, tmp_path, workload):
    data, path = WORKLOADS[workload](shrink), tmp_path / "forest.fm"
    model = build("fastmine", "forest-100", data)[0].set_params(n_estimators=20).fit(data.X, data.y)
    model.predict(data.X_test)  # loads the kernels
    fastmine.save(model, path)
    tracemalloc.start()
    loaded = fastmine.load(path)
    loaded.predict(data.X_test)
    in_use = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    n_nodes = sum(member.tree_.node_count for member in loaded.estimators_)
    measure.answer(nodes=n_nodes, **{"in use": in_use / n_nodes, "on disk": path.stat().st_size / n_nodes})
