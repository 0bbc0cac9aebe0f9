"""The sort of columns, and the shared binary search and partition, against NumPy."""

import numpy as np
import pytest

from fastmine.engine import ranking
from fastmine_kernels.engine.search.network import MAX_SMALL_ROWS, new_keys, sort_lanes
from fastmine_kernels.engine.sorting import count_at_most, count_less, partition_k_way
from fastmine_kernels.runtime.jit import kernel


@kernel()
def bisect(keys, value):
    return count_less(keys, value), count_at_most(keys, value)


@kernel()
def partition(items, children, ends, spare):
    partition_k_way(items, children, ends, spare)


@kernel()
def sort_by_network(keys, n_rows):
    sort_lanes(keys, n_rows)


@pytest.mark.kernels
def test_the_network_sorts_each_lane_at_every_size():
    rng, keys = np.random.default_rng(0), new_keys()
    for n_rows in range(1, MAX_SMALL_ROWS + 1):
        lanes = keys[: 16 * n_rows].reshape(n_rows, 16)
        lanes[:] = rng.integers(4 ** np.arange(1, 17), size=lanes.shape)
        expected = np.sort(lanes, axis=0)
        sort_by_network(keys, n_rows)
        np.testing.assert_array_equal(lanes, expected)


def awkward_columns(n_rows):
    rng = np.random.default_rng(n_rows)
    normal = rng.normal(size=n_rows)
    return np.array(
        [
            normal,
            normal.round(1),  # ties, and both zeros
            np.sort(normal)[::-1],
            np.where(normal > 0.5, np.nan, normal) * np.sign(normal[::-1]),  # NaNs of both signs
            np.where(normal > 2, 1e300, 1 + rng.integers(0, 5000, n_rows) * 2.0**-52),
            np.sign(normal) * 2.0 ** rng.integers(-1074, 1024, n_rows),
            rng.integers(0, 9, n_rows) * 5e-324,
            np.full(n_rows, 7.0),
            np.full(n_rows, np.nan),
        ]
    )


@pytest.mark.kernels
@pytest.mark.parametrize("n_threads", [1, 2, 7])
@pytest.mark.parametrize("n_rows", [1, 2, 25, 700, 20_000])
def test_sorted_lists_agree_with_unique(n_rows, n_threads, monkeypatch):
    monkeypatch.setattr(ranking, "_ROWS_PER_PART", 3)
    columns = awkward_columns(n_rows)
    lists, n_values = columns.view(np.int64).copy(), np.empty(len(columns), np.int64)
    assert ranking.sort_columns(lists, n_values, n_threads)
    for values, entries, count in zip(columns, lists, n_values, strict=True):
        distinct, ranks = np.unique(values, return_inverse=True)
        np.testing.assert_array_equal(entries, np.sort(ranks << 32 | np.arange(n_rows)))
        assert count == np.count_nonzero(~np.isnan(distinct))
    columns[3, -1] = -np.inf
    assert not ranking.sort_columns(columns.view(np.int64), n_values, n_threads)


@pytest.mark.parametrize("n_keys", [0, 1, 2, 7, 64])
def test_binary_search_agrees_with_searchsorted(n_keys):
    keys = np.sort(np.random.default_rng(n_keys).integers(0, 8, n_keys)).astype(float)
    for value in [-np.inf, *np.arange(-1, 9, 0.5), np.inf]:
        assert bisect(keys, value) == (keys.searchsorted(value, "left"), keys.searchsorted(value, "right"))


@pytest.mark.parametrize("n_items", [0, 3, 200])
def test_the_k_way_partition_is_stable(n_items):
    rng = np.random.default_rng(n_items)
    items, children = rng.permutation(n_items), rng.choice([0, 2, 3], n_items)
    expected, ends = items[np.argsort(children, kind="stable")], np.empty(5, np.int64)
    partition(items, children, ends, np.empty_like(items))
    assert items.tolist() == expected.tolist()
    assert ends.tolist() == np.bincount(children, minlength=5).cumsum().tolist()
