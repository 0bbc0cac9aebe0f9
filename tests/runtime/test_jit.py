import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numba.core import types

from fastmine_kernels.runtime.jit import inline, kernel


def test_threads_that_make_the_first_call_together_all_get_the_one_signature():
    doubled = kernel(types.float64)(eval("lambda value: 2 * value"))  # without a source file, it is never cached
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(doubled, range(4)))
    assert results == [0, 2, 4, 6]
    assert set(map(type, results)) == {float}


def test_a_helper_may_return_arrays_to_a_kernel_that_allocates():
    halves = inline(lambda values: (values[:2], values[2:]))
    summed = kernel(allocates=True)(eval("lambda values: np.add(*halves(values))", {"halves": halves, "np": np}))
    values = np.arange(4.0)
    n_references = sys.getrefcount(values)
    assert summed(values).tolist() == [2, 4]
    assert sys.getrefcount(values) == n_references
