import math

import numpy as np
import pandas as pd
import pytest
from scipy import special

from fastmine import BayesianNetwork
from fastmine.reference import networks as reference

pytestmark = pytest.mark.kernels
THREE_ROWS = pd.DataFrame({"A": [None, 1, 0], "B": [1, 1, 0]})
NINE_TO_ONE = pd.DataFrame({"coin": [0] * 9 + [1]})


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 0.9),
        ({"method": "mle"}, 0.9),
        ({"method": "gradient"}, 0.9),  # the often printed rule ends at 0.75
        ({"method": "bayes"}, 10 / 12),
        ({"method": "bayes", "prior": {"coin": [1, 9]}}, 0.5),
    ],
)
def test_one_coin(options, expected):
    assert BayesianNetwork(NINE_TO_ONE).fit(NINE_TO_ONE, **options).tables["coin"][0] == pytest.approx(expected)


def test_counting_agrees_with_the_reference(small):
    case = small(1)
    rows, frame = case.rows(300)
    expected = reference.em_step(case.parents, case.tables, rows, prior=2)
    for found, table in zip(case.network.fit(frame, "bayes", prior=2).tables.values(), expected, strict=True):
        np.testing.assert_allclose(found, table)


def test_parents_that_no_row_has_get_a_uniform_row(pair):
    assert pair.fit(pd.DataFrame({"A": [0], "B": [1]}), "mle").tables["B"].tolist() == [[0, 1], [0.5, 0.5]]
    assert pair.fit(pd.DataFrame({"A": [0], "B": [1]})).tables["B"].tolist() == [[0.25, 0.75], [0.5, 0.5]]


def test_one_step_of_em(pair):
    assert pair.log_likelihood(THREE_ROWS) == pytest.approx(-2.525729)
    tables = pair.fit(THREE_ROWS, method="em", max_iter=1).tables
    assert [tables["A"][1], *tables["B"][:, 1]] == pytest.approx([0.6, 1 / 6, 1])


@pytest.mark.parametrize("method", ["em", "gradient"])
def test_the_likelihood_never_falls(alarm, drop_values, method):
    frame = drop_values(alarm.sample(500, 0), 0.2).drop(columns="LVFAILURE")
    network = BayesianNetwork(alarm.states, alarm.edges).fit(frame, method, 40)
    assert np.diff(network.history_).min() > -1e-9
    assert network.history_[-1] == pytest.approx(network.log_likelihood(frame))
    assert network.history_[-1] > alarm.log_likelihood(frame)


@pytest.mark.parametrize("seed", range(3))
def test_the_four_methods_agree(small, seed):
    case = small(seed, n=4)
    frame = case.rows(20_000, missing=0.1)[1]
    blank = case.network.states, case.network.edges
    joints = {}
    for method in ("em", "gradient", "gibbs", "gaussian"):
        network = BayesianNetwork(*blank).fit(frame, method, 200, prior=1, tol=1e-13)
        joints[method] = reference.joint(case.parents, list(network.tables.values()))
    for method, tolerance in {"gradient": 1e-6, "gaussian": 1e-12, "gibbs": 1e-3}.items():
        np.testing.assert_allclose(joints[method], joints["em"], atol=tolerance)
    np.testing.assert_allclose(joints["em"], case.joint, atol=0.01)


@pytest.mark.parametrize("method", ["em", "gradient"])
@pytest.mark.parametrize("seed", range(8))
def test_a_hidden_variable_leaves_symmetry(method, seed):
    network = BayesianNetwork({name: [0, 1] for name in "Habc"}, [("H", name) for name in "abc"])
    network.fit(pd.DataFrame([[0] * 3, [1] * 3] * 10, columns=list("abc")), method, random_state=seed)
    assert sorted(network.tables["a"][:, 1]) == pytest.approx([0, 1], abs=1e-3)


def test_em_leaves_zeros_that_the_rows_contradict():
    network = BayesianNetwork({"A": [0, 1], "B": [0, 1]}, [("A", "B")], {"B": [[1, 0], [1, 0]]}).fit(THREE_ROWS, "em")
    assert np.isfinite(network.history_).all()
    assert network.tables["B"][1, 1] == pytest.approx(1)


def test_gibbs_approaches_the_posterior_mean(pair):
    assert pair.fit(THREE_ROWS, "gibbs", 5000).tables["A"][1] == pytest.approx(8 / 15, abs=0.006)


