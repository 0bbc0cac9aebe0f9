"""Decision trees: fitting, predicting, memory and start-up."""

import functools

import numpy as np
import pytest
import sklearn.tree
from sklearn.datasets import load_iris

import fastmine
from bench import workloads
from bench.measure import in_fresh_process
from bench.tree_contestants import BINNED, CONTESTANTS, EXACT, cart
from fastmine.reference import tree as reference

LARGE = ["agrawal", "classification", "flights", "fashion"]
DEPTHS = {"depth-12": 12, "full": None}
LIBRARIES = {"scikit-learn": sklearn.tree, "fastmine": fastmine}
PEERS = {
    "packages": ("scikit-learn", "ydf", "xgboost-cpu", "lightgbm", "scikit-learn-intelex"),
    "against": {"the fastest exact": list(EXACT), "the fastest binned": list(BINNED)},
}


def race(measure, contestant, data, depth):
    fit, judge = CONTESTANTS[contestant](data, depth)
    leaves, predicted = judge(measure(fit))
    measure.answer(leaves=int(leaves), **data.score(predicted))
    [(name, score)] = data.score(predicted).items()
    assert score > (1 / data.n_classes if data.n_classes else 0), "no better than a guess"
    if contestant == "fastmine" and (peer := measure.of("scikit-learn")):
        assert score > peer[name] - 0.015


@pytest.mark.table("tree-fit", **PEERS)
@pytest.mark.parametrize("contestant", CONTESTANTS)
@pytest.mark.parametrize(("workload", "depth"), [(workload, depth) for workload in LARGE for depth in DEPTHS])
def test_fit_large(measure, shrink, workload, depth, contestant):
    race(measure, contestant, getattr(workloads, workload)(shrink), DEPTHS[depth])


@pytest.mark.table("tree-fit-small", **PEERS)
@pytest.mark.parametrize("contestant", CONTESTANTS)
@pytest.mark.parametrize("workload", ["adult", "letter", "shuttle"])
def test_fit_small(measure, workload, contestant):
    race(measure, contestant, getattr(workloads, workload)(), None)


@pytest.mark.table("tree-monotonic", packages=("scikit-learn",), against={"scikit-learn": ["scikit-learn"]})
@pytest.mark.parametrize("contestant", LIBRARIES)
@pytest.mark.parametrize("constrained", ["2 of 20 columns", "all 20 columns"])
@pytest.mark.parametrize("task", ["Classifier", "Regressor"])
def test_monotonic(measure, shrink, task, constrained, contestant):
    rng, n_rows = np.random.default_rng(0), 100_000 // shrink
    X = rng.normal(size=(2 * n_rows, 20)).astype(np.float32)
    y = X[:, 0] + np.sin(3 * X[:, 0]) - X[:, 1] + X[:, 2] * X[:, 3] + rng.normal(size=len(X))
    y = y > 0 if task == "Classifier" else y
    signs = [1, -1] * 10 if constrained.startswith("all") else [1, -1] + [0] * 18
    model = getattr(LIBRARIES[contestant], "DecisionTree" + task)(monotonic_cst=signs, random_state=0)
    measure(lambda: model.fit(X[:n_rows], y[:n_rows]))
    measure.answer(leaves=int(model.get_n_leaves()), score=(score := model.score(X[n_rows:], y[n_rows:])))
    if contestant == "fastmine" and (peer := measure.of("scikit-learn")):
        assert score > peer["score"] - 0.03


@pytest.mark.table("tree-reference", against={"the reference": ["reference"]})
@pytest.mark.parametrize("contestant", ["reference", "fastmine"])
@pytest.mark.parametrize("workload", ["agrawal", "flights"])
def test_reference(measure, workload, contestant):
    data = getattr(workloads, workload)(1000)
    model = cart(fastmine, data, 12)
    if contestant == "reference":
        root = measure(lambda: reference.grow(data.X, data.y, criterion=model.criterion, max_depth=12))
        sizes = [len(node.rows) for node in root.preorder()]
    else:
        sizes = measure(lambda: model.fit(data.X, data.y)).tree_.n_node_samples.tolist()
    measure.answer(nodes=len(sizes), rows_in_all_nodes=sum(sizes))
    if twin := contestant == "fastmine" and measure.of("reference"):
        assert (twin["nodes"], twin["rows_in_all_nodes"]) == (len(sizes), sum(sizes))


def time_variant(measure, data, baseline, **parameters):
    """Times a tree of depth 12, and compares it with the row `baseline`."""
    model = measure(lambda: cart(fastmine, data, 12, **parameters).fit(data.X, data.y))
    if first := measure.result if measure.case.row == baseline else measure.of(row=baseline):
        measure.answer(relative_time=round(measure.result["seconds"] / first["seconds"], 2))
    measure.answer(cuts_evaluated=int(model.n_cuts_evaluated_), leaves=int(model.get_n_leaves()))
    measure.answer(**data.score(model.predict(data.X_test)))


