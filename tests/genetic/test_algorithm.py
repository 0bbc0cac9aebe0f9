import dataclasses
import time

import numba
import numpy as np
import pytest

from fastmine import genetic
from fastmine.genetic import Binary, Bits, GeneticAlgorithm, Integer, Permutation, Real, Symbolic, minimize
from fastmine_kernels.genetic import loop

pytestmark = pytest.mark.kernels
BOX = [(-5, 5)] * 6


@numba.njit
def bowl(x):
    total = 0.0
    for place in range(len(x)):
        total += (x[place] - place % 2) ** 2 * (place + 1)
    return total


def assert_same_run(one, other):
    for name in ("x", "fun", "nit", "population", "history"):
        np.testing.assert_array_equal(one[name], other[name])


def test_defaults_solve_a_rugged_problem():
    def rastrigin(X):
        return ((X - 1) ** 2 + 10 - 10 * np.cos(2 * np.pi * (X - 1))).sum(axis=1)

    result = minimize(rastrigin, [(-5, 5)] * 10, vectorized=True, generations=400, random_state=0)
    assert result.success
    np.testing.assert_allclose(result.x, 1, atol=1e-3)
    assert (result.nit, result.nfev, len(result.history)) == (400, 40_100, 401)
    assert result.history["best"].is_monotonic_decreasing


@pytest.mark.parametrize("encoding", [Real(BOX), Bits(70), Permutation(9)], ids=["real", "bits", "permutation"])
def test_every_kind_of_fitness_and_thread_count_gives_one_result(encoding):
    algorithm = GeneticAlgorithm(encoding, population_size=64, generations=60, random_state=3, n_jobs=1)
    expected = algorithm.minimize(bowl)
    assert expected.fun == bowl(expected.x)
    assert_same_run(expected, dataclasses.replace(algorithm, n_jobs=3).minimize(bowl))
    assert_same_run(expected, algorithm.minimize(lambda x: bowl(x)))
    assert_same_run(expected, algorithm.minimize(lambda X: [bowl(x) for x in X], vectorized=True))
    assert_same_run(expected, algorithm.minimize(bowl, workers=map))
    assert len(loop.evolve.signatures) == 1


@numba.njit
def outside_a_small_ball(x):
    return np.sum((x - 1) ** 2) - 0.5


@pytest.mark.parametrize("penalty", [None, 0.01, 100.0])
def test_compiled_constraints_give_the_run_that_python_does(penalty):
    algorithm = GeneticAlgorithm(
        Real(BOX), population_size=70, generations=80, crossover="two_point", inversion_rate=0.2, random_state=0
    )
    options = {"violation": outside_a_small_ball, "penalty": penalty}
    assert_same_run(algorithm.minimize(bowl, **options), algorithm.minimize(bowl, workers=map, **options))


def test_joblib_workers():
    options = {"population_size": 8, "generations": 2, "random_state": 0}
    assert_same_run(minimize(np.linalg.norm, BOX, workers=2, **options), minimize(np.linalg.norm, BOX, **options))


def test_discrete_encodings_reach_the_optimum():
    options = {"generations": 300, "target": 0, "random_state": 0}
    word = minimize(lambda x: (x != list("GATTACA")).sum(), Symbolic(["ACGT"] * 7), x0="AAAAAAA", **options)
    assert "".join(word.x) == "GATTACA"
    assert minimize(bowl, Integer([(-50, 50)] * 4), **options).x.tolist() == [0, 1, 0, 1]
    assert minimize(lambda x: abs(np.diff(x)).sum() - 11, Permutation(12), **options).fun == 0
    assert minimize(
        lambda x: (x[0] - 2.4) ** 2 + (x[1] - 2.4) ** 2, Real(BOX[:2], [True, False]), **options
    ).x == pytest.approx([2, 2.4])


def test_exceptions_reach_the_caller():
    @numba.njit
    def fussy(x):
        if abs(x[0]) < 1e-4:
            raise KeyError("too near")
        return abs(x[0])

    for function in (fussy, fussy.py_func):
        with pytest.raises(KeyError, match="too near"):
            minimize(function, BOX, random_state=0)


@pytest.mark.parametrize("selection", ["tournament", "proportional"])
def test_nan_never_wins(selection):
    algorithm = GeneticAlgorithm(BOX[:1], generations=30, selection=selection, random_state=0)
    assert algorithm.maximize(lambda x: np.nan if x[0] > 1 else x[0]).fun == pytest.approx(1, abs=1e-2)
    assert algorithm.minimize(lambda x: np.nan if x[0] > -4 else np.inf).fun == np.inf
    assert not algorithm.minimize(lambda x: np.nan).success


def test_a_fitness_that_changes_its_point_does_no_harm():
    def rude(x):
        x -= 1
        return x @ x

    np.testing.assert_allclose(minimize(rude, BOX[:2], generations=60, random_state=0).x, 1, atol=1e-4)


@numba.njit
def outside(x):
    return np.array([2 - x[0], 3 - x[1]])


@numba.njit
def pushed_inside(x):
    return np.array([max(x[0], 2), max(x[1], 3)])


