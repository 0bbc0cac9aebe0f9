"""Nearest neighbours: building an index and searching it, together."""

import functools

import numpy as np
import pytest
import sklearn.neighbors
from scipy import spatial

import fastmine
from bench import weka, workloads
from bench.measure import in_fresh_process

K = 10
ALGORITHMS = ("kd_tree", "brute")
SIZES = {"1M-x-3": (1_000_000, 3, 200_000), "200k-x-8": (200_000, 8, 20_000), "100k-x-32": (100_000, 32, 10_000)}
SYNTHETIC = [f"{size}-{layout}" for size in SIZES for layout in ("uniform", "clustered")]
WIDE = [*SYNTHETIC[4:], "fashion"]
LIBRARIES = {"scikit-learn": sklearn.neighbors, "fastmine": fastmine}


def synthetic(n_rows, n_columns, n_queries, layout):
    """Points in the unit cube, or around 100 centres in [-10, 10] with unit normal noise."""
    rng, shape = np.random.default_rng(0), (n_rows + n_queries, n_columns)
    if layout == "uniform":
        return np.split(rng.random(shape), [n_rows])
    centres = rng.uniform(-10, 10, (100, n_columns))
    return np.split(centres[rng.integers(100, size=shape[0])] + rng.normal(size=shape), [n_rows])


