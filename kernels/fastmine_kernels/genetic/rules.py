"""The fitness of candidate rule lists: how many rows of each class each of their rules decides.

Sets of rows are bit sets. The rows are sorted by class and each class starts a new 64-bit word, so counting the rows of
a class is counting the bits of a run of words.
"""

import numpy as np

from fastmine_kernels.runtime.intrinsics import popcount
from fastmine_kernels.runtime.jit import inline, kernel


@inline
def _take_covered(covered: np.ndarray, left: np.ndarray, class_starts: np.ndarray, counts: np.ndarray) -> None:
    """Counts the covered rows by class, and removes them from those that are left."""
    for label in range(len(counts)):
        start, total = class_starts[label], 0
        taken, remaining = covered[start : class_starts[label + 1]], left[start:]
        for word in range(len(taken)):
            total += popcount(taken[word])
            remaining[word] ^= taken[word]
        counts[label] = total


@kernel()
def count_covered(
    lists: np.ndarray,
    passing: np.ndarray,
    class_starts: np.ndarray,
    all_rows: np.ndarray,
    of_interest: np.ndarray,
    workspace: np.ndarray,
    counts: np.ndarray,
) -> None:
    """For (lists, rules, conditions) of tests, the rows of each class that each rule is the first to cover.

    `passing` holds each test's rows. -1 is no test, and a rule without any covers nothing. After a list's rules comes
    the count of the rows `of_interest` that none of them covers.
    """
    left, covered = workspace[0], workspace[1]
    n_lists, n_rules, _ = lists.shape
    for candidate in range(n_lists):
        for word in range(len(left)):
            left[word] = all_rows[word]
        for rule in range(n_rules):
            has_test = False
            for test in lists[candidate, rule]:
                if test < 0:
                    continue
                rows = passing[test]
                if has_test:
                    for word in range(len(left)):
                        covered[word] &= rows[word]
                else:
                    for word in range(len(left)):
                        covered[word] = left[word] & rows[word]
                has_test = True
            if has_test:
                _take_covered(covered, left, class_starts, counts[candidate, rule])
            else:
                for label in range(counts.shape[2]):
                    counts[candidate, rule, label] = 0
        for word in range(len(left)):
            covered[word] = left[word] & of_interest[word]
        _take_covered(covered, left, class_starts, counts[candidate, n_rules])
