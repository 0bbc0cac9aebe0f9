"""Both searches against the reference, on data chosen to break their bounds."""

import math
import statistics
import threading
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from fastmine import NearestNeighbors
from fastmine.neighbors import base_index, choice, columns, index, projection, searches
from fastmine.reference import neighbors as reference

pytestmark = pytest.mark.kernels

both_searches = pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a few hundred rows give brute force many blocks."""
    monkeypatch.setattr(searches, "BLOCK", 70)


def sphere(rng, n, d):
    points = rng.normal(size=(n, d))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


SHAPES = {
    "uniform": lambda rng, n, d: rng.random((n, d)),
    "far from the origin": lambda rng, n, d: 1e9 + rng.random((n, d)) * 1e-3,
    "mixed scales": lambda rng, n, d: rng.normal(size=(n, d)) * 10.0 ** rng.integers(-9, 9, d),
    "tight clusters": lambda rng, n, d: rng.normal(size=(9, d))[rng.integers(9, size=n)] + 1e-9 * rng.random((n, d)),
    "heavy tails": lambda rng, n, d: rng.lognormal(0, 12, (n, d)),
    "grid": lambda rng, n, d: rng.integers(3, size=(n, d)).astype(float),
    "copies": lambda rng, n, d: rng.random((12, d))[rng.integers(12, size=n)],
    "sparse": lambda rng, n, d: (rng.random((n, d)) < 0.05) * 1.0,
    "last bits": lambda rng, n, d: 1 + rng.integers(50, size=(n, d)) * 2.0**-52,
    "one point": lambda rng, n, d: np.full((n, d), 0.1),
}


@both_searches
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.usefixtures("small_blocks")
def test_neighbours_match_the_reference_to_the_bit(shape, algorithm):
    rng = np.random.default_rng(1)
    for d, p, k in [(1, 2, 3), (2, 2, 50), (5, 1, 1), (7, math.inf, 4), (19, 2, 7)]:
        rows, queries = np.split(SHAPES[shape](rng, 520, d), [500])
        table = reference.distances(rows, queries, p=p)
        model = NearestNeighbors(n_neighbors=k, p=p, algorithm=algorithm, leaf_size=5).fit(rows)
        np.testing.assert_array_equal(model.kneighbors(queries), reference.kneighbors(table, k))

        radius = np.sort(table[0])[300]
        for expected, lengths, found in zip(table, *model.radius_neighbors(queries, radius), strict=True):
            np.testing.assert_array_equal(np.sort(found), np.flatnonzero(expected <= radius))
            np.testing.assert_array_equal(lengths, np.sort(expected[found]))


def as_frame(table, nominal):
    frame = pd.DataFrame(table).add_prefix("c")
    return frame.assign(**{f"c{j}": frame[f"c{j}"].map(lambda code: f"v{code}", na_action="ignore") for j in nominal})


@both_searches
@pytest.mark.parametrize(
    ("metric", "p"),
    [*(("minkowski", p) for p in (0.5, 1, 1.5, 2, 3, 4.7, 40, math.inf)), ("cosine", 2), ("gower", 1)],
)
@pytest.mark.usefixtures("small_blocks")
def test_every_metric_takes_categories_missing_values_scales_and_weights(metric, p, algorithm):
    rng = np.random.default_rng(2)
    for trial, scale in enumerate([None, "range", "standard"] * 2):
        nominal = [1, 4] if trial % 2 else []
        table = rng.normal(size=(315, 6)) * [1, 1, 5, 0.1, 1, 0]
        table[:, nominal] = rng.integers(4, size=(315, len(nominal)))
        holey = slice(300 if trial < 2 else 0, None)
        table[holey][rng.random(table[holey].shape) < 0.15] = np.nan
        table[-1] = np.nan
        weights = rng.choice([0, 0.5, 1, 3], 6) if trial > 2 else None
        expected = reference.distances(table[:300], table[300:], metric, p, scale, weights, nominal)

        frame = as_frame(table, nominal)
        model = NearestNeighbors(metric=metric, p=p, scale=scale, feature_weights=weights, algorithm=algorithm)
        lengths, found = model.fit(frame[:300]).kneighbors(frame[300:])
        np.testing.assert_allclose(lengths, np.sort(expected)[:, :5], rtol=1e-12, atol=1e-15)
        np.testing.assert_allclose(lengths, np.take_along_axis(expected, found, 1), rtol=1e-12, atol=1e-15)
        radius = np.median(expected) * 0.77
        within = model.radius_neighbors(frame[300:], radius, return_distance=False)
        assert list(map(len, within)) == (expected <= radius).sum(axis=1).tolist()


@pytest.mark.parametrize("levels", [1, 2, 7, 9, 60])
@pytest.mark.usefixtures("small_blocks")
def test_the_integer_filter_keeps_neighbours_whose_categories_share_an_axis(levels, monkeypatch):
    monkeypatch.setattr(index, "choose_search", lambda data, *_: searches.ProductSweep(data, 1))
    rng, nominal = np.random.default_rng(levels), [0, 3, 17]
    table = 0.2 * rng.normal(size=(440, 18))
    table[:, nominal] = np.where(rng.random((440, 3)) < 0.1, np.nan, rng.integers(levels, size=(440, 3)))
    expected, frame = reference.distances(table[:400], table[400:], nominal=nominal), as_frame(table, nominal)
    lengths, found = NearestNeighbors(algorithm="brute", scale=None).fit(frame[:400]).kneighbors(frame[400:])
    np.testing.assert_array_equal(found, reference.kneighbors(expected, 5)[1])
    np.testing.assert_allclose(lengths, np.sort(expected)[:, :5], rtol=1e-13)


@pytest.mark.parametrize(("metric", "p"), [("minkowski", 1), ("minkowski", 2), ("minkowski", 3), ("gower", 1)])
@pytest.mark.parametrize(
    ("n_rows", "width", "levels"), [(31, 1, 3), (513, 9, 2), (1100, 3, 252), (1100, 3, 253), (40, 257, 900)]
)
def test_a_table_of_categories_is_searched_by_counting_its_matches(n_rows, width, levels, metric, p):
    rng, nominal = np.random.default_rng(levels), range(width)
    rows = rng.permuted(np.arange(n_rows)[:, None].repeat(width, 1) % levels, axis=0) * 1.0
    queries = np.where(rng.random((20, width)) < 0.2, np.nan, rows[:20])
    queries[0] = np.nan
    if metric != "gower":  # whose missing values in training take another search
        rows[-1, 0] = np.nan
    expected = reference.distances(rows, queries, metric, p, nominal=nominal)
    frame = as_frame(np.r_[rows, queries], nominal)
    model = NearestNeighbors(metric=metric, p=p, algorithm="brute").fit(frame[:n_rows])
    assert type(model.memory_.index.search) is searches.MatchSweep
    lengths, found = model.kneighbors(frame[n_rows:])
    np.testing.assert_array_equal(found, reference.kneighbors(expected, 5)[1])
    np.testing.assert_allclose(lengths, np.sort(expected)[:, :5], rtol=1e-13)
    radius = expected.max() * 0.999
    within = model.radius_neighbors(frame[n_rows:], radius, return_distance=False)
    assert list(map(len, within)) == (expected <= radius).sum(axis=1).tolist()


def test_a_deviation_that_underflows_is_not_taken_for_that_of_a_constant():
    with pytest.raises(ValueError, match="too far from the scale"):
        NearestNeighbors(n_neighbors=1, scale="standard").fit([[0], [1e-315], [3e-315]])


def search_by_bytes(monkeypatch, block_size, n_affordable=1e9):
    def choose(data, *_):
        return searches.ByteSweep(data, 1, block_size, searches.ProductSweep, n_affordable)

    monkeypatch.setattr(searches, "BLOCK", block_size)
    monkeypatch.setattr(index, "choose_search", choose)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("block_size", "n_affordable"), [(70, 1e9), (4096, 1e9), (70, 20)])
def test_bytes_lose_no_neighbour_of_queries_near_or_far(shape, block_size, n_affordable, monkeypatch):
    search_by_bytes(monkeypatch, block_size, n_affordable)
    rng = np.random.default_rng(14)
    for d, k in [(1, 3), (6, 32), (7, 33), (35, 1)]:
        rows, queries = np.split(SHAPES[shape](rng, 1115, d), [1100])
        queries[:4] += np.ptp(rows, axis=0) * np.c_[[0.5, -1, 3, -1e3]]
        table = cdist(queries, rows)
        model = NearestNeighbors(n_neighbors=k, algorithm="brute").fit(rows)
        lengths, found = model.kneighbors(queries, len(rows))
        np.testing.assert_allclose(lengths, np.sort(table), rtol=1e-13)
        np.testing.assert_array_equal(model.kneighbors(queries), (lengths[:, :k], found[:, :k]))
        within = model.radius_neighbors(queries, lengths[-1, 300], return_distance=False)
        assert list(map(len, within)) == (lengths <= lengths[-1, 300]).sum(axis=1).tolist()


@pytest.mark.parametrize("d", [1, 2, 9, 10])
def test_bytes_survive_a_point_and_a_query_that_round_apart_in_every_column(d, monkeypatch):
    search_by_bytes(monkeypatch, 70)
    rows = np.array([[-64], [64], [10.499], [-21.499]]).repeat(d, 1)  # the first two leave the scale at 1
    model = NearestNeighbors(algorithm="brute").fit(rows)
    for query in np.arange(-140, 140, 7)[:, None, None] + np.full((1, d), 0.501):
        for row, radius in enumerate(reference.distances(rows, query)[0]):
            assert row in model.radius_neighbors(query, radius, return_distance=False)[0]


def test_bytes_serve_even_rows_and_hand_far_queries_over():
    rows = np.random.default_rng(15).random((20_000, 20))
    model = NearestNeighbors().fit(rows)
    search = model.memory_.index.search
    for shift in (0.01, 9):
        queries = rows[:50] + shift
        np.testing.assert_array_equal(model.kneighbors(queries)[1], np.argsort(cdist(queries, rows))[:, :5])
        assert (search._fallback is None) == (shift < 1)
    rows[::50] *= 1000
    assert type(NearestNeighbors(algorithm="brute").fit(rows).memory_.index.search) is searches.ProductSweep


@pytest.mark.parametrize("k", [1, 7, 150])
def test_a_long_tie_goes_to_the_earliest_rows(k):
    rows, queries = np.split(np.random.default_rng(k).choice(3, (5010, 12), p=[0.1, 0.8, 0.1]) * 1.0, [5000])
    found = NearestNeighbors(n_neighbors=k, p=math.inf).fit(rows).kneighbors(queries)
    np.testing.assert_array_equal(found, reference.kneighbors(cdist(queries, rows, "chebyshev"), k))


def test_moments_are_accurate_and_ignore_the_order_of_the_rows():
    rng = np.random.default_rng(11)
    rows = np.c_[1e9 + rng.random(3001), rng.lognormal(0, 12, 3001), np.where(rng.random(3001) < 0.3, np.nan, 0.1)]
    found, shuffled = (columns.moments(part, *columns.extremes(part, 1), 1) for part in (rows, rng.permutation(rows)))
    np.testing.assert_array_equal(found, shuffled)
    known = [column[~np.isnan(column)].tolist() for column in rows.T]
    np.testing.assert_allclose(found, [[f(own) for own in known] for f in (statistics.mean, statistics.pstdev)], 1e-15)


@pytest.mark.parametrize("d", [2, 8, 33, 300])
@pytest.mark.parametrize("gap", [1e-4, 1e-7, 1e-12])
def test_the_integer_filter_keeps_neighbours_that_differ_by_less_than_its_rounding(d, gap):
    rng = np.random.default_rng(3)
    for offset in (0.0, 0.5, 1e3):
        query = offset * sphere(rng, 1, d)
        rows = sphere(rng, 400, d) - query
        rows = query + rows / np.linalg.norm(rows, axis=1, keepdims=True) * (1 + offset) * (
            1 + gap * rng.random((400, 1))
        )
        found = NearestNeighbors(algorithm="brute").fit(rows).kneighbors(query)
        np.testing.assert_array_equal(found, reference.kneighbors(reference.distances(rows, query), 5))


@pytest.mark.parametrize("d", [16, 64, 400])
def test_the_integer_filter_survives_every_coordinate_rounding_the_same_way(d):
    """A diagonal of d columns has equal coordinates, so their rounding errors add up to nearly the proven bound."""
    for lean in np.linspace(0, 0.04, 60):
        point = np.append(np.ones(d - 1), lean * d)
        rows, query = np.array([point, -point]), point[None] * 1.01
        model = NearestNeighbors(algorithm="brute").fit(rows)
        for row, radius in enumerate(reference.distances(rows, query)[0]):
            assert row in model.radius_neighbors(query, radius, return_distance=False)[0]


@both_searches
@pytest.mark.parametrize(("offset", "noise"), [(0, 1e-2), (1e9, 1e-2), (0, 0)])
def test_wide_tables_are_searched_exactly_through_a_projection(algorithm, offset, noise, monkeypatch):
    monkeypatch.setattr(projection, "_MIN_POINTS", 4000)
    rng = np.random.default_rng(4)
    table = offset + rng.normal(size=(4240, 5)) @ rng.normal(size=(5, 50)) + noise * rng.normal(size=(4240, 50))
    table[1:60] = table[0] + 1e-15 * rng.normal(size=(59, 50))
    rows, queries = table[:4200], np.vstack([table[4200:], table[:5], 1e6 + table[-1:]])
    model = NearestNeighbors(algorithm=algorithm).fit(rows)
    assert model.memory_.index._projection is not None
    np.testing.assert_allclose(model.kneighbors(queries)[0], np.sort(cdist(queries, rows))[:, :5], rtol=1e-13)
    np.testing.assert_allclose(model.kneighbors(np.full((1, 50), 1e300))[0], 1e300 * 50**0.5)


@both_searches
@pytest.mark.parametrize("p", [1, 2, 3, 60])
@pytest.mark.parametrize("unit", [2.0**-1000, 2.0**-530, 2.0**520, 2.0**1010])
def test_extreme_units_change_nothing(algorithm, p, unit):
    rows, queries = np.split(np.random.default_rng(5).normal(size=(210, 3)), [200])
    model = NearestNeighbors(algorithm=algorithm, p=p)
    lengths, found = model.fit(rows).kneighbors(queries)
    scaled_lengths, scaled_found = model.fit(rows * unit).kneighbors(queries * unit)
    np.testing.assert_array_equal(scaled_found, found)
    np.testing.assert_allclose(scaled_lengths, lengths * unit, rtol=1e-12)


@both_searches
@pytest.mark.parametrize(
    ("rows", "query", "scale", "row", "length"),
    [
        ([1e9, 1e9 + 3], 1e9 + 2, None, 1, 1),
        ([1e200, 3e-200, 1e-200], 0, None, 2, 1e-200),
        ([-1.6e308, 1e308, 1.6e308], 1.5e308, None, 2, 1e307),
        ([-1.6e308, 0, 1.6e308], 1.2e308, "range", 2, 0.125),
        ([-1.6e308, 1.6e308], 0.8e308, "standard", 1, 0.5),
        ([0, 1e-300], -1e300, None, 0, 1e300),
    ],
)
def test_hard_cases(algorithm, rows, query, scale, row, length):
    model = NearestNeighbors(n_neighbors=1, algorithm=algorithm, scale=scale).fit(np.c_[rows])
    lengths, found = model.kneighbors([[query]])
    assert (found[0, 0], lengths[0, 0]) == (row, pytest.approx(length, rel=1e-12, abs=0))


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.usefixtures("small_blocks")
@pytest.mark.filterwarnings("error")
def test_no_bound_loses_a_neighbour_that_ranking_every_row_finds(seed, monkeypatch):
    monkeypatch.setattr(choice, "_MIN_BYTE_POINTS", 0)
    rng = np.random.default_rng(seed)
    d, n, k = rng.integers(1, 24), rng.integers(20, 400), rng.integers(1, 20)
    table = SHAPES[rng.choice(list(SHAPES))](rng, n + 12, d) * 10.0 ** rng.choice([0, 0, -290, -150, 150, 270])
    table[rng.integers(n + 12, size=3), rng.integers(d, size=3)] = rng.choice([0, 0, 1e-300, -1e30, 1.7e308, -1e308])
    table[rng.random(table.shape) < rng.choice([0, 0.1])] = np.nan
    options = {
        "metric": rng.choice(["minkowski"] * 3 + ["cosine", "gower"]),
        "p": rng.choice([0.3, 1, 2, 2, 2, 2.5, 16, 99, math.inf]),
        "scale": rng.choice([None, None, "range", "standard"]),
        "feature_weights": 10.0 ** rng.integers(-3, 4, d) if seed % 2 else None,
    }
    for algorithm in ("kd_tree", "brute"):
        model = NearestNeighbors(algorithm=algorithm, leaf_size=4, **options).fit(table[:n])
        lengths, found = model.kneighbors(table[n:], n)
        np.testing.assert_array_equal(np.sort(found), np.tile(np.arange(n), (12, 1)))
        finite = np.isfinite(lengths[:, :k])  # distances beyond float64 have no order
        nearest_lengths, nearest = model.kneighbors(table[n:], k)
        np.testing.assert_array_equal(nearest_lengths, lengths[:, :k])
        np.testing.assert_array_equal(nearest[finite], found[:, :k][finite])
        within = model.radius_neighbors(table[n:], lengths[0, k], return_distance=False)
        assert list(map(len, within)) == (lengths <= lengths[0, k]).sum(axis=1).tolist()


def test_cosine_refuses_more_categories_than_it_has_room_for():
    with pytest.raises(ValueError, match="rows times categories"):
        NearestNeighbors(metric="cosine").fit(pd.DataFrame({"id": np.arange(10_001).astype(str)}))


def test_cosine_ties_multiples_and_right_angles():
    rows = np.array([[3, 6, 9, 0], [0, 0, 0, 7], [0, 0, 0, 0], [1, 2, 3, 0], [0, 0, 0, 1e-300]])
    lengths, found = NearestNeighbors(metric="cosine").fit(rows).kneighbors([[7, 14, 21, 0], [0, 0, 0, 0]])
    assert lengths.tolist() == [[0, 0, 1, 1, 1], [1] * 5]
    assert found.tolist() == [[0, 3, 1, 2, 4], [0, 1, 2, 3, 4]]


@both_searches
def test_threads_and_batches_change_nothing(algorithm, monkeypatch):
    rows, queries = np.split(np.random.default_rng(6).integers(30, size=(40_900, 4)), [40_000])
    expected = NearestNeighbors(algorithm=algorithm, n_jobs=1).fit(rows).kneighbors(queries)
    np.testing.assert_array_equal(np.c_[expected[0][:50]], np.sort(cdist(queries[:50], rows))[:, :5])
    monkeypatch.setattr(index, "_BATCH_ROWS", 101)
    found = NearestNeighbors(algorithm=algorithm, n_jobs=3).fit(rows).kneighbors(queries)
    np.testing.assert_array_equal(found, expected)


@both_searches
@pytest.mark.parametrize("p", [1.5, 2])
def test_shortlists_grow_until_they_hold_every_tie(algorithm, p):
    rows = sphere(np.random.default_rng(9), 3000, 3)
    rows /= np.linalg.norm(rows, p, axis=1, keepdims=True)
    queries = np.vstack([np.zeros(3), rows[:7], np.full(3, 1e9)])
    model = NearestNeighbors(algorithm=algorithm, p=p).fit(rows)
    lengths, found = model.kneighbors(queries, 3000)
    np.testing.assert_array_equal(model.kneighbors(queries), (lengths[:, :5], found[:, :5]))
    assert list(map(len, model.radius_neighbors(queries, 1.1)[0])) == (lengths <= 1.1).sum(axis=1).tolist()


def test_ctrl_c_does_not_wait_for_another_threads_ties(monkeypatch):
    monkeypatch.setattr(base_index, "_TILE_SLOTS", 5000)  # a task of 100 queries that tie with all rows takes 100 steps
    model = NearestNeighbors(metric="gower").fit(np.random.default_rng(10).random((5000, 3)))
    steps, started = [], threading.Event()

    def use(found):
        if threading.current_thread() is threading.main_thread():
            started.wait(60)
            raise KeyboardInterrupt
        steps.append(len(found.queries))
        started.set()
        time.sleep(0.1)

    with pytest.raises(KeyboardInterrupt):
        model.memory_.index.visit(model._queries(np.full((400, 3), np.nan)), base_index.NeighborRequest(5), use, 2)
    assert 0 < sum(steps) < 50


def test_memory_beyond_the_answer_does_not_grow_with_the_queries(monkeypatch):
    monkeypatch.setattr(index, "_BATCH_ROWS", 2000)
    queries = np.random.default_rng(7).random((60_000, 3))
    model = NearestNeighbors(n_neighbors=1, n_jobs=1).fit(queries[:1000])
    model.kneighbors(queries[:9])

    def overhead(count):
        tracemalloc.start()
        model.kneighbors(queries[:count])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - 16 * count

    assert overhead(60_000) < 1.2 * overhead(6000)


@pytest.mark.parametrize(("d", "expected"), [(2, "kd_tree"), (4, "kd_tree"), (20, "brute"), (200, "brute")])
def test_auto_picks_the_clear_winner(d, expected):
    assert NearestNeighbors().fit(np.random.default_rng(8).random((20_000, d))).algorithm_ == expected


@pytest.mark.parametrize(("spread", "expected"), [(1, searches.ProductSweep), (0.01, searches.PlainSweep)])
def test_products_are_left_out_where_categories_decide_that_they_cannot_tell_apart(spread, expected):
    rng = np.random.default_rng(12)
    frame = as_frame(np.c_[rng.integers(3000, size=(5000, 2)), spread * rng.normal(size=(5000, 18))], [0, 1])
    assert type(NearestNeighbors(algorithm="brute", scale=None).fit(frame).memory_.index.search) is expected


def test_auto_keeps_the_tree_for_a_wide_table_that_spreads_in_few_directions():
    rng = np.random.default_rng(13)
    assert NearestNeighbors().fit(rng.random((20_000, 2)) @ rng.normal(size=(2, 20))).algorithm_ == "kd_tree"