@functools.lru_cache(1)
def points(workload, shrink):
    if workload == "fashion":
        data = workloads.fashion(shrink, 60_000)
        return data.X, data.X_test[: 5000 // shrink]
    size, _, layout = workload.rpartition("-")
    n_rows, n_columns, n_queries = SIZES[size]
    return synthetic(n_rows // shrink, n_columns, n_queries // shrink, layout)


def searcher(contestant, X, workload, **options):
    """A function from rows and queries to the numbers of the neighbours, with the contestant's best algorithm."""
    tree = X.shape[1] <= 8 or workload.endswith("clustered")
    if contestant in ("pykdtree", "SciPy") and not tree:
        pytest.skip("a k-d tree reads nearly every row here, and takes minutes")
    if contestant == "pykdtree":
        kdtree = pytest.importorskip("pykdtree.kdtree")
        return lambda X, queries: kdtree.KDTree(X).query(queries, K)[1]
    if contestant == "SciPy":
        return lambda X, queries: spatial.KDTree(X, balanced_tree=False).query(queries, K, workers=-1)[1]
    if contestant == "Faiss":
        faiss = pytest.importorskip("faiss")

        def search(X, queries):
            index = faiss.IndexFlatL2(X.shape[1])
            index.add(X)
            return index.search(queries, K)[1]

        return search
    if contestant != "fastmine":
        options |= {"algorithm": "kd_tree" if tree else "brute", "n_jobs": -1}
    library = LIBRARIES.get(contestant) or pytest.importorskip("sklearnex.neighbors")
    if contestant == "oneDAL" and X.shape[1] > 8:
        options["algorithm"] = "brute"
    return lambda X, queries: library.NearestNeighbors(n_neighbors=K, **options).fit(X).kneighbors(queries)[1]


def race(measure, contestant, workload, X, queries, **options):
    search = searcher(contestant, X, workload, **options)
    found = measure(lambda: search(X, queries))
    table = spatial.distance.cdist(queries[:20], X, options.get("metric", "euclidean"))
    right = np.take_along_axis(table, found[:20].astype(int), 1) <= np.partition(table, K - 1)[:, [K - 1]]
    assert right.mean() >= (1 if contestant == "fastmine" else 0.98)


@pytest.mark.table("neighbors-float64", packages=("pykdtree", "scipy", "scikit-learn", "scikit-learn-intelex"))
@pytest.mark.parametrize("contestant", ["pykdtree", "SciPy", "scikit-learn", "oneDAL", "fastmine"])
@pytest.mark.parametrize("workload", [*SYNTHETIC, "fashion"])
def test_float64(measure, shrink, workload, contestant):
    race(measure, contestant, workload, *points(workload, shrink))


@pytest.mark.table("neighbors-float32", packages=("scikit-learn-intelex", "faiss-cpu"))
@pytest.mark.parametrize("contestant", ["oneDAL", "Faiss", "fastmine"])
@pytest.mark.parametrize("workload", WIDE)
def test_float32(measure, shrink, workload, contestant):
    race(measure, contestant, workload, *(part.astype(np.float32) for part in points(workload, shrink)))


@pytest.mark.table("neighbors-metrics", packages=("scikit-learn",))
@pytest.mark.parametrize("contestant", LIBRARIES)
@pytest.mark.parametrize(("metric", "workload"), [("cityblock", WIDE[0]), ("cityblock", WIDE[1]), ("cosine", WIDE[0])])
def test_metrics(measure, shrink, metric, workload, contestant):
    X, queries = points(workload, shrink)
    race(measure, contestant, workload, X, queries[:: 4 if metric == "cosine" else 1], metric=metric)


@pytest.mark.table("neighbors-gower", packages=(weka.PACKAGE,))
@pytest.mark.parametrize("contestant", ["Weka IBk", "fastmine"])
def test_gower(measure, shrink, contestant):
    """adult"""
    data = workloads.adult(shrink)
    data = data._replace(X_test=data.X_test[:5000], y_test=data.y_test[:5000])
    if contestant == "fastmine":
        model = fastmine.KNeighborsClassifier(K, metric="gower")
        measure.answer(**data.score(measure(lambda: model.fit(data.X, data.y).predict(data.X_test))))
    else:
        search = "weka.core.neighboursearch.LinearNNSearch -A weka.core.ManhattanDistance"
        report = weka.run(data, "lazy.IBk", "-K", K, "-A", search)
        measure.took(report.build_seconds + report.test_seconds)
        measure.answer(accuracy=report.accuracy)
    assert measure.result["answer"]["accuracy"] > 0.8


@functools.lru_cache(len(LIBRARIES))
def classifier(contestant, workload, shrink):
    X = points(workload, shrink)[0]
    return LIBRARIES[contestant].KNeighborsClassifier(K).fit(X, np.arange(len(X)) % 3)


@pytest.mark.table("neighbors-one-query", packages=("scikit-learn",))
@pytest.mark.parametrize("contestant", LIBRARIES)
@pytest.mark.parametrize(
    ("workload", "call"),
    [(workload, call) for workload in [*SYNTHETIC[::2], "fashion"] for call in ("kneighbors", "predict")],
)
def test_one_query(measure, shrink, workload, call, contestant):
    (X, queries), model = points(workload, shrink), classifier(contestant, workload, shrink)
    measure(lambda: getattr(model, call)(queries[:1]))
    np.testing.assert_allclose(model.kneighbors(queries[:1])[0], np.sort(spatial.distance.cdist(queries[:1], X))[:, :K])


@pytest.mark.table("neighbors-auto", against={"the better of the two": ALGORITHMS})
@pytest.mark.parametrize("contestant", [*ALGORITHMS, "fastmine"])
@pytest.mark.parametrize(
    ("columns", "layout"),
    [(columns, layout) for layout in ("uniform", "clustered") for columns in (2, 5, 7, 10, 30, 100, 1000)],
)
def test_auto(measure, shrink, columns, layout, contestant):
    if (contestant, layout) == ("kd_tree", "uniform") and columns > 30:
        pytest.skip("the tree reads nearly every row here, as it does with 30 columns")
    n_rows = min(50_000, 5_000_000 // columns) // shrink
    X, queries = synthetic(n_rows, columns, n_rows // 10, layout)
    race(measure, "fastmine", layout, X, queries, algorithm="auto" if contestant == "fastmine" else contestant)


@pytest.mark.table("neighbors-costs")
@pytest.mark.parametrize("workload", [*SYNTHETIC[::2], "fashion"])
def test_memory(measure, shrink, workload):
    peak, table = in_fresh_process(f"""
import ctypes, fastmine
from bench import measure, test_neighbors
X, queries = test_neighbors.points({workload!r}, {shrink})
work = lambda: fastmine.NearestNeighbors(n_neighbors={K}).fit(X).kneighbors(queries)
work()
ctypes.CDLL(None).malloc_trim(0)
print([measure.peak_bytes(work)[0], X.nbytes])
""")
    measure.answer(input_MB=table / 1e6, peak_MB=peak / 1e6)
