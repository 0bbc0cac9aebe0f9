import _thread
import json
import threading

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning

from fastmine import BayesianNetwork
from fastmine.bayes import inference
from fastmine.reference import networks as reference

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("ignore:Every row gives")]


@pytest.fixture(params=["blocks", "rows", "alone", "aside"])
def way(request, monkeypatch):
    """Sends the rows of a frame one of the ways."""
    if request.param == "blocks":
        monkeypatch.setattr(inference, "_NANOSECONDS_PER_ROW", 1e9)
    else:
        monkeypatch.setattr(inference, "_BLOCK_CELLS", -1)
    if request.param in ("alone", "aside"):
        monkeypatch.setattr(inference, "_SHARED_CELLS", 0)
    if request.param == "aside":
        monkeypatch.setattr(inference, "_HUGE_CELLS", 12)


@pytest.mark.parametrize("name", ["asia", "alarm", "child"])
def test_posteriors_are_pyagrums(reference_data, name, way):
    network = BayesianNetwork.read_bif(reference_data / "networks" / f"{name}.bif")
    queries = json.loads((reference_data / "expected" / "posteriors" / f"{name}.json").read_text())["queries"]
    frame = pd.DataFrame([query["evidence"] for query in queries] * 8)
    many = {target: network.query_many(target, frame) for target in network.variables}
    for row, query in enumerate(queries):
        assert network.probability(query["evidence"]) == pytest.approx(query["evidence_probability"], rel=1e-12)
        for target, expected in query["posteriors"].items():
            assert network.query(target, query["evidence"]).to_dict() == pytest.approx(expected, abs=1e-12)
            if target not in query["evidence"]:
                assert many[target].loc[row].to_dict() == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("seed", range(12))
def test_frames_agree_with_enumeration(small, seed, way):
    case = small(seed, zeros=0.3 * (seed % 2))
    rows, frame = case.rows(37, missing=np.linspace(0, 1, 7))
    for target, name in enumerate(case.names):
        evidence = np.where(np.arange(rows.shape[1]) == target, -1, rows)
        expected = [reference.posterior(case.joint, row, [target]) for row in evidence]
        np.testing.assert_allclose(case.network.query_many(name, frame), expected, atol=1e-13)
    assert case.network.log_likelihood(frame) == pytest.approx(reference.log_likelihood(case.joint, rows), abs=1e-10)
    expected = reference.em_step(case.parents, case.tables, rows, prior=0.5)
    for found, table in zip(case.network.fit(frame, "em", 1, prior=0.5).tables.values(), expected, strict=True):
        np.testing.assert_allclose(found, table, atol=1e-13)


@pytest.mark.parametrize("seed", range(10))
def test_the_explanation_is_the_likeliest_completion(small, seed):
    case = small(seed, zeros=0.2)
    rows, frame = case.rows(5, missing=0.7)
    for row, (_, evidence) in zip(rows, frame.iterrows(), strict=True):
        kept, found = reference.with_evidence(case.joint, row), case.network.most_probable_explanation(evidence)
        assert kept[tuple(found.values())] == pytest.approx(kept.max())


def test_samples_and_sampled_queries_follow_the_network(small):
    case = small(3, n=5, zeros=0.2)
    counts = np.zeros_like(case.joint)
    np.add.at(counts, tuple(case.rows(200_000)[0].T), 1 / 200_000)
    assert abs(counts - case.joint).max() < 0.004
    assert not counts[case.joint == 0].any()
    frame = case.rows(3, missing=0.5)[1]
    for name in case.names:
        sampled = case.network.query_many(name, frame, method="sampling", n_samples=100_000, random_state=0)
        np.testing.assert_allclose(sampled, case.network.query_many(name, frame), atol=0.02)


def star(likelihoods):
    signs = [f"s{index}" for index in range(len(likelihoods))]
    tables = {name: [[1 - a, a], [1 - b, b]] for name, (a, b) in zip(signs, likelihoods, strict=True)}
    states = {name: [0, 1] for name in ("cause", *signs)}
    network = BayesianNetwork(states, [("cause", name) for name in signs], tables | {"cause": [0.3, 0.7]})
    return network, dict.fromkeys(signs, 1)


