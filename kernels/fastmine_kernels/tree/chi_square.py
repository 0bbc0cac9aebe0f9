"""CHAID's test of a column: merge the values that the classes cannot tell apart, and test what is left.

The method is that of Kass (1980). The groups of values form a linked list, and each remembers the later group that is
most like it, so that a merge only compares the pairs that it changes. In an ordered column only neighbours may merge,
but the missing values may join any group.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.engine.counting import sum_tallies
from fastmine_kernels.engine.criteria import NodeContext
from fastmine_kernels.runtime.intrinsics import atomic_load
from fastmine_kernels.runtime.jit import helper, inline

# A group of values, listed under its first one, and the later group that is most like it.
GROUP = np.dtype(
    [
        *((name, np.float64) for name in ("weight", "rows", "difference", "statistic")),
        *((name, np.int64) for name in ("freedom", "partner", "following", "joined")),
    ]
)
_TIE = 1e-9
_PRECISION = 1e-15


class ChiSquare(NamedTuple):
    log_alpha_merge: float
    log_alpha_split: float
    bonferroni: bool
    min_rows: int  # in a group
    abandoned: np.ndarray  # one int64, which another thread sets to end the work early


@helper
def log_p_value(statistic: float, freedom: int) -> float:
    """The logarithm of the chi-square distribution's upper tail, since large tables have tails far below 1e-308."""
    if statistic <= 0:
        return 0.0
    a, x = freedom / 2, statistic / 2
    if freedom == 1 and x < 600:
        return math.log(math.erfc(math.sqrt(x)))
    log_front = a * math.log(x) - x - math.lgamma(a)
    if x < a + 1:  # the series of the lower tail
        term = total = 1 / a
        while term > total * _PRECISION:
            a += 1
            term *= x / a
            total += term
        return math.log1p(-total * math.exp(log_front))
    b = x + 1 - a  # the continued fraction of the upper tail, by Lentz's method
    c, d = math.inf, 1 / b
    fraction, step, change = d, 0, 0.0
    while abs(change - 1) > _PRECISION:
        step += 1
        b += 2
        c, d = b + step * (a - step) / c, 1 / (b + step * (a - step) * d)
        change = c * d
        fraction *= change
    return log_front + math.log(fraction)


@helper
def _log_groupings(n_values: int, n_groups: int, ordered: bool, floating: bool, chances: np.ndarray) -> float:
    """The logarithm of the number of ways to merge so many values into so many groups."""
    c, r = float(n_values), float(n_groups)
    if ordered:
        ways = math.lgamma(c) - math.lgamma(r) - math.lgamma(c - r + 1)
        return ways + (math.log((r - 1 + r * (c - r)) / (c - 1)) if floating else 0.0)
    # Stirling's number, from the chance that values dealt out at random reach every group.
    for reached in range(n_groups + 1):
        chances[reached] = reached == 0
    for _ in range(n_values):
        for reached in range(n_groups, 0, -1):
            chances[reached] = (chances[reached] * reached + chances[reached - 1] * (r - reached + 1)) / r
        chances[0] = 0.0
    return max(0.0, math.log(chances[n_groups]) + c * math.log(r) - math.lgamma(r + 1))


@inline
def _is_less(first: float, second: float) -> bool:
    return first < second * (1 - _TIE)


@inline
def _compare(context: NodeContext, tallies: np.ndarray, groups: np.ndarray, one: int, other: int) -> None:
    """Makes `other` the partner of `one` if it is the most alike so far, or as alike and earlier."""
    group, weight = groups[one], groups[other].weight
    total, freedom = 0.0, -1
    for label in range(context.width):
        both = tallies[one, label] + tallies[other, label]
        imbalance = tallies[one, label] * weight - tallies[other, label] * group.weight
        total += imbalance * imbalance / both if both > 0 else 0.0
        freedom += both > 0
    statistic = total / (group.weight * weight)
    statistic = statistic if statistic > 1e-24 * (group.weight + weight) else 0.0  # or rounding would decide a tie
    if freedom <= group.freedom and _is_less(group.statistic, statistic):
        return
    difference = statistic if context.width == 2 else -log_p_value(statistic, freedom)
    if _is_less(difference, group.difference) or (other < group.partner and not _is_less(group.difference, difference)):
        group.difference, group.statistic, group.freedom, group.partner = difference, statistic, freedom, other


