"""Shapley values against their definition, and against the answers that they must add up to."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.tree import DecisionTreeRegressor as TheirTree

import fastmine
from fastmine.reference import shapley as reference


def raw_table(seed, n_rows=120, n_classes=3):
    """Numbers and text with holes, and a target that depends on them jointly."""
    rng = np.random.default_rng(seed)
    a, b, kind, shade = rng.normal(size=n_rows), rng.integers(6, size=n_rows), *rng.integers(4, size=(2, n_rows))
    values = a * (kind - 1) + b * (shade > 1) + rng.normal(size=n_rows) / 2
    X = pd.DataFrame({"a": a, "b": b, "kind": np.array(list("pqrs"))[kind], "shade": np.array(list("wxyz"))[shade]})
    classes = np.array(list("ABC"))[pd.qcut(values, n_classes, labels=False)]
    return X.mask(rng.random(X.shape) < 0.1), values, classes


def queries(seed, n_rows):
    X = raw_table(seed + 100, n_rows)[0]
    X.loc[0, "kind"], X.loc[1, "a"] = "unseen", np.nan
    return X


def fitted(model, seed, n_classes=3):
    X, values, classes = raw_table(seed, n_classes=n_classes)
    return clone(model).fit(X, classes if is_classifier(model) else values)


TREES = [
    fastmine.DecisionTreeRegressor(max_leaf_nodes=30),
    fastmine.DecisionTreeClassifier(class_weight="balanced"),
    fastmine.C45Classifier(prune=False, min_samples_leaf=1),
    fastmine.ID3Classifier(),
    fastmine.CHAIDClassifier(),
    fastmine.ID4Classifier(),
]


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("learner", TREES, ids=lambda model: type(model).__name__)
def test_a_tree_has_the_values_of_the_definition(learner, seed):
    model, X = fitted(learner, seed), queries(seed, 6)
    rows = model._query_table(X).block(slice(None))
    expected = np.array([reference.shap_values(model.tree_, row) for row in rows])
    np.testing.assert_allclose(model.shap_values(X).reshape(expected.shape), expected, atol=1e-13)
    np.testing.assert_allclose(model.expected_value_, reference.expectation(model.tree_, rows[0], ()), atol=1e-13)


@pytest.mark.kernels
def test_boosted_trees_of_different_depths_have_the_values_of_the_definition():
    model = fitted(fastmine.HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=12), 0)
    X = queries(0, 3)
    rows = model._query_table(X).block(slice(None))
    by_tree = np.array([[reference.shap_values(tree, row)[:, 0] for tree in model.trees_] for row in rows])
    expected = by_tree.reshape(3, 3, 3, 4).sum(axis=1).transpose(0, 2, 1)
    np.testing.assert_allclose(model.shap_values(X), expected, atol=1e-13)


@pytest.mark.parametrize("n_classes", [1, 2, 3])
@pytest.mark.parametrize(
    ("learner", "method"),
    [
        (fastmine.C45Classifier(), "predict_proba"),
        (fastmine.ID5RClassifier(), "predict_proba"),
        (fastmine.SLIQClassifier(max_depth=4), "predict_proba"),
        (fastmine.RandomForestClassifier(5, random_state=0), "predict_proba"),
        (fastmine.RandomForestRegressor(5, random_state=0), "predict"),
        (fastmine.BaggingClassifier(fastmine.C45Classifier(), 4, max_features=3, random_state=0), "predict_proba"),
        (fastmine.BaggingClassifier(fastmine.ID3Classifier(), 4, max_samples=5, random_state=0), "predict_proba"),
        (
            fastmine.AdaBoostClassifier(fastmine.DecisionTreeClassifier(max_depth=3), n_estimators=5),
            "decision_function",
        ),
        (fastmine.HistGradientBoostingClassifier(max_iter=5), "decision_function"),
        (fastmine.HistGradientBoostingRegressor(max_iter=5), "predict"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_values_add_up_to_the_output(learner, method, n_classes):
    model, X = fitted(learner, 0, n_classes), queries(0, 150)
    values, output = model.shap_values(X[X.columns[::-1]]), getattr(model, method)(X)
    assert values.shape == (150, 4, *output.shape[1:])
    assert model.expected_value_.shape == (output.shape[1:] or (1,))
    np.testing.assert_allclose(values.sum(axis=1) + model.expected_value_, output, atol=1e-12)


def test_values_add_up_where_constraints_clip_the_nodes():
    model, X = fitted(fastmine.RandomForestClassifier(3, monotonic_cst={"a": -1}, random_state=0), 0, 2), queries(0, 50)
    np.testing.assert_allclose(
        model.shap_values(X).sum(axis=1) + model.expected_value_, model.predict_proba(X), atol=1e-12
    )


def test_a_bagged_model_has_the_mean_of_its_members_values():
    model, X = fitted(fastmine.BaggingRegressor(n_estimators=4, max_features=2, random_state=0), 0), queries(0, 20)
    total = np.zeros(X.shape)
    for member, columns in zip(model.estimators_, model.estimators_features_, strict=True):
        total[:, columns] += member.shap_values(X.iloc[:, columns])
    np.testing.assert_allclose(model.shap_values(X), total / 4, atol=1e-13)


@pytest.mark.kernels
def test_a_path_of_150_columns_loses_no_precision():
    """The tree is the AND of all the columns. Its values for the row of ones have a formula, as a sum of positives."""
    n = 150
    X, y = np.vstack([1 - np.eye(n), np.ones(n)]), np.arange(n + 1) == n
    model = fastmine.DecisionTreeRegressor().fit(X, y.astype(float))
    assert model.get_depth() == n
    values = model.shap_values(X)
    np.testing.assert_allclose(values.sum(axis=1) + model.expected_value_, y, atol=1e-13)

    columns, shares = model.tree_.feature[model.tree_.feature >= 0], np.arange(n, 0, -1) / np.arange(n + 1, 1, -1)
    for depth in (0, n // 2, n - 1):
        mean_by_size = np.ones(1)  # over the sets of unknown columns of each size, the mean product of their shares
        for count, share in enumerate(np.delete(shares, depth), 1):
            with_it = np.arange(count + 1) / count
            mean_by_size = (1 - with_it) * np.append(mean_by_size, 0) + with_it * share * np.append(0, mean_by_size)
        assert values[n, columns[depth]] == pytest.approx((1 - shares[depth]) * mean_by_size.mean(), rel=1e-11)


def test_threads_and_batches_change_no_bit():
    model, X = fitted(fastmine.RandomForestRegressor(20, random_state=0, n_jobs=1), 0), queries(0, 3000)
    values = model.shap_values(X)
    np.testing.assert_array_equal(model.set_params(n_jobs=3).shap_values(X), values)
    np.testing.assert_array_equal(model.shap_values(X[1234:1235]), values[1234:1235])


def test_memory_is_the_result_and_a_small_workspace():
    X = np.random.default_rng(0).random((100_000, 8))
    model = fastmine.RandomForestClassifier(2, max_depth=4, n_jobs=1).fit(X[:500], X[:500, 0] > X[:500, 1])
    model.shap_values(X[:1])
    tracemalloc.start()
    try:
        result = model.shap_values(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < result.nbytes + 500_000


@pytest.mark.parametrize(
    ("learner", "reason"),
    [
        (fastmine.ModelTreeRegressor("m5"), "ModelTreeRegressor .* leaves hold equations"),
        (fastmine.BaggingRegressor(fastmine.ModelTreeRegressor("m5"), 2), "fastmine's ModelTreeRegressor"),
        (fastmine.BaggingRegressor(TheirTree(), 2), "sklearn's DecisionTreeRegressor"),
        (fastmine.AdaBoostRegressor(n_estimators=2), "median"),
        (fastmine.AdaBoostClassifier(fastmine.C45Classifier(), n_estimators=2), "C4.5"),
    ],
)
def test_what_is_no_sum_of_trees_is_refused_by_name(learner, reason):
    X = np.random.default_rng(0).random((40, 2))
    model = clone(learner).fit(X, (X[:, 0] > 0.5) * 1)
    assert not hasattr(model, "expected_value_")
    with pytest.raises(ValueError, match=reason):
        model.shap_values(X)


def test_bad_input_is_refused():
    with pytest.raises(NotFittedError):
        fastmine.RandomForestRegressor().shap_values([[0]])
    model, X = fitted(fastmine.RandomForestRegressor(2), 0), queries(0, 5)
    with pytest.raises(ValueError, match="'a' holds infinity"):
        model.shap_values(X.assign(a=np.inf))
    with pytest.raises(ValueError, match="shade"):
        model.shap_values(X.drop(columns="shade"))
