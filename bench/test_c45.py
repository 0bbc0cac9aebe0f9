"""C4.5 beside Weka's J48, and the pruning of fitted trees."""

import numpy as np
import pytest
import sklearn.tree
from sklearn.model_selection import GridSearchCV

import fastmine
from bench import weka, workloads
from bench.tree_contestants import CORES


def with_missing(data):
    return data._replace(X=np.where(np.random.default_rng(0).random(data.X.shape) < 0.05, np.nan, data.X))


WORKLOADS = {
    "agrawal": lambda shrink: workloads.agrawal(shrink, 200_000, as_frame=True),
    "agrawal-with-missing": lambda shrink: with_missing(workloads.agrawal(shrink, 200_000)),
    "adult": workloads.adult,
    "letter": workloads.letter,
    "shuttle": workloads.shuttle,
}


@pytest.mark.table("c45-fit", packages=(weka.PACKAGE,))
@pytest.mark.parametrize("contestant", ["Weka J48", "fastmine"])
@pytest.mark.parametrize("workload", WORKLOADS)
def test_fit(measure, shrink, workload, contestant):
    data = WORKLOADS[workload](shrink)
    if contestant == "fastmine":
        model = measure(lambda: fastmine.C45Classifier(min_gap=1e-5, rare_categories="keep").fit(data.X, data.y))
        measure.answer(leaves=model.get_n_leaves(), **data.score(model.predict(data.X_test)))
        if peer := measure.of("Weka J48"):
            assert measure.result["answer"] == pytest.approx({name: peer[name] for name in ("leaves", "accuracy")})
    else:
        report = weka.run(data, "trees.J48")
        measure.took(report.build_seconds)
        measure.answer(leaves=int(report.figure("Number of Leaves")), accuracy=report.accuracy)
    assert measure.result["answer"]["accuracy"] > 0.8


ENSEMBLES = {"Bagging": ("BaggingClassifier", {}), "AdaBoostM1": ("AdaBoostClassifier", {"algorithm": "M1"})}


@pytest.mark.table("c45-ensembles", packages=(weka.PACKAGE,))
@pytest.mark.parametrize("contestant", ["Weka", "fastmine"])
@pytest.mark.parametrize("scheme", ENSEMBLES)
def test_ensembles(measure, shrink, scheme, contestant):
    data = workloads.adult(4 * shrink)
    if contestant == "fastmine":
        name, options = ENSEMBLES[scheme]
        model = getattr(fastmine, name)(fastmine.C45Classifier(), n_estimators=10, random_state=0, **options)
        measure.answer(**data.score(measure(lambda: model.fit(data.X, data.y)).predict(data.X_test)))
        if peer := measure.of("Weka"):
            assert measure.result["answer"]["accuracy"] > peer["accuracy"] - 0.015
    else:
        slots = ("-num-slots", CORES) if scheme == "Bagging" else ()
        report = weka.run(data, f"meta.{scheme}", "-I", 10, *slots, "-W", "weka.classifiers.trees.J48")
        measure.took(report.build_seconds)
        measure.answer(accuracy=report.accuracy)
    assert measure.result["answer"]["accuracy"] > 0.75


@pytest.mark.table("pruning")
@pytest.mark.parametrize("method", ["unpruned", "cost_complexity", "reduced_error", "pessimistic", "mdl"])
def test_methods(measure, shrink, method):
    data = workloads.agrawal(shrink, 150_000)
    cut = len(data.y) * 2 // 3
    train, held_out = (data.X[:cut], data.y[:cut]), (data.X[cut:], data.y[cut:])
    model = full = fastmine.DecisionTreeClassifier().fit(*train)
    if method != "unpruned":
        rows = {"cost_complexity": train, "reduced_error": held_out}.get(method, ())
        model = measure(lambda: full.pruned(method, *rows))
        assert model.score(data.X_test, data.y_test) > full.score(data.X_test, data.y_test)
    measure.answer(leaves=model.get_n_leaves(), **data.score(model.predict(data.X_test)))


@pytest.mark.table("pruning-alpha", packages=("scikit-learn",))
@pytest.mark.parametrize("contestant", ["scikit-learn", "fastmine"])
def test_alpha(measure, shrink, contestant):
    """agrawal, 10,000 rows, 10 folds"""
    data = workloads.agrawal(shrink, 10_000)
    rows = data.X, data.y

    def by_grid():
        tree = sklearn.tree.DecisionTreeClassifier(random_state=0)
        alphas = tree.cost_complexity_pruning_path(*rows).ccp_alphas
        grid = {"ccp_alpha": np.geomspace(alphas[alphas > 0][0], alphas[-1], 10)}
        return GridSearchCV(tree, grid, cv=10, n_jobs=-1).fit(*rows).best_estimator_

    def by_path():
        return fastmine.DecisionTreeClassifier().fit(*rows).pruned("cost_complexity", *rows)

    model = measure(by_path if contestant == "fastmine" else by_grid, compiles=True)  # the peer starts its workers
    measure.answer(leaves=int(model.get_n_leaves()), **data.score(model.predict(data.X_test)))
    assert measure.result["answer"]["accuracy"] > 0.85
