import numpy as np
import pandas as pd
import pytest

from fastmine import BayesianNetwork
from fastmine.bayes import search
from fastmine.bayes.inference import Inference
from fastmine.bayes.scoring import FamilyScorer
from fastmine.reference import networks as reference
from fastmine_kernels.bayes.rows import DRAW

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("sample_size", [0, 3])
@pytest.mark.parametrize("n_rows", [1, 64, 333])
def test_scores_agree_with_the_reference(small, weighted, sample_size, n_rows):
    case = small(n_rows)
    rows = case.rows(n_rows)[0].astype(np.int16)
    repeats = case.rng.integers(1, 4, n_rows) if weighted else 1
    scorer = FamilyScorer(rows.T.copy(), case.n_states, repeats * 1.0 if weighted else None, 1, sample_size, 1)

    def expected(child, parents):
        return reference.family_score(rows.repeat(repeats, axis=0), case.n_states, child, list(parents), sample_size)

    for child, parents in enumerate(map(frozenset, case.parents)):
        [(score, gains)] = scorer.families([(child, parents)])
        assert score == pytest.approx(expected(child, parents), abs=1e-9)
        for other in set(range(7)) - {child}:
            assert score + gains[other] == pytest.approx(expected(child, parents ^ {other}), abs=1e-9)


@pytest.mark.parametrize(("score", "sample_size"), [("bic", 0), ("bdeu", 1)])
@pytest.mark.parametrize("seed", range(4))
def test_no_single_move_improves_the_result(small, score, sample_size, seed):
    case = small(seed, n=6)
    rows, frame = case.rows(2000)
    learnt = BayesianNetwork.learn(frame, score=score, prior=0)
    arcs = np.array([[parent in learnt.parents[child] for parent in case.names] for child in case.names])

    def total(arcs):
        families = enumerate(search.parents_of(arcs))
        return sum(reference.family_score(rows, case.n_states, *family, sample_size) for family in families)

    assert total(arcs) >= max(map(total, reference.neighbours(arcs))) - 1e-7
    assert score != "bic" or learnt.bic(frame) == pytest.approx(total(arcs))


def skeleton(network):
    return set(map(frozenset, network.edges))


def test_alarm_is_recovered(alarm):
    frame = alarm.sample(20_000, 0)
    learnt, plain = BayesianNetwork.learn(frame), BayesianNetwork.learn(frame, tabu=0)
    assert learnt.bic(frame) > plain.bic(frame)
    assert len(skeleton(learnt) & skeleton(alarm)) >= 42
    assert BayesianNetwork.learn(frame[::-1], n_jobs=1).edges == learnt.edges


def test_k2_follows_its_order(alarm):
    frame, order = alarm.sample(20_000, 0), [alarm.variables[v] for v in alarm._graph.layout.parents_first]
    learnt = BayesianNetwork.learn(frame, method="k2", order=order, score="bdeu")
    assert all(order.index(parent) < order.index(child) for parent, child in learnt.edges)
    assert len(set(learnt.edges) & set(alarm.edges)) >= 42


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("method", ["hill_climbing", "k2"])
def test_rules_are_kept(alarm, drop_values, method, missing):
    frame, required = drop_values(alarm.sample(1000, 0), missing), [("HISTORY", "BP"), ("CVP", "FIO2")]
    forbidden = [arc for pair in alarm.edges[:20] for arc in (pair, pair[::-1])]
    learnt = BayesianNetwork.learn(frame, method=method, required=required, forbidden=forbidden, max_parents=1)
    assert set(required) <= set(learnt.edges)
    assert not set(forbidden) & set(learnt.edges)
    assert max(map(len, learnt.parents.values())) == 1


def test_completions_follow_the_posterior(small):
    case = small(5, n=5)
    row = np.where(np.equal(case.n_states, 1), 0, [-1, -1, 0, -1, -1]).astype(np.int16)
    filled = Inference(case.network._graph, np.tile(row, (100_000, 1)), DRAW).run(case.network._tables).filled
    shares = np.zeros_like(case.joint)
    np.add.at(shares, tuple(filled.T), 1e-5)
    np.testing.assert_allclose(shares, reference.posterior(case.joint, row, range(5)), atol=0.005)


def test_structural_em_needs_no_complete_row(alarm, drop_values):
    frame = drop_values(alarm.sample(3000, 0), 0.25)
    assert frame.dropna().empty
    learnt = BayesianNetwork.learn(frame)
    assert len(skeleton(learnt) & skeleton(alarm)) >= 36
    assert learnt.bic(frame) > alarm.bic(frame) - 200


def test_structural_em_uses_a_hidden_variable():
    signs = list("abcdef")
    tables = {name: [[0.9, 0.1], [0.2, 0.8]] for name in signs}
    truth = BayesianNetwork({name: [0, 1] for name in ("H", *signs, "noise")}, [("H", name) for name in signs], tables)
    frame = truth.sample(3000, 0).drop(columns="H")
    assert skeleton(BayesianNetwork.learn(frame, hidden={"H": [0, 1]})) == skeleton(truth)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"required": [("a", "b"), ("b", "a")]}, "cycle"),
        ({"required": [("a", "b")], "forbidden": [("a", "b")]}, "both required and forbidden"),
        ({"required": [("a", "b")], "max_parents": 0}, "'b' has more required parents"),
        ({"required": [("b", "a")], "method": "k2"}, r"\('b', 'a'\) runs against"),
        ({"forbidden": [("a", "z")]}, "names 'z'"),
        ({"forbidden": ("a", "b")}, "pair"),
        ({"order": ["a"], "method": "k2"}, "every variable once"),
        ({"order": ["a", "b"]}, "unless method='k2'"),
        ({"hidden": {"a": [0, 1]}}, "has a column"),
        ({"hidden": ["h"]}, "hidden must be a dict"),
    ],
)
def test_wrong_rules_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        BayesianNetwork.learn(pd.DataFrame({"a": [0, 1], "b": [0, 1]}), **options)


def test_measurements_are_not_states():
    with pytest.raises(ValueError, match="'height' has 99 different values"):
        BayesianNetwork.learn(pd.DataFrame({"height": np.linspace(1, 2, 99)}))


@pytest.mark.parametrize(("score", "sample_size"), [("bic", 0), ("bdeu", 1)])
@pytest.mark.parametrize("seed", range(6))
def test_k2_agrees_with_the_reference(small, score, sample_size, seed):
    case = small(seed)
    (rows, frame), order = case.rows(3000), case.rng.permutation(7).tolist()
    learnt = BayesianNetwork.learn(frame, method="k2", score=score, order=[case.names[v] for v in order])
    expected = reference.k2(rows, case.n_states, order, sample_size)
    assert list(learnt.parents.values()) == [[case.names[parent] for parent in sorted(own)] for own in expected]


@pytest.mark.parametrize("seed", range(4))
def test_no_single_move_improves_structural_em_on_exact_expected_counts(small, seed):
    case = small(seed, n=5)
    rows, frame = case.rows(1000, missing=0.2)
    learnt = BayesianNetwork.learn(frame)
    arcs = np.array([[parent in learnt.parents[child] for parent in case.names] for child in case.names])
    whole = reference.joint(search.parents_of(arcs), list(learnt.tables.values()))
    completed, weights = reference.completions(whole, rows)

    def total(arcs):
        families = enumerate(search.parents_of(arcs))
        return sum(reference.family_score(completed, case.n_states, *family, 0, weights) for family in families)

    assert total(arcs) >= max(map(total, reference.neighbours(arcs))) - 0.5  # the noise of drawn completions
