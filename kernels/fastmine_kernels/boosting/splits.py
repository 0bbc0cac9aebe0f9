"""The best split of one column of a node, from its histogram.

A split's gain is the fall in the second-order estimate of the loss (Chen and Guestrin, "XGBoost", 2016), doubled.

The best subset of many categories gains much by chance alone. So each category's effect is first shrunk, as in a model
of random effects, by a variance that the node's own categories give (DerSimonian and Laird, 1986). A column that
varies no more than noise would gains nothing. The categories are then dealt into buckets by their shrunk effects, and
the buckets are searched like the bins of a numeric column.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.runtime.elementary import bits_of, clip, from_bits
from fastmine_kernels.runtime.jit import helper, inline, int64

N_BUCKETS = 256
_MISSING_RIGHT, _MISSING_LEFT, _NO_MISSING = range(3)
_STANDARD_ERRORS = 1.0  # taken off the evidence that the categories differ
# A numeric column's best cut gains by chance too. To compete with it, up to so many categories have half their noise
# overlooked, and more have as much in all.
_FEW_CATEGORIES = 30
_MAX_RANKED = 64  # categories; of more, it is quicker to search the empty buckets than to close them up


class SearchWorkspace(NamedTuple):
    scores: np.ndarray  # by bin or bucket
    by_bucket: np.ndarray  # 3 * N_BUCKETS, laid out as a column of a histogram is
    effects: np.ndarray  # by bin
    buckets: np.ndarray  # by bin


@inline
def newton_step(gradient: float, hessian: float, node: np.void, settings: np.void) -> float:
    return clip(-gradient / (hessian + settings["l2"]), node["lower"], node["upper"])


@inline
def _scan(
    sums: np.ndarray, n_bins: int, side: int, sign: int, node: np.void, settings: np.void, scores: np.ndarray
) -> tuple[float, float]:
    """Scores the cut after each bin. Returns the best score, and its gain."""
    gradients, hessians, counts = sums[:n_bins], sums[n_bins:], sums[2 * n_bins :]
    l2, min_rows, lower, upper = settings["l2"], settings["min_rows"], node["lower"], node["upper"]
    gradient, hessian, count = gradients[n_bins - 1], hessians[n_bins - 1] + l2, counts[n_bins - 1]
    least = settings["min_hessian"] + l2
    # What the running sums hold that does not go left.
    other_gradient, other_hessian = (gradients[0], hessians[0] - l2) if side == _MISSING_RIGHT else (0.0, -l2)
    other_count = counts[0] if side == _MISSING_RIGHT else 0.0
    min_left = max(min_rows, counts[0] + 1) if side == _MISSING_LEFT else min_rows  # alone, they go right
    is_free = sign == 0 and lower == -np.inf and upper == np.inf
    value = clip(-gradient / hessian, lower, upper)
    before, best = value * (2 * gradient + hessian * value), 0
    for at in range(n_bins):
        left_gradient, left_hessian = gradients[at] - other_gradient, hessians[at] - other_hessian
        right_gradient, right_hessian = gradient - left_gradient, hessian + l2 - left_hessian
        left_count = counts[at] - other_count
        allowed = (left_count >= min_left) & (left_count <= count - min_rows)
        allowed &= (left_hessian >= least) & (right_hessian >= least)
        if is_free:  # this form has one division, and is exactly 0 if the two sides agree
            difference = left_gradient * right_hessian - right_gradient * left_hessian
            score = difference * difference / (left_hessian * right_hessian)
        else:
            left = clip(-left_gradient / left_hessian, lower, upper)
            right = clip(-right_gradient / right_hessian, lower, upper)
            score = before - (
                left * (2 * left_gradient + left_hessian * left) + right * (2 * right_gradient + right_hessian * right)
            )
            allowed &= (left != right) & (sign * (right - left) >= 0)
        scores[at] = score = score if allowed else 0.0
        best = max(best, bits_of(score))
    score = from_bits(best)
    return score, (score - gradient * gradient * l2 / hessian) / (hessian + l2) if is_free else score


@inline
def _in_bin(running: np.ndarray, at: int) -> float:
    return running[at] - running[at - 1] if at else running[0]


@inline
def _prior_hessian(sums: np.ndarray, n_bins: int, square_unit: float) -> float:
    """The variance of the noise over that of the categories' effects; infinite if they show none."""
    gradients, hessians = sums[:n_bins], sums[n_bins:]
    gradient, hessian, count = gradients[n_bins - 1], hessians[n_bins - 1], sums[3 * n_bins - 1]
    n_present, between, squared_hessians = 0, 0.0, 0.0
    for at in range(n_bins):
        own = _in_bin(hessians, at)
        residual = _in_bin(gradients, at) - own * (gradient / hessian)
        n_present += own > 0
        between += residual * residual / max(own, 1.0)
        squared_hessians += own * own
    noise = max(sums[3 * n_bins] * square_unit - gradient * gradient / count, 0.0) / hessian
    freedom = n_present - 1
    noise *= 1 - 0.5 * _FEW_CATEGORIES / max(freedom, _FEW_CATEGORIES)
    excess = between - noise * (freedom + _STANDARD_ERRORS * np.sqrt(2.0 * freedom))
    return noise * (hessian - squared_hessians / hessian) / excess if freedom and excess > 0 else np.inf