@helper
def _find_partner(
    context: NodeContext,
    tallies: np.ndarray,
    groups: np.ndarray,
    one: int,
    first: int,
    last: int,
    ordered: bool,
    missing: int,
) -> None:
    """Offers the groups from `first` to `last` that may join `one`. If `last` is the end, it starts afresh."""
    group = groups[one]
    if last == len(groups):
        group.difference, group.statistic, group.freedom, group.partner = math.inf, math.inf, 0, -1
    other = first
    while other <= last and other < len(groups):
        if not ordered or other in (group.following, missing):
            _compare(context, tallies, groups, one, other)
        other = groups[other].following


@helper
def _merge(
    context: NodeContext, tallies: np.ndarray, groups: np.ndarray, kept: int, gone: int, ordered: bool, missing: int
) -> None:
    sum_tallies(context, tallies[kept], tallies[kept], tallies[gone])
    groups[kept].weight += groups[gone].weight
    groups[kept].rows += groups[gone].rows
    groups[gone].joined = kept
    one = 0
    while one < gone:
        group = groups[one]
        if group.following == gone:
            group.following = groups[gone].following
        if one == kept or group.partner in (kept, gone):
            group.partner = -1
        one = group.following
    one = 0
    while one < gone:
        if groups[one].partner < 0:
            _find_partner(context, tallies, groups, one, groups[one].following, len(groups), ordered, missing)
        elif one < kept:
            _find_partner(context, tallies, groups, one, kept, kept, ordered, missing)
        one = groups[one].following


@helper
def _next_pair(
    context: NodeContext, test: ChiSquare, tallies: np.ndarray, groups: np.ndarray, ordered: bool, missing: int
) -> tuple[int, int]:
    """The most alike pair if it differs too little, or else the smallest group and its partner if it is too small."""
    closest = smallest = one = 0
    while one < len(groups):
        closest = one if _is_less(groups[one].difference, groups[closest].difference) else closest
        smallest = one if groups[one].rows < groups[smallest].rows else smallest
        one = groups[one].following
    if log_p_value(groups[closest].statistic, groups[closest].freedom) > test.log_alpha_merge:
        return closest, groups[closest].partner
    if groups[smallest].rows >= test.min_rows:
        return -1, -1
    one = 0
    while one < smallest:  # `_merge` finds its later partner again
        if not ordered or smallest in (groups[one].following, missing):
            _compare(context, tallies, groups, smallest, one)
        one = groups[one].following
    return min(smallest, groups[smallest].partner), max(smallest, groups[smallest].partner)


@inline
def merge_and_test(
    context: NodeContext,
    test: ChiSquare,
    split: Any,
    tallies: np.ndarray,
    ordered: bool,
    has_missing: bool,
    group_of: np.ndarray,
    groups: np.ndarray,
    chances: np.ndarray,
) -> None:
    """Merges the values' tallies, any missing values last, and scores by the adjusted p-value if it is low."""
    n_groups = n_values = len(tallies)
    groups = groups[:n_values]
    missing = n_values - 1 if has_missing else -1  # the group of the missing values
    for value in range(n_values):
        group = groups[value]
        group.weight, group.following, group.joined = 0.0, value + 1, value
        for label in range(context.width):
            group.weight += tallies[value, label]
        group.rows = tallies[value, context.width] if len(context.weights) else group.weight
    for value in range(n_values):
        if atomic_load(test.abandoned, 0):
            return
        _find_partner(context, tallies, groups, value, value + 1, n_values, ordered, missing)
    while n_groups > 2:
        if atomic_load(test.abandoned, 0):
            return
        kept, gone = _next_pair(context, test, tallies, groups, ordered, missing)
        if kept < 0:
            break
        _merge(context, tallies, groups, kept, gone, ordered, missing)
        n_groups -= 1

    statistic, number = 0.0, 0
    for value in range(n_values):
        group = groups[value]
        if group.joined != value:
            group_of[value] = group_of[group.joined]
            continue
        if group.rows < test.min_rows:
            return
        group_of[value] = number
        number += 1
        for label in range(context.width):
            expected = group.weight * context.total[label] / context.weight
            statistic += (tallies[value, label] - expected) * (tallies[value, label] - expected) / expected
    score = log_p_value(statistic, (n_groups - 1) * (context.width - 1))
    if test.bonferroni and min(score, 0.0) <= test.log_alpha_split:
        score += _log_groupings(n_values, n_groups, ordered, has_missing, chances)
    if min(score, 0.0) <= test.log_alpha_split and statistic > 1e-24 * context.weight:
        split.score, split.n_levels = score, n_groups
