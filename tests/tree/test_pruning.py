"""`pruned`, beside the reference's recursion and scikit-learn's cost-complexity pruning."""

import numpy as np
import pytest
import sklearn.tree
from sklearn.model_selection import KFold

import fastmine
from fastmine import C45Classifier, DecisionTreeClassifier, DecisionTreeRegressor
from fastmine.reference.pruning import cheapest, estimated_errors
from tests.tree.made_tables import made_table

pytestmark = pytest.mark.kernels

LEARNERS = {"cart": DecisionTreeClassifier(), "c45": C45Classifier(prune=False), "numbers": DecisionTreeRegressor()}


def grown(learner, seed):
    """A model, its training rows, and held-out ones."""
    X, y, weights = made_table(seed, 600)
    y = y.codes + (np.random.default_rng(seed).normal(size=600) if learner == "numbers" else 0)
    weights = np.ones(600) if weights is None else weights
    train, held_out = ((X[part], y[part], weights[part]) for part in (slice(400), slice(400, None)))
    return LEARNERS[learner].fit(*train), train, held_out


def assert_cheapest(model, pruned, as_leaf, **options):
    tree = model.tree_
    children = [np.flatnonzero(tree.parent == node).tolist() for node in range(tree.node_count)]
    leaves = cheapest(children, as_leaf, **options)[1]
    for name in ("depth", "value", "weighted_n_node_samples"):
        np.testing.assert_array_equal(
            getattr(pruned.tree_, name)[pruned.tree_.feature < 0], getattr(tree, name)[leaves]
        )


def training_errors(tree):
    return tree.weighted_n_node_samples * (1 - tree.value[:, 0].max(axis=1))


def test_the_confidence_limit_of_the_textbook():
    assert estimated_errors(6, 0, 0.25) / 6 == pytest.approx(0.206299, abs=1e-6)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("learner", ["cart", "c45"])
def test_pessimistic_and_mdl(learner, seed):
    model, _, _ = grown(learner, seed)
    tree, confidence = model.tree_, [0.25, 0.05][seed % 2]
    errors = training_errors(tree)
    estimates = [estimated_errors(*pair, confidence) for pair in zip(tree.weighted_n_node_samples, errors, strict=True)]
    assert_cheapest(model, model.pruned("pessimistic", confidence=confidence), estimates, margin=0.1)
    tests = [1 + (np.log(np.sum(tree.feature == f)) if f >= 0 and tree.nominal[f] else 1) for f in tree.feature]
    assert_cheapest(model, model.pruned("mdl"), 1 + errors, of_test=tests)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("learner", LEARNERS)
def test_reduced_error_and_a_given_alpha(learner, seed):
    model, _, (X, y, weights) = grown(learner, seed)
    tree = model.tree_
    if learner == "numbers":
        misses = (y[:, None] - tree.value.ravel()) ** 2
    else:
        misses = y[:, None] != model.classes_[tree.best_class]
    losses = weights @ (model.decision_path(X).toarray() * misses)
    assert_cheapest(model, model.pruned("reduced_error", X, y, weights), losses)
    costs = tree.impurity * tree.weighted_n_node_samples / tree.weighted_n_node_samples[0]
    assert_cheapest(model, model.pruned("cost_complexity", alpha=0.00437), costs + 0.00437)


@pytest.mark.parametrize("learner", LEARNERS)
def test_cross_validated_losses_are_those_of_pruned_folds(learner):
    X, y, weights = made_table(3, 200)
    X, y, folds = X.dropna(), y.codes[X.notna().all(axis=1)], KFold(3)
    weights = weights[: len(y)]
    model = LEARNERS[learner].fit(X, y, weights).pruned("cost_complexity", X, y, weights, cv=folds)
    alphas = model.cv_alphas_
    losses = np.zeros(len(alphas))
    for train, test in folds.split(X):
        fold = LEARNERS[learner].fit(X.iloc[train], y[train], weights[train])
        for index, alpha in enumerate([*np.sqrt(alphas[1:] * alphas[:-1]), 1e9]):
            misses = fold.pruned("cost_complexity", alpha=alpha).predict(X.iloc[test]) - y[test]
            losses[index] += weights[test] @ (misses**2 if learner == "numbers" else misses != 0)
    assert len(alphas) > 3
    np.testing.assert_allclose(model.cv_losses_, losses / weights.sum())
    assert model.ccp_alpha_ == alphas[np.isclose(losses, losses.min(), rtol=1e-10)][-1]