@pytest.mark.table("tree-criteria")
@pytest.mark.parametrize(
    ("workload", "criterion"),
    [(workload, criterion) for workload in LARGE[:2] for criterion in ("entropy", "gini", "gain_ratio", "distance")]
    + [("fashion", "entropy"), ("fashion", "gini"), ("flights", "squared_error"), ("flights", "sdr")],
)
def test_criteria(measure, shrink, workload, criterion):
    data = getattr(workloads, workload)(shrink)
    time_variant(measure, data, f"{workload}, {'entropy' if data.n_classes else 'squared_error'}", criterion=criterion)


@pytest.mark.table("tree-searches")
@pytest.mark.parametrize(
    ("workload", "search"),
    [(workload, search) for workload in LARGE[:2] for search in ("all", "boundary", "skip", "auto")],
)
def test_searches(measure, shrink, workload, search):
    time_variant(measure, getattr(workloads, workload)(shrink), f"{workload}, all", split_search=search)
    if exhaustive := search != "all" and measure.of(row=f"{workload}, all"):
        assert all(measure.result["answer"][figure] == exhaustive[figure] for figure in ("leaves", "accuracy"))


@functools.cache
def learnt(contestant, depth, shrink):
    data = workloads.agrawal(shrink)
    n_learnt = len(data.y) // 5
    return cart(LIBRARIES[contestant], data, DEPTHS[depth]).fit(data.X[:n_learnt], data.y[:n_learnt])


@pytest.mark.table("tree-predict", packages=("scikit-learn",))
@pytest.mark.parametrize("contestant", LIBRARIES)
@pytest.mark.parametrize(("rows", "depth"), [(rows, depth) for rows in ("1M-rows", "one-row") for depth in DEPTHS])
def test_predict(measure, shrink, rows, depth, contestant):
    data, model = workloads.agrawal(shrink), learnt(contestant, depth, shrink)
    X = data.X if rows == "1M-rows" else data.X[:1]
    predicted = measure(lambda: model.predict(X))
    measure.answer(leaves=int(model.get_n_leaves()), **data.score(model.predict(data.X_test)))
    assert len(predicted) == len(X)
    assert measure.result["answer"]["accuracy"] > 0.85


@pytest.mark.table("tree-fit-tiny", packages=("scikit-learn",))
@pytest.mark.parametrize("contestant", LIBRARIES)
@pytest.mark.parametrize("form", ["iris-array", "iris-frame"])
def test_fit_tiny(measure, form, contestant):
    X, y = load_iris(return_X_y=True, as_frame=form == "iris-frame")
    model = measure(lambda: LIBRARIES[contestant].DecisionTreeClassifier().fit(X, y))
    measure.answer(leaves=int(model.get_n_leaves()))
    assert model.score(X, y) == 1


@pytest.mark.table("tree-memory")
@pytest.mark.parametrize(("workload", "depth"), [(workload, depth) for workload in LARGE for depth in DEPTHS])
def test_memory(measure, shrink, workload, depth):
    peak, tree, table = in_fresh_process(f"""
import ctypes, pickle, fastmine
from bench import measure, tree_contestants, workloads
data = workloads.{workload}({shrink})
model = tree_contestants.cart(fastmine, data, {DEPTHS[depth]}).fit(data.X, data.y)
model = tree_contestants.cart(fastmine, data, {DEPTHS[depth]})
ctypes.CDLL(None).malloc_trim(0)  # or the fit could reuse, unseen, what the warm-up has freed
peak, _ = measure.peak_bytes(lambda: model.fit(data.X, data.y))
print([peak, len(pickle.dumps(model)), data.X.nbytes])
""")
    measure.answer(input_MB=table / 1e6, peak_MB=peak / 1e6, tree_MB=tree / 1e6)
    measure.answer(working_memory_over_input=round((peak - tree) / table, 2))


@pytest.mark.table("tree-scaling")
@pytest.mark.parametrize(("rows", "depth"), [(rows, depth) for rows in ("1M", "10M") for depth in DEPTHS])
def test_scaling(measure, shrink, rows, depth):
    data = workloads.agrawal(shrink, {"1M": 10**6, "10M": 10**7}[rows])
    model = measure(lambda: cart(fastmine, data, DEPTHS[depth]).fit(data.X, data.y))
    if smaller := rows == "10M" and measure.of(row=f"1M, {depth}"):
        measure.answer(time_over_1M=round(measure.result["seconds"] / smaller["seconds"], 1))
    measure.answer(leaves=int(model.get_n_leaves()), **data.score(model.predict(data.X_test)))
