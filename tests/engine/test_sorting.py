"""The shared binary search and partition, against NumPy."""

import numpy as np
import pytest

from fastmine_kernels.engine.sorting import count_at_most, count_less, partition_k_way
from fastmine_kernels.runtime.jit import kernel


@kernel()
def bisect(keys, value):
    return count_less(keys, value), count_at_most(keys, value)


@kernel()
def partition(items, children, ends, spare):
    partition_k_way(items, children, ends, spare)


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