def test_the_gaussian_of_one_coin():
    network = BayesianNetwork(NINE_TO_ONE).fit(NINE_TO_ONE, "gaussian")
    assert math.exp(network.log_evidence_) == pytest.approx(0.008711, abs=1e-6)
    assert network.standard_errors_["coin"] == pytest.approx([math.sqrt(10 * 2 / 12**3)] * 2)
    assert not hasattr(network.fit(NINE_TO_ONE), "log_evidence_")


def test_the_gaussian_with_missing_values_approaches_the_exact_posterior(pair):
    """With missing values only in the child, the exact posterior is a product of Dirichlets."""
    counts, lone = np.array([[500, 200, 300], [100, 400, 600]]), np.array([700, 300])
    rows = [[a, b] for (a, b), n in np.ndenumerate(counts) for _ in range(n)] + [[0, None]] * 700 + [[1, None]] * 300
    frame = pd.DataFrame(rows, columns=["A", "B"])
    network = BayesianNetwork(frame, pair.edges).fit(frame, "gaussian", tol=1e-14)
    posteriors = [counts.sum(axis=1) + lone + 1, *(counts + 1)]
    exact = sum(special.gammaln(a).sum() - special.gammaln(a.sum()) + special.gammaln(len(a)) for a in posteriors)
    assert network.log_evidence_ == pytest.approx(exact, abs=0.005)
    means = posteriors[1] / posteriors[1].sum()
    np.testing.assert_allclose(network.standard_errors_["B"][0], np.sqrt(means * (1 - means) / 1004), rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "mle"}, "'A' has missing values. Use method='em'"),
        ({"method": "newton"}, "method must be"),
        ({"method": "gibbs", "prior": 0}, "prior must be a number above 0"),
        ({"prior": {"B": [1, -1]}}, "The prior of 'B'"),
        ({"max_iter": 0}, "max_iter"),
    ],
)
def test_a_refused_fit_changes_nothing(pair, options, message):
    with pytest.raises(ValueError, match=message):
        pair.fit(THREE_ROWS, **options)
    assert pair.tables["B"][0, 0] == 0.8


def holed_chain(seed, n_rows, share):
    """A blank network a -> b -> c, and the same rows as state numbers and as a frame."""
    rng, states = np.random.default_rng(seed), {"a": [0, 1], "b": [0, 1, 2], "c": [0, 1]}
    rows = (rng.random((n_rows, 1)) + rng.random((n_rows, 3))) / 2 * [2, 3, 2] // 1
    rows.flat[rng.permutation(rows.size)[: round(share * rows.size)]] = np.nan
    network = BayesianNetwork(states, [("a", "b"), ("b", "c")])
    return network, np.nan_to_num(rows, nan=-1).astype(int), pd.DataFrame(rows, columns=list(states))


@pytest.mark.parametrize("seed", range(2))
def test_gradient_ascent_agrees_with_the_reference(seed):
    network, rows, frame = holed_chain(seed, 12, 0.3)
    expected = list(network.tables.values())
    for _ in range(200):
        expected = reference.gradient_step([[], [0], [1]], expected, rows, rate=0.15, prior=1)
    found = network.fit(frame, "gradient", prior=1, tol=1e-14).tables.values()
    np.testing.assert_allclose(np.concatenate([*found], None), np.concatenate(expected, None), atol=1e-5)


@pytest.mark.parametrize("seed", range(2))
def test_gibbs_agrees_with_the_reference(seed):
    network, rows, frame = holed_chain(seed, 7, 0.3)
    expected = reference.posterior_mean([[], [0], [1]], [2, 3, 2], rows, prior=0.7)
    found = network.fit(frame, "gibbs", 5000, prior=0.7).tables.values()
    np.testing.assert_allclose(np.concatenate([*found], None), np.concatenate(expected, None), atol=0.015)


@pytest.mark.parametrize("whole", [[], ["a", "b"], ["a", "b", "c"]])
def test_the_gaussian_agrees_with_the_reference(whole):
    network, rows, frame = holed_chain(0, 30, 0.3)
    frame = frame.dropna(subset=whole)
    network.fit(frame, "gaussian", prior=1.5, tol=1e-15)
    evidence, errors = reference.gaussian([[], [0], [1]], list(network.tables.values()), rows[frame.index], 1.5)
    assert network.log_evidence_ == pytest.approx(evidence, abs=1e-4)
    np.testing.assert_allclose(np.concatenate([*network.standard_errors_.values()], None), errors, rtol=1e-4)
