"""Scores from out-of-fold predictions, with their standard errors, intervals and paired tests.

Every score is a formula of the means of some terms, so leaving out a fold, a row or a group is a subtraction. The
spread of those left-out scores is the jackknife's variance. Folds share training rows, so their scores move together,
and that variance is too small: Nadeau and Bengio's correction widens it by 1 + folds * test rows / training rows.
Testing a row again brings no new row, so the 1 becomes the mean number of tests of a row, if that is more.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from fastmine.evaluation import measures
from fastmine.evaluation.folds import Folds, random_parts
from fastmine.evaluation.running import EvaluationJob, FoldResults
from fastmine.evaluation.scorers import has_rare_class

NAMES = {"classification": ("accuracy", "error"), "regression": ("MAE", "MSE", "RMSE", "RSE", "RAE")}
_SHARES = NAMES["classification"]
_LOSSES = ("error", *NAMES["regression"], *measures.OF_PROBABILITIES)
_RANGES = {  # of scikit-learn's scorers, by how their names begin
    ("roc_auc", "f1", "precision", "recall", "jaccard", "balanced_accuracy", "average_precision", "top_k"): (0.0, 1.0),
    ("AUC", "F1"): (0.0, 1.0),
    ("r2", "d2_", "explained_variance", "matthews"): (-math.inf, 1.0),
    ("neg_",): (-math.inf, 0.0),
}
Formula = Callable[[np.ndarray], np.ndarray]  # from means of terms to a score


@dataclass(frozen=True, eq=False)
class Estimate:
    name: str
    value: float
    of_folds: np.ndarray  # each fold's own score
    without_fold: np.ndarray  # the score with each fold left out
    without_unit: np.ndarray  # and with each tested row, or group, left out
    has_interval: bool = True


class StandardError(NamedTuple):
    size: float  # NaN if one figure is all that is known
    df: int


def higher_is_better(name: str) -> bool:
    return name not in (*_LOSSES, *measures.OF_COSTS)


def estimate(job: EvaluationJob, outcome: FoldResults) -> list[Estimate]:
    """The built-in scores, and those of the scorers."""
    folds, truth, n_tests = job.folds, job.data.truth, len(job.folds.tested)
    rows = np.append(folds.tested, np.arange(len(truth))) if folds.training_share else folds.tested
    weights = None if job.data.weights is None else job.data.weights[rows] / job.data.weights.max()
    terms, formulas = _terms(truth[rows], outcome.predictions, weights, n_tests, job.data.classes is not None)
    units = folds.tested if folds.groups is None else folds.groups[folds.tested]
    means = _Means(terms, folds.starts, units, folds.training_share, weights)
    found = [means.estimate(name, formulas[name]) for name in NAMES[job.data.task]]
    for name in job.scorers:
        scores = outcome.scores[name]
        starts = np.arange(len(scores) if folds.training_share else len(scores) + 1)
        own = _Means(np.array([scores]), starts, None, folds.training_share).estimate(name, lambda means: means[0])
        if name in job.pooled:
            has_interval = not has_rare_class(folds, job.data.labels)
            own = replace(own, of_folds=np.full(len(folds), np.nan), has_interval=has_interval)
        found.append(own)
    return found


def answers_of(job: EvaluationJob, outcome: FoldResults) -> measures.Answers:
    """Of a job with a decision: for the tested rows, and then for any training rows."""
    assert job.decision is not None
    folds, data, positive = job.folds, job.data, job.decision.positive
    rows = np.append(folds.tested, np.arange(data.n_rows)) if folds.training_share else folds.tested
    scores, predicted = np.concatenate(outcome.positive_scores), outcome.predictions == positive
    sizes = list(map(len, outcome.positive_scores))
    decided = scores >= np.repeat(outcome.thresholds, sizes) if outcome.thresholds else predicted
    weights = np.ones(len(rows)) if data.weights is None else data.weights[rows] / data.weights.max()
    return measures.Answers(data.truth[rows] == positive, predicted, scores, weights, decided)


def estimate_decision(
    answers: measures.Answers, folds: Folds, labels: np.ndarray, probabilities: bool, costs: np.ndarray | None
) -> list[Estimate]:
    """The measures of two classes."""
    n_tests = len(folds.tested)
    if len(folds) == 1:  # a holdout has no folds to differ, but its parts do
        pieces = random_parts(folds.tested if folds.groups is None else folds.groups[folds.tested])
        tested = measures.measure(answers.take(pieces.tested), pieces, probabilities, costs)
        tested = {name: own._replace(of_folds=own.parts.mean(keepdims=True)) for name, own in tested.items()}
    else:
        tested = measures.measure(answers.take(slice(n_tests)), folds, probabilities, costs)
    if folds.has_one_model:  # no threshold was chosen, so it is the same as the cost
        tested.pop("untuned_cost", None)
    training = {}
    if folds.training_share:
        everything = Folds("training", folds.n_rows, np.arange(folds.n_rows), np.array([0, folds.n_rows]))
        training = measures.measure(answers.take(slice(n_tests, None)), everything, probabilities, costs)
    found, is_rare = [], has_rare_class(folds, labels)
    for name, (parts, of_folds) in tested.items():
        terms = np.append(parts, training[name].parts) if training else parts
        means = _Means(terms[None], np.arange(len(parts) + 1), None, folds.training_share)
        own = replace(means.estimate(name, lambda means: means[0]), of_folds=of_folds)
        if is_rare:  # a handful of rows cannot show how far off it may be
            own = replace(own, without_fold=own.without_fold * np.nan, has_interval=False)
        found.append(own)
    return found


def _terms(
    actual: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None, n_tests: int, classes: bool
) -> tuple[np.ndarray, dict[str, Formula]]:
    if classes:
        hits = (actual == predicted)[None].astype(np.float64)
        return hits, {"accuracy": lambda means: means[0], "error": lambda means: 1 - means[0]}
    terms, shifted = np.empty((4, len(actual))), actual - actual[0]  # so that a constant's deviations are exactly zero
    centre = np.average(shifted[:n_tests], weights=None if weights is None else weights[:n_tests])
    terms[0], terms[1] = abs(predicted - actual), abs(shifted - centre)
    units = np.ldexp(0.5, np.frexp(terms[:2].max(axis=1))[1])  # keep the squares in range
    terms[:2] /= units[:, None]
    np.square(terms[:2], out=terms[2:])

    def relative(errors: np.ndarray, deviations: np.ndarray) -> np.ndarray:
        return np.where(errors > 0, errors / deviations * (units[0] / units[1]), 0)

    return terms, {
        "MAE": lambda means: means[0] * units[0],
        "MSE": lambda means: means[2] * units[0] * units[0],
        "RMSE": lambda means: np.sqrt(means[2]) * units[0],
        "RSE": lambda means: relative(means[2], means[3]) * (units[0] / units[1]),
        "RAE": lambda means: relative(means[0], means[1]),
    }


class _Means:
    """The means of terms: over all, in each fold, and without each fold or unit. Any training rows' terms come last."""

    def __init__(
        self,
        terms: np.ndarray,
        starts: np.ndarray,
        units: np.ndarray | None,
        training_share: float,
        weights: np.ndarray | None = None,
    ) -> None:
        if weights is not None:  # a weighted mean is a ratio of two means
            terms = np.vstack([terms * weights, weights])
        n_tests, sizes = starts[-1], np.diff(starts)
        tested, sums = terms[:, :n_tests], np.add.reduceat(terms[:, :n_tests], starts[:-1], axis=1)
        total = tested.sum(axis=1, keepdims=True)

        def weighted(means: np.ndarray) -> np.ndarray:
            with np.errstate(all="ignore"):
                return means if weights is None else means[:-1] / means[-1]

        training = weighted(terms[:, n_tests:].mean(axis=1, keepdims=True)) if training_share else 0.0

        def blend(means: np.ndarray) -> np.ndarray:
            means = weighted(means)
            return (1 - training_share) * means + training_share * training if training_share else means

        def without(sums: np.ndarray, sizes: np.ndarray | int) -> np.ndarray:
            if sums.shape[1] < 2:
                return sums[:, :0]
            rest = total - sums
            rest /= n_tests - sizes
            return blend(rest if units is None else np.maximum(rest, 0, out=rest))

        counts = np.zeros(0, int) if units is None else np.bincount(units)
        if units is None:
            without_unit = tested[:, :0]
        elif counts.max() == 1:
            without_unit = without(tested, 1)
        else:
            unit_sums = np.array([np.bincount(units, own)[counts > 0] for own in tested])
            without_unit = without(unit_sums, counts[counts > 0])
        self.parts = blend(total / n_tests), blend(sums / sizes), without(sums, sizes), without_unit

    def estimate(self, name: str, formula: Formula) -> Estimate:
        with np.errstate(all="ignore"):
            value, of_folds, without_fold, without_unit = map(formula, self.parts)
        return Estimate(name, float(value[0]), of_folds, without_fold, without_unit)