@pytest.mark.parametrize("plain", [False, True])
def test_constraints(plain):
    f, violation, repair = (function.py_func if plain else function for function in (bowl, outside, pushed_inside))
    algorithm = GeneticAlgorithm(BOX[:2], population_size=40, generations=100, random_state=0)
    for options in ({"violation": violation}, {"violation": violation, "penalty": 100}, {"repair": repair}):
        result = algorithm.minimize(f, **options)
        assert result.feasible
        assert (outside(result.x) <= 0).all()
        assert result.fun == bowl(result.x) == pytest.approx(12, abs=0.01)
    assert algorithm.minimize(f, violation=violation, penalty=1e-3).feasible  # though the population is not
    hopeless = minimize(f, [(0, 1)] * 2, violation=violation, generations=50, random_state=0)
    assert (hopeless.success, hopeless.feasible, hopeless.violation) == (False, False, pytest.approx(3, abs=0.01))


def test_stopping_rules():
    forever = {"generations": 10**12, "random_state": 0}
    best = minimize(bowl, BOX, target=0.01, **forever).history["best"]
    assert best.iloc[-1] <= 0.01 < best.iloc[-2]
    assert minimize(lambda x: 1, BOX, patience=7, **forever).nit == 7
    assert "time" in minimize(bowl, BOX, max_seconds=0.05, **forever).message
    assert minimize(lambda x: time.sleep(1e-3) or 0, BOX, max_seconds=0, **forever).nit == 0
    seen = []
    minimize(bowl, BOX, callback=lambda result: seen.append(result.nit) or result.nit == 4, **forever)
    assert seen == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    "settings",
    [
        {"encoding": BOX, "mutation": "non_uniform"},
        {
            "encoding": Binary(BOX, dominant=1),
            "crossover": "one_point",
            "inversion_rate": 0.3,
            "selection": "universal",
            "elitism": 2,
        },
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(settings, tmp_path):
    def crash(result):
        if result.nit == 9:
            raise KeyboardInterrupt

    algorithm, path = GeneticAlgorithm(**settings, generations=30, random_state=0), tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        algorithm.minimize(bowl, checkpoint=path, checkpoint_seconds=0, callback=crash)
    with pytest.raises(FileExistsError, match="resume"):
        algorithm.minimize(bowl, checkpoint=path)
    with pytest.raises(ValueError, match="another population_size"):
        dataclasses.replace(algorithm, population_size=50).minimize(bowl, checkpoint=path, resume=True)
    for _ in ("unfinished", "finished"):
        resumed = dataclasses.replace(algorithm, random_state=None).minimize(bowl, checkpoint=path, resume=True)
        assert_same_run(resumed, algorithm.minimize(bowl))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"bounds": [(1, 0)]}, r"bounds\[0\]"),
        ({"bounds": [(0, 1), (0, np.inf)]}, r"bounds\[1\]"),
        ({"bounds": (0, 1)}, "bounds must be"),
        ({"population_size": 1}, "population_size"),
        ({"crossover": "order"}, "crossover must be"),
        ({"elitism": 101}, "elitism"),
        ({"x0": [9] * 6}, "x0"),
        ({"penalty": 1}, "violation"),
        ({"f": lambda x: None}, "return a number, not None"),
        ({"f": lambda x: x}, "return a number"),
        ({"f": np.sum, "vectorized": True}, "each of 100 rows"),
        ({"repair": lambda x: None}, "repair must return"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        minimize(**{"f": bowl, "bounds": BOX} | options)


def test_goldbergs_schemata():
    strings, fitness = ["01101", "11000", "01000", "10011"], [169, 576, 64, 361]
    assert genetic.Schema("1****").bound(strings, fitness, 1, 0) == pytest.approx(3.203419)
    assert genetic.Schema("10***").bound(strings, fitness, 1, 0) == pytest.approx(0.925641)
    assert (genetic.Schema("*1**0*").order, genetic.Schema("*1**0*").defining_length) == (2, 3)


def test_a_schema_grows_as_the_theorem_says():
    algorithm = GeneticAlgorithm.simple(
        Binary([(0, 31)], 5), population_size=4000, generations=4, mutation_rate=0.01, random_state=0
    )
    trace = genetic.SchemaTrace("1****", algorithm)
    algorithm.maximize(lambda X: X[:, 0] ** 2, vectorized=True, callback=trace)
    frame = trace.to_frame()
    assert frame["bound"][1] == pytest.approx(0.99 * 4000 * 9176 / 10416, rel=0.02)
    np.testing.assert_allclose(frame["count"][1:], frame["bound"][1:], rtol=0.02)  # tight for a schema of order 1
    with pytest.raises(ValueError, match="schema theorem needs"):
        genetic.SchemaTrace("1****", GeneticAlgorithm(Bits(5)))


def test_operators_may_be_named_in_an_array():
    names = ["blend", "uniform"]
    one, other = (minimize(bowl, BOX, crossover=c, generations=3, random_state=0) for c in (names, np.array(names)))
    assert one.fun == other.fun
