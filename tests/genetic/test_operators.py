"""The kernels against the reference: exactly if they are deterministic, and by distribution if they are random."""

from collections import Counter

import numpy as np
import pytest
from scipy import stats

from fastmine.genetic import Binary, Bits, GeneticAlgorithm, Integer, Permutation, Real
from fastmine.genetic.algorithm import SCALINGS, SELECTIONS
from fastmine.reference import genetic as reference
from fastmine_kernels.genetic import selection

pytestmark = pytest.mark.kernels
DRAWS = 2000


def zeros(points):
    return np.zeros(len(points))


def children(encoding, parents, generation=1, **settings):
    """The points of a generation bred from equally many copies of each parent."""
    plain = {"generations": generation, "elitism": 0, "distinct": False, "mutation_rate": 0, "tournament_size": 1}
    algorithm = GeneticAlgorithm(encoding, population_size=DRAWS, random_state=1, **plain | settings)
    return algorithm.minimize(zeros, vectorized=True, x0=np.tile(parents, (DRAWS // len(parents), 1)))


def assert_same_outcomes(ours, theirs):
    counts = [Counter(map(tuple, rows)) for rows in (ours, theirs)]
    table = [[count[outcome] for count in counts] for outcome in counts[0] | counts[1]]
    assert len(table) > 1
    assert stats.chi2_contingency(table).pvalue > 1e-3


def crossed_by_reference(name, parents):
    rng = np.random.default_rng(0)
    return np.array([reference.cross(name, *parents[rng.integers(2, size=3)], rng) for _ in range(DRAWS)])


@pytest.mark.parametrize("gray", [False, True])
@pytest.mark.parametrize("layout", ["cascade", "interleaved"])
def test_binary_decoding(gray, layout):
    bounds, n_bits = [(-1, 2), (0, 31), (5, 6), (0, 1)], [7, 5, 53, 9]
    algorithm = GeneticAlgorithm(Binary(bounds, n_bits, gray=gray, layout=layout), population_size=20, generations=2)
    result = algorithm.minimize(zeros, vectorized=True, x0=[2, 13, 5, 1])
    expected = [reference.decode(string, bounds, n_bits, gray, layout != "cascade") for string in result.strings[:, 0]]
    np.testing.assert_allclose(result.population, expected, rtol=0, atol=1e-14)
    assert result.x.tolist() == [2, 13, 5, 1]


def test_gray_code_of_seven_and_eight():
    result = children(Binary([(0, 15)], 4, gray=True), [[7], [8]], generation=0)
    assert result.strings[:2, 0].astype(int).tolist() == [[0, 1, 0, 0], [1, 1, 0, 0]]


def test_dominance_picks_the_allele():
    dominant = np.arange(70) % 3 == 0
    result = GeneticAlgorithm(Bits(70, dominant=dominant), generations=3).minimize(zeros, vectorized=True)
    assert (result.population == reference.express(result.strings[:, 0], result.strings[:, 1], dominant)).all()


def test_diploids_inherit_as_mendel_says():
    grandchildren = children(Bits(3, dominant=1), [[0, 0, 0], [1, 1, 1]], generation=2)
    assert np.bincount(grandchildren.strings.sum(axis=1).ravel()) / (3 * DRAWS) == pytest.approx(
        [0.25, 0.5, 0.25], abs=0.05
    )


@pytest.mark.parametrize("n_elite", [0, 1, 12, 37])
def test_survival(n_elite):
    rng, ranking, members = np.random.default_rng(0), selection.new_ranking(37), [None] * 37
    for generation in range(10):
        slots = ranking.slots[37:]
        ranking.violation[slots], ranking.cost[slots] = rng.integers(4, size=37) // 3, rng.integers(20, size=37)
        born = list(zip(ranking.violation[slots], ranking.cost[slots], slots, strict=True))
        members = reference.survivors(members, born, n_elite if generation else 0)
        selection.survive(ranking, n_elite if generation else 0)
        assert ranking.slots[:37].tolist() == [slot for *_, slot in members]
        assert sorted(ranking.slots) == list(range(74))


@pytest.mark.parametrize("fitness", [[576, 361, 169, 64], [-1, -2, -7], [0, 0, 0], [9, 8.5, 8, 8, 0]])
@pytest.mark.parametrize(
    ("method", "scaling"),
    [("tournament", None), ("rank", None), ("universal", None), *(("proportional", s) for s in SCALINGS)],
)
def test_selection_chances(fitness, method, scaling):
    size, ranking, picks = len(fitness), selection.new_ranking(len(fitness)), []
    ranking.cost[:size] = np.negative(fitness)
    for stream in np.random.default_rng(0).integers(2**64, size=1000, dtype=np.uint64):
        selection.choose_mates(ranking, selection.Selection(SELECTIONS[method], 3, SCALINGS[scaling], 1.7), stream)
        picks.append(np.bincount(ranking.mates, minlength=size))
    expected = 2 * size * reference.chances(np.array(fitness, float), method, scaling, 1.7, 3)
    np.testing.assert_allclose(np.mean(picks, axis=0), expected, atol=0.2)
    if method == "universal":
        assert (abs(picks - expected) < 1 + 1e-9).all()


@pytest.mark.parametrize("name", ["one_point", "two_point", "multi_point", "uniform"])
@pytest.mark.parametrize("encoding", [Bits(130), Integer([(0, 1)] * 130), Bits(6)], ids=["bits", "integers", "short"])
def test_exchanges(name, encoding):
    parents = np.repeat([[0], [1]], encoding.width, axis=1)
    watched = np.array([0, 3, 63, 64, 100, 129]) if encoding.width > 6 else slice(None)
    ours = children(encoding, parents, crossover=name).population.astype(int)
    assert_same_outcomes(ours[:, watched], crossed_by_reference(name, parents)[:, watched])


@pytest.mark.parametrize("name", ["arithmetic", "blend", "simulated_binary", "differential"])
def test_mixing(name):
    parents = np.array([[1.0, -2.0], [2.0, 3.0]])
    ours, theirs = (
        children(Real([(-99, 99)] * 2), parents, crossover=name).population,
        crossed_by_reference(name, parents),
    )
    for direction in ([1, 0], [0, 1], [5, -1]):
        assert stats.ks_2samp((ours @ direction).round(9), (theirs @ direction).round(9)).pvalue > 1e-3


@pytest.mark.parametrize("name", ["order", "partially_mapped"])
def test_permutation_crossover(name):
    parents = np.array([[0, 1, 2, 3, 4, 5], [3, 5, 1, 0, 2, 4]])
    assert_same_outcomes(
        children(Permutation(6), parents, crossover=name).population, crossed_by_reference(name, parents)
    )


@pytest.mark.parametrize("name", ["swap", "insertion", "inversion"])
def test_permutation_mutation(name):
    rng, ours = np.random.default_rng(0), children(Permutation(4), [range(4)], mutation=name, mutation_rate=0.3)
    assert_same_outcomes(ours.population, [reference.reorder(name, np.arange(4), 0.3, rng) for _ in range(DRAWS)])


@pytest.mark.parametrize("name", Real.mutations)
def test_real_mutation(name):
    ours = children(Real([(-1, 3)]), [[0.0]], generation=2, mutation=name, mutation_rate=1, crossover_rate=0)
    rng = np.random.default_rng(0)
    theirs = [reference.mutate(name, reference.mutate(name, 0, -1, 3, 0, rng), -1, 3, 0.5, rng) for _ in range(500)]
    assert stats.ks_2samp(ours.population[:, 0], theirs).pvalue > 1e-3


def test_uniform_mutation_takes_another_allele():
    ours = children(Integer([(2, 5)]), [[3]], mutation="uniform", mutation_rate=1).population
    assert_same_outcomes(ours, np.random.default_rng(0).choice([2, 4, 5], (DRAWS, 1)))


def test_bits_flip_independently():
    flipped = children(Bits(130), [[0] * 130], mutation_rate=0.05).population
    assert flipped.mean(axis=0) == pytest.approx(0.05, abs=0.02)
    assert flipped.sum(axis=1).var() == pytest.approx(130 * 0.05 * 0.95, rel=0.15)


def test_inversion_moves_loci_and_keeps_genes():
    parents, settings = np.repeat([[0], [1]], 8, axis=1), {"crossover": "one_point", "inversion_rate": 0.5}
    assert set(children(Bits(8), parents, crossover_rate=0, **settings).population.sum(axis=1)) == {0, 8}
    assert np.diff(children(Bits(8), parents, **settings).population).sum(axis=1).max() > 1
