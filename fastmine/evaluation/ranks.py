"""Tests of models over several data sets. Scores come as an array with a line for each model, and higher is better.

The default post-hoc test steps down through runs of models that are neighbours by mean rank. A run is ranked afresh
and tested by itself, so models outside it cost no power, and two models differ only if every run that holds both does.
This is Campbell and Skillings's (1985) procedure, with Wilcoxon's test of the pair as its last step.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import stats

from fastmine.evaluation.estimates import holm

_MOST_EXACT = 50  # data sets, in Wilcoxon's test
POST_HOC_TESTS = {
    "stepwise": "stepwise Friedman and Wilcoxon tests",
    "nemenyi": "Nemenyi's test",
    "holm": "Wilcoxon's test with Holm's correction",
}


class Friedman(NamedTuple):
    """Friedman's statistic, corrected for ties; and Iman and Davenport's F, its degrees of freedom and its p-value."""

    chi_squared: float
    f: float
    df: tuple[int, int]
    p_value: float


def comparable(scores: np.ndarray) -> np.ndarray:
    """Finite, and cut to about 12 digits, so that the order of a sum breaks no tie."""
    fractions, exponents = np.frexp(np.clip(np.nan_to_num(scores, nan=-np.inf), -1e300, 1e300))
    return np.ldexp(np.round(fractions, 12), exponents)


def rank(scores: np.ndarray) -> np.ndarray:
    """On each data set, 1 is the best, and ties share their mean rank."""
    return stats.rankdata(-scores, axis=0)


def friedman(scores: np.ndarray) -> Friedman:
    n_models, n_sets = scores.shape
    df = n_models - 1, (n_models - 1) * (n_sets - 1)
    deviations = rank(scores) - (n_models + 1) / 2
    total, between = float((deviations**2).sum()), float((deviations.sum(axis=1) ** 2).sum()) / n_sets
    if not total or n_sets < 2:
        return Friedman(0.0, 0.0, df, 1.0)
    chi_squared = n_sets * df[0] * between / total
    if (deviations == deviations[:, :1]).all():  # F would give p = 0, so count the orders that might have come up
        ties = np.unique(deviations[:, 0], return_counts=True)[1]
        log_orders = math.lgamma(n_models + 1) - sum(math.lgamma(size + 1) for size in ties)
        return Friedman(chi_squared, math.inf, df, math.exp(-log_orders * (n_sets - 1)))
    f = (n_sets - 1) * between / (total - between)
    return Friedman(chi_squared, f, df, float(stats.f.sf(f, *df)))


def wilcoxon(first: np.ndarray, second: np.ndarray, relative: bool) -> float:
    """The two-sided p-value of the signed ranks, or 1 unless they favour `first`.

    Scores in the target's unit need `relative` differences.
    """
    differ = first != second
    gaps = (first - second)[differ]
    if len(gaps) < 2:
        return 1.0
    gaps = gaps / (abs(first) + abs(second))[differ] if relative else gaps
    sizes = stats.rankdata(np.round(abs(gaps) / abs(gaps).max(), 9))  # so that 0.9 - 0.8 and 0.8 - 0.7 tie
    if len(gaps) > _MOST_EXACT:
        return min(1.0, 2 * float(stats.wilcoxon(np.sign(gaps) * sizes, alternative="greater").pvalue))
    # Given ties, SciPy tries every pattern of signs, at seconds a pair. This builds the same distribution rank by rank.
    doubled = (2 * sizes).astype(int)
    chances = np.zeros(doubled.sum() + 1)
    chances[0] = 1
    for size in doubled:
        chances[size:] += chances[:-size].copy()
    return min(1.0, 2 * float(chances[doubled[gaps > 0].sum() :].sum() / chances.sum()))


def against_best(scores: np.ndarray, relative: bool) -> np.ndarray:
    """The p-value of each model against the first, for models in order of mean rank. The first's own is NaN.

    The best was picked after seeing the scores. So, from the last upwards, a model is set aside only while those
    that remain are shown to differ. That allows for the choice, and clearly bad models cost no power.
    """
    so_far, p_values = 0.0, np.full(len(scores), np.nan)
    mean_ranks = rank(scores).mean(axis=1)
    for last in range(len(scores) - 1, 0, -1):
        if len(remaining := scores[mean_ranks <= mean_ranks[last]]) > 2:
            so_far = max(so_far, friedman(remaining).p_value)
        p_values[last] = max(so_far, wilcoxon(scores[0], scores[last], relative))
    return p_values


def against_baseline(scores: np.ndarray, baseline: np.ndarray, relative: bool) -> float:
    """The p-value that some model beats the baseline: the first, allowing for its choice, or the median one.

    Only one direction is in question, so the two sides of each p-value pay for making two tests.
    """
    of_best = len(scores) * wilcoxon(scores[0], baseline, relative)
    return min(of_best, wilcoxon(np.median(scores, axis=0), baseline, relative))


def all_pairs(scores: np.ndarray, relative: bool, test: str) -> np.ndarray:
    """A square of p-values, adjusted for all pairs, for models in order of mean rank."""
    n_models, n_sets = scores.shape
    if n_models < 2:
        return np.ones((n_models, n_models))
    pairs = list(itertools.combinations(range(n_models), 2))
    mean_ranks = rank(scores).mean(axis=1)
    if test == "nemenyi":
        gaps = [abs(mean_ranks[first] - mean_ranks[second]) for first, second in pairs]
        found = stats.studentized_range.sf(np.divide(gaps, _rank_error(n_models, n_sets)), n_models, np.inf)
    else:
        found = np.array([wilcoxon(scores[first], scores[second], relative) for first, second in pairs])
        found = np.minimum(found, [wilcoxon(scores[second], scores[first], relative) for first, second in pairs])
        found = holm(found) if test == "holm" else _step_down(scores, mean_ranks, dict(zip(pairs, found, strict=True)))
    square = np.ones((n_models, n_models))
    for (first, second), p_value in zip(pairs, found, strict=True):
        square[first, second] = square[second, first] = p_value
    return square


def _step_down(scores: np.ndarray, mean_ranks: np.ndarray, of_pairs: dict[tuple[int, int], float]) -> np.ndarray:
    n_models, of_runs = len(scores), np.zeros((len(scores), len(scores)))
    for first, last in of_pairs:
        run = scores[(mean_ranks >= mean_ranks[first]) & (mean_ranks <= mean_ranks[last])]
        p_value = friedman(run).p_value if len(run) > 2 else of_pairs[first, last]
        # Several runs of equal models may lie side by side, so each gets its share of the level (Ryan's rule).
        of_runs[first, last] = p_value if len(run) >= n_models - 1 else 1 - (1 - p_value) ** (n_models / len(run))
    return np.array([max(own, of_runs[: first + 1, last:].max()) for (first, last), own in of_pairs.items()])


def critical_difference(n_models: int, n_sets: int, level: float) -> float:
    """The least gap in mean rank that Nemenyi's test accepts."""
    return float(stats.studentized_range.ppf(level, n_models, np.inf)) * _rank_error(n_models, n_sets)


def _rank_error(n_models: int, n_sets: int) -> float:
    return math.sqrt(n_models * (n_models + 1) / (12 * n_sets))


def undivided_runs(differ: np.ndarray) -> list[tuple[int, int]]:
    """The first and last of each longest run of neighbours in which no two differ."""
    runs: list[tuple[int, int]] = []
    for first in range(len(differ)):
        last = first
        while last + 1 < len(differ) and not differ[first : last + 1, last + 1].any():
            last += 1
        if last > first and (not runs or last > runs[-1][1]):
            runs.append((first, last))
    return runs