def _jackknife_error(scores: np.ndarray) -> float:
    if len(scores) < 2:
        return 0.0
    with np.errstate(invalid="ignore"):
        deviations = scores - scores[0]
        deviations -= deviations.mean()
    largest = max(deviations.max(), -deviations.min())
    if not 0 < largest < math.inf:
        return 0.0 if largest == 0 else math.inf
    deviations /= largest
    return float(largest * math.sqrt(np.einsum("i,i", deviations, deviations) * (1 - 1 / len(scores))))


def _standard_error(
    without_fold: np.ndarray, without_unit: np.ndarray, folds: Folds, corrected: bool = True
) -> StandardError:
    """Never less than the rows alone imply, as a few folds may agree by chance."""
    count = len(without_fold) or len(without_unit)
    overlap = folds.overlap if corrected else 0.0
    tests_per_row = max(1, len(folds.tested) / folds.n_rows)
    by_fold = _jackknife_error(without_fold) * math.sqrt(tests_per_row + len(folds) * overlap)
    by_unit = _jackknife_error(without_unit) * math.sqrt(1 + overlap)
    # The score on training rows is no surer than that on the others.
    return StandardError(max(by_fold, by_unit) / (1 - folds.training_share) if count else math.nan, count - 1)


def summary_line(score: Estimate, folds: Folds, level: float) -> dict[str, float]:
    """The estimate, its interval and its standard error."""
    value, error = score.value, _standard_error(score.without_fold, score.without_unit, folds, not folds.jackknife)
    if not score.has_interval:
        error = error._replace(size=math.nan)
    extras = {}
    if folds.jackknife:
        bias = (len(folds) - 1) * float(np.mean(score.without_fold - value)) if math.isfinite(value) else 0.0
        if score.name not in ("RMSE", "RSE", "RAE") or not math.isfinite(bias):  # a mean has no bias
            bias = 0.0
        extras["bias"] = bias
        if bias:
            value = max(value - bias, 0.0)
    lower, upper = _interval(score, value, error, level)
    return {"estimate": value, "lower": lower, "upper": upper, "std_error": error.size} | extras