@inline
def _choose_buckets(n_bins: int, least: float, most: float, work: SearchWorkspace) -> int:
    """Gives each category a bucket by its effect, and returns the number of buckets."""
    scale, unranked = (N_BUCKETS - 1) / (most - least), work.scores
    for at in range(n_bins):
        work.buckets[at] = np.uint8((work.effects[at] - least) * scale + 0.5)
    if n_bins > _MAX_RANKED:
        return N_BUCKETS
    for at in range(n_bins):
        unranked[at] = work.buckets[at]
    for at in range(n_bins):
        rank = 0
        for other in range(n_bins):
            rank += unranked[other] < unranked[at]
        work.buckets[at] = rank
    return n_bins


@inline
def _fill_buckets(sums: np.ndarray, n_bins: int, settings: np.void, work: SearchWorkspace) -> int:
    """Returns the number of buckets, or 0 if the categories do not differ."""
    prior = _prior_hessian(sums, n_bins, settings["square_unit"])
    if prior == np.inf:
        return 0
    gradients, hessians, counts = sums[:n_bins], sums[n_bins:], sums[2 * n_bins :]
    mean, least, most = gradients[n_bins - 1] / hessians[n_bins - 1], 0.0, 0.0
    for at in range(n_bins):
        own = _in_bin(hessians, at)
        work.effects[at] = effect = (_in_bin(gradients, at) - own * mean) / max(own + prior, 1.0)
        least, most = min(least, effect), max(most, effect)
    if least == most:
        return 0
    by_bucket, n_buckets = work.by_bucket, _choose_buckets(n_bins, least, most, work)
    for at in range(3 * n_buckets):
        by_bucket[at] = 0.0
    for at in range(n_bins):
        own, effect, bucket = _in_bin(hessians, at), work.effects[at], work.buckets[at]
        by_bucket[bucket] += own * (mean + effect)
        by_bucket[n_buckets + bucket] += own
        by_bucket[2 * n_buckets + bucket] += _in_bin(counts, at)
    gradient = hessian = count = 0.0
    for at in range(n_buckets):
        by_bucket[at] = gradient = gradient + by_bucket[at]
        by_bucket[n_buckets + at] = hessian = hessian + by_bucket[n_buckets + at]
        by_bucket[2 * n_buckets + at] = count = count + by_bucket[2 * n_buckets + at]
    return n_buckets


@helper
def search_column(
    histogram: np.ndarray, column: np.void, node: np.void, settings: np.void, work: SearchWorkspace, finds_bin: bool
) -> float:
    """The best gain, or 0. If it `finds_bin`, it notes in the node the last bin or bucket that goes left."""
    sums, n_bins = histogram[column["start"] :], int64(column["n_bins"])
    has_missing = sums[2 * n_bins] > 0
    if column["nominal"]:
        sums, n_bins, has_missing = work.by_bucket, int64(_fill_buckets(sums, n_bins, settings, work)), False
        if not n_bins:
            return 0.0
    best = 0.0
    first, last = (_MISSING_RIGHT, _MISSING_LEFT) if has_missing else (_NO_MISSING, _NO_MISSING)
    for side in range(first, last + 1):
        score, gain = _scan(sums, n_bins, side, column["monotonic"], node, settings, work.scores)
        if gain > best:
            best = gain
            if finds_bin:
                at = 0
                while work.scores[at] != score:
                    at += 1
                node["bin"], node["missing_left"] = at, side != _MISSING_RIGHT
    return best


@inline
def describe_split(
    histogram: np.ndarray,
    column: np.void,
    node: np.void,
    settings: np.void,
    work: SearchWorkspace,
    goes_left: np.ndarray,
) -> tuple[float, float, float]:
    """Fills in the side of each code of the column's bundle. Returns the left child's gradient, hessian and count."""
    search_column(histogram, column, node, settings, work, True)
    sums, n_bins, last = histogram[column["start"] :], column["n_bins"], node["bin"]
    sides = work.buckets
    if column["nominal"]:
        gradient = hessian = count = 0.0
        for at in range(n_bins):
            sides[at] = sides[at] <= last
            gradient += sides[at] * _in_bin(sums, at)
            hessian += sides[at] * _in_bin(sums[n_bins:], at)
            count += sides[at] * _in_bin(sums[2 * n_bins :], at)
    else:
        gradient, hessian, count = sums[last], sums[n_bins + last], sums[2 * n_bins + last]
        if not node["missing_left"]:
            gradient, hessian, count = gradient - sums[0], hessian - sums[n_bins], count - sums[2 * n_bins]
        for at in range(n_bins):
            sides[at] = at <= last
        # If the node has no missing values, any that come later go with most of the rows.
        sides[0] = node["missing_left"] if sums[2 * n_bins] > 0 else 2 * count > sums[3 * n_bins - 1]
    node["missing_left"], node["saw_missing"] = sides[0], sums[2 * n_bins] > 0

    multiplier = column["multiplier"]
    period = n_bins * multiplier
    for at in range(n_bins):
        for rest in range(multiplier):
            goes_left[at * multiplier + rest] = sides[at]
    for code in range(period, 256):  # the bundle's leading columns repeat the pattern
        goes_left[code] = goes_left[code - period]
    return gradient, hessian, count