@pytest.mark.parametrize(
    "likelihoods", [[(1e-9, 1e-9)] * 40 + [(0.1, 0.5), (0.5, 0.1)], [(1e-9, 0.5)] * 90 + [(0.5, 1e-9)] * 90]
)
def test_nothing_underflows(likelihoods, way):
    network, evidence = star(likelihoods)
    np.testing.assert_allclose(network.query("cause", evidence), [0.3, 0.7], rtol=1e-10)
    frame = pd.DataFrame([evidence, {}] * 20)
    np.testing.assert_allclose(network.query_many("cause", frame), [[0.3, 0.7]] * 40, rtol=1e-10)
    np.testing.assert_allclose(network.fit(frame, "em", 1).tables["cause"], [0.3, 0.7], rtol=1e-10)


def test_impossible_evidence_raises(way):
    network, evidence = star([(0, 0), (0.5, 0.5)])
    for ask in (lambda: network.query("cause", evidence), lambda: network.most_probable_explanation(evidence)):
        with pytest.raises(ValueError, match="is impossible"):
            ask()
    frame = pd.DataFrame({"s0": [0] * 35 + [1]})
    with pytest.raises(ValueError, match=r"in row 35 .* is impossible"):
        network.query_many("s1", frame)
    with pytest.raises(ValueError, match="No sample agrees"):
        network.query("cause", evidence, method="sampling")
    assert network.log_likelihood(frame) == -np.inf


def test_samples_that_are_worth_little_are_pointed_out():
    states, tables = {"a": [0, 1], "b": [0, 1]}, {"a": [0.999, 0.001], "b": [[1, 0], [0, 1]]}
    with pytest.warns(ConvergenceWarning, match="Raise n_samples"):
        BayesianNetwork(states, [("a", "b")], tables).query(
            "a", {"b": 1}, method="sampling", n_samples=9000, random_state=0
        )


def test_a_wide_network_is_refused_only_where_it_must_be():
    side, copying = 40, [[[0.9, 0.1], [0.5, 0.5]], [[0.5, 0.5], [0.1, 0.9]]]
    cells = [(i, j) for i in range(side) for j in range(side)]
    edges = [(f"{i - a},{j - b}", f"{i},{j}") for i, j in cells for a, b in ((0, 1), (1, 0)) if i >= a and j >= b]
    grid = BayesianNetwork(
        {f"{i},{j}": [0, 1] for i, j in cells}, edges, {f"{i},{j}": copying for i, j in cells if i * j}
    )
    with pytest.raises(ValueError, match=r"too wide .* has \d\.\d+e\+\d+ cells"):
        grid.query("39,39")
    np.testing.assert_allclose(grid.query("39,39", method="sampling", n_samples=4000, random_state=0), 0.5, atol=0.04)
    np.testing.assert_allclose(grid.query("3,3"), 0.5)
    frame = grid.sample(40, 0).mask(np.random.default_rng(0).random((40, side**2)) < 0.2)
    assert np.diff(grid.fit(frame, "em", 2).history_).min() > 0


def test_threads_change_no_bit(alarm, drop_values):
    frame, results = drop_values(alarm.sample(30_000, 0), 0.3), []
    for n_jobs in (1, 3):
        network = BayesianNetwork(**alarm.get_params() | {"n_jobs": n_jobs})
        parts = [network.sample(30_000, 1)["BP"].cat.codes, network.query_many("BP", frame)]
        parts += [network.fit(frame, method, 2).tables["BP"] for method in ("em", "gibbs")]
        results.append([np.asarray(part).tobytes() for part in parts])
    assert results[0] == results[1]


def test_the_targets_own_column_is_left_out(pair):
    frame = pd.DataFrame({"A": [0, 1, None, 7], "B": 1})
    np.testing.assert_allclose(pair.query_many("A", frame), [pair.query("A", {"B": 1})] * 4)
    np.testing.assert_allclose(pair.query_many("A", frame[["A"]]), [pair.query("A")] * 4)


def test_ctrl_c_does_not_wait_for_a_huge_tree(pair, monkeypatch):
    released, finished = threading.Event(), threading.Event()

    def slow_kernel(*_):
        _thread.interrupt_main()
        released.wait(300)
        finished.set()

    monkeypatch.setattr(inference, "_HUGE_CELLS", 0)
    monkeypatch.setattr(inference, "solve_rows", slow_kernel)
    with pytest.raises(KeyboardInterrupt):
        pair.query("A")
    assert not finished.is_set()
    released.set()
    assert finished.wait(300)