def _interval(score: Estimate, value: float, error: StandardError, level: float) -> tuple[float, float]:
    if math.isnan(error.size):
        return math.nan, math.nan
    t = -float(special.stdtrit(error.df, (1 - level) / 2))
    if score.name in _SHARES:  # Wilson's, for as many independent rows as would have this standard error
        spread = value * (1 - value)
        t2_over_n = t * t * (error.size**2 / spread if spread and error.size else 1 / max(len(score.without_unit), 1))
        centre, half_width = value + t2_over_n / 2, math.sqrt(t2_over_n * spread + t2_over_n * t2_over_n / 4)
        return min(max((centre - half_width) / (1 + t2_over_n), 0), value), max(
            min((centre + half_width) / (1 + t2_over_n), 1), value
        )
    if score.name in _LOSSES:  # these are positive and skewed, so their logarithms are nearer to normal
        factor = math.exp(min(t * error.size / value, 700)) if 0 < value < math.inf else 1.0
        return value / factor, value * factor
    ranges = (ends for names, ends in _RANGES.items() if score.name.startswith(names) and ends[0] <= value <= ends[1])
    least, most = next(ranges, (-math.inf, math.inf))
    return max(value - t * error.size, least), min(value + t * error.size, most)


def paired_p_value(first: Estimate, second: Estimate, folds: Folds) -> float:
    """Two-sided, by the corrected resampled t test."""
    with np.errstate(invalid="ignore"):
        differences = first.without_fold - second.without_fold, first.without_unit - second.without_unit
    gap, error = abs(first.value - second.value), _standard_error(*differences, folds)
    is_rounding = not gap > 1e-12 * min(abs(first.value), abs(second.value))
    if is_rounding or not error.size < math.inf:
        return 1.0
    if error.size <= 1e-9 * gap:  # every fold shows the same gap, which a few may do by chance: count their signs
        return 0.5**error.df
    return 2 * float(special.stdtr(error.df, -gap / error.size))


def against_best(names: list[str], p_value: Callable[[str, str], float]) -> dict[str, float]:
    """The p-value of each model against the first.

    The best was picked after seeing the scores, so any pair might have been tested: Holm's method allows for all.
    """
    pairs = [(first, second) for place, first in enumerate(names) for second in names[place + 1 :]]
    adjusted = holm(np.array([p_value(*pair) for pair in pairs]))
    return dict(zip(names[1:], adjusted.tolist(), strict=False))


def holm(p_values: np.ndarray) -> np.ndarray:
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.minimum(np.maximum.accumulate(p_values[order] * np.arange(len(p_values), 0, -1)), 1)
    return adjusted