def test_the_chosen_alpha_gives_the_same_tree_in_scikit_learn():
    rng = np.random.default_rng(0)
    X = rng.integers(10**6, size=(500, 3))
    y = np.sin(X[:, 0] / 1e5) + rng.normal(size=500) / 2
    model = DecisionTreeRegressor().fit(X, y).pruned("cost_complexity", X, y)
    peer = sklearn.tree.DecisionTreeRegressor(ccp_alpha=model.ccp_alpha_ * (1 + 1e-9)).fit(X, y)
    assert 2 < model.get_n_leaves() == peer.get_n_leaves()
    np.testing.assert_allclose(model.predict(X), peer.predict(X))


def test_each_method_removes_noise_and_leaves_the_original_alone(tmp_path):
    X, y = fastmine.datasets.make_agrawal(8000, 2, flip=0.1, random_state=0)
    train, held_out, test = ((X[rows], y[rows]) for rows in (slice(3000), slice(3000, 5000), slice(5000, None)))
    model = DecisionTreeClassifier().fit(*train)
    text = model.to_text()
    for method, rows in {"cost_complexity": train, "reduced_error": held_out, "pessimistic": (), "mdl": ()}.items():
        fastmine.save(model.pruned(method, *rows), tmp_path / "pruned.fm")
        assert fastmine.load(tmp_path / "pruned.fm").score(*test) > model.score(*test) + 0.03
    assert model.to_text() == text
    sizes = [model.pruned("cost_complexity", *train, standard_errors=k).get_n_leaves() for k in (0, 10)]
    assert sizes[0] > sizes[1]


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_reduced_error_does_not_depend_on_the_unit(scale):
    rng = np.random.default_rng(0)
    X = rng.random((400, 1))
    y = X[:, 0] + rng.normal(size=400) / 10
    plain, scaled = (
        DecisionTreeRegressor().fit(X[:200], target[:200]).pruned("reduced_error", X[200:], target[200:])
        for target in (y, y * scale)
    )
    assert 1 < plain.get_n_leaves() == scaled.get_n_leaves() < 100


ROWS = [[0], [1], [2], [3]], [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["shears"], {}, "method must be"),
        (["mdl"], {"confidence": 0.1}, "no option 'confidence'"),
        (["mdl", *ROWS], {}, "Leave out X"),
        (["pessimistic"], {"confidence": 0.9}, "confidence must be"),
        (["reduced_error"], {}, "pass X and y"),
        (["reduced_error", ROWS[0], list("aabb")], {}, "none of the classes"),
        (["reduced_error", ROWS[0], [0, 1]], {}, "4 rows but y has 2"),
        (["cost_complexity"], {}, "needs the training rows"),
        (["cost_complexity", *ROWS], {"alpha": 0.1}, "Leave out X"),
        (["cost_complexity", *ROWS], {"cv": 5}, "at most the number of rows"),
    ],
)
def test_mistakes_are_named(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        DecisionTreeClassifier().fit(*ROWS).pruned(*arguments, **options)


def test_counting_methods_refuse_a_regression_tree():
    with pytest.raises(ValueError, match="regression tree"):
        DecisionTreeRegressor().fit(*ROWS).pruned("pessimistic")


@pytest.mark.parametrize("method", ["pessimistic", "mdl"])
def test_weights_that_add_up_to_one_count_as_rows(method):
    X, y = fastmine.datasets.make_agrawal(1000, 2, flip=0.1, random_state=0)
    plain, light = (DecisionTreeClassifier().fit(X, y, weight).pruned(method) for weight in (None, 0.001))
    assert light.get_n_leaves() == plain.get_n_leaves() > 1


def test_a_tree_whose_leaves_are_not_means_refuses_pruning():
    class Modelled(DecisionTreeRegressor):
        def predict(self, X):
            return 2 * super().predict(X)

    with pytest.raises(ValueError, match="by their means"):
        Modelled().fit(*ROWS).pruned("reduced_error", *ROWS)
