"""Rules over rows: which rows pass them, and how many of each class a list of them covers."""

import numpy as np

from fastmine_kernels.runtime.intrinsics import popcount
from fastmine_kernels.runtime.jit import kernel, reads, writes

_INTEGERS, _NUMBERS = reads(np.int64), reads(np.float64)


@kernel(reads(np.float64, 2), _INTEGERS, _INTEGERS, _NUMBERS, _NUMBERS, reads(np.bool_), writes(np.uint8, 2))
def match(
    columns: np.ndarray,
    start: np.ndarray,
    column: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    negated: np.ndarray,
    passed: np.ndarray,
) -> None:
    """Whether each row of (columns, rows) passes each rule, as (rules, rows). `RangeRules` explains the rest."""
    for rule in range(len(passed)):
        passes = passed[rule]
        for row in range(len(passes)):
            passes[row] = 1
        for condition in range(start[rule], start[rule + 1]):
            values, above, up_to, flip = columns[column[condition]], low[condition], high[condition], negated[condition]
            for row in range(len(passes)):
                passes[row] &= ((above < values[row]) & (values[row] <= up_to)) != flip


@kernel()
def count_covered(
    lists: np.ndarray,
    passing: np.ndarray,
    class_starts: np.ndarray,
    everyone: np.ndarray,
    of_interest: np.ndarray,
    scratch: np.ndarray,
    counts: np.ndarray,
) -> None:
    """For (lists, rules, conditions) of tests, the rows of each class that each rule is the first to cover.

    Sets of rows are bits, and a class has the words from its start to the next. `passing` holds each test's rows; -1
    is no test, and a rule without any covers nothing. Last comes the count of a list's other rows of interest.
    """
    left, covered = scratch[0], scratch[1]
    for candidate in range(len(lists)):
        for word in range(len(left)):
            left[word] = everyone[word]
        for rule in range(lists.shape[1] + 1):
            n_tests, is_rest = 0, rule == lists.shape[1]
            for condition in range(1 if is_rest else lists.shape[2]):
                if is_rest or lists[candidate, rule, condition] >= 0:
                    rows = of_interest if is_rest else passing[lists[candidate, rule, condition]]
                    if n_tests:
                        for word in range(len(left)):
                            covered[word] &= rows[word]
                    else:
                        for word in range(len(left)):
                            covered[word] = left[word] & rows[word]
                    n_tests += 1
            for label in range(len(class_starts) - 1):
                start, total = class_starts[label], 0
                taken, remaining = covered[start : class_starts[label + 1] if n_tests else start], left[start:]
                for word in range(len(taken)):
                    total += popcount(taken[word])
                    remaining[word] ^= taken[word]
                counts[candidate, rule, label] = total


@kernel(reads(np.bool_, 2), reads(np.float64, 2, "A"), writes(np.float64, 2))
def add_votes(passed: np.ndarray, votes: np.ndarray, totals: np.ndarray) -> None:
    """`totals += votes.T @ passed`, where a rule seldom votes for more than one class."""
    for rule in range(len(passed)):
        for label in range(len(totals)):
            passes, total, vote = passed[rule], totals[label], votes[rule, label]
            for row in range(len(total) if vote else 0):
                total[row] += vote if passes[row] else 0.0
