"""The measures of a decision between two classes, by scikit-learn's metrics, from the predictions that a run kept.

AUC and average precision are averaged over the folds, as each fold's model has a scale of its own. The others pool all
predictions, so that precision and recall agree with the confusion matrix.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastmine.evaluation.folds import Folds
from fastmine.evaluation.scorers import MOST_BLOCKS

OF_RANKS = ("AUC", "average_precision")
OF_PROBABILITIES = ("log_loss", "Brier")
OF_CLASSES = ("precision", "recall", "F1")
OF_COSTS = ("cost", "untuned_cost")
NAMES = (*OF_RANKS, *OF_PROBABILITIES, *OF_CLASSES, *OF_COSTS)


class Answers(NamedTuple):
    """A model's answers for some rows. True stands for the positive class."""

    actual: np.ndarray
    predicted: np.ndarray
    scores: np.ndarray  # the higher, the likelier the positive class
    weights: np.ndarray
    decided: np.ndarray  # by the threshold that was chosen for the costs

    def take(self, rows: Any) -> "Answers":
        return Answers(*(part[rows] for part in self))

    @property
    def has_both_classes(self) -> bool:
        return bool(self.weights[self.actual].any() and self.weights[~self.actual].any())


class Measure(NamedTuple):
    parts: np.ndarray  # their mean is the measure, and their spread gives its standard error
    of_folds: np.ndarray  # each fold's own; NaN if it has none


def measure(answers: Answers, folds: Folds, probabilities: bool, costs: np.ndarray | None) -> dict[str, Measure]:
    """Each measure that can be had. The folds' answers lie end to end."""
    n_folds = len(folds)
    n_blocks = min(n_folds, MOST_BLOCKS)
    blocks = np.repeat(np.arange(n_folds) % n_blocks, folds.sizes)
    parts = [answers.take(blocks == block) for block in range(n_blocks)]
    found = _of_ranks(answers, folds, blocks) if answers.has_both_classes else {}
    if probabilities:
        found |= _pooled(OF_PROBABILITIES, [_losses(part) for part in parts], _means, n_folds)
    if answers.weights[answers.actual].any():  # without a positive row, there is nothing to recall
        found |= _pooled(OF_CLASSES, [_cells(part, part.predicted) for part in parts], _of_classes, n_folds)
    if costs is not None:
        found |= _pooled(OF_COSTS, [_costs(part, costs) for part in parts], _means, n_folds)
    return found


def separate_folds(answers: Answers, folds: Folds) -> list[Answers] | None:
    """Each fold's answers, if each has its own model and both classes, and so is judged alone."""
    if folds.has_one_model:
        return None
    parts = []
    for start, stop in itertools.pairwise(folds.starts):
        parts.append(answers.take(slice(start, stop)))
        if not parts[-1].has_both_classes:
            return None
    return parts


def _of_ranks(answers: Answers, folds: Folds, blocks: np.ndarray) -> dict[str, Measure]:
    from sklearn.metrics import average_precision_score, roc_auc_score

    def both(part: Answers) -> np.ndarray:
        metrics = roc_auc_score, average_precision_score
        return np.array([metric(part.actual, part.scores, sample_weight=part.weights) for metric in metrics])

    if separate := separate_folds(answers, folds):
        return {
            name: Measure(own, own) for name, own in zip(OF_RANKS, np.transpose([*map(both, separate)]), strict=True)
        }
    whole, rests = both(answers), (answers.take(blocks != block) for block in range(blocks.max() + 1))
    parts = _pseudo_values(whole, np.array([both(rest) if rest.has_both_classes else whole for rest in rests]))
    return {name: Measure(own, np.full(len(folds), np.nan)) for name, own in zip(OF_RANKS, parts.T, strict=True)}


def _pooled(
    names: tuple[str, ...], sums: list[np.ndarray], formula: Callable[[np.ndarray], np.ndarray], n_folds: int
) -> dict[str, Measure]:
    """Measures that are a formula of sums over the rows. `sums` has those of each block of folds."""
    total = np.sum(sums, axis=0)

    def of(own: np.ndarray) -> np.ndarray:
        return formula(own) if own.any() else np.full(len(names), np.nan)

    whole = of(total)
    without = np.array([of(total - own) for own in sums])
    parts = _pseudo_values(whole, np.where(np.isnan(without), whole, without))
    of_folds = np.array([*map(of, sums)]) if len(sums) == n_folds else np.full((n_folds, len(names)), np.nan)
    return {name: Measure(parts[:, at], of_folds[:, at]) for at, name in enumerate(names)}


def _pseudo_values(whole: np.ndarray, without: np.ndarray) -> np.ndarray:
    """The jackknife's, centred on the measure of all rows. `without` has the measure with each block left out."""
    return whole - (len(without) - 1) * (without - without.mean(axis=0))


def _means(sums: np.ndarray) -> np.ndarray:
    """The last sum is that of the weights."""
    return sums[:-1] / sums[-1]


def _losses(part: Answers) -> np.ndarray:
    from sklearn.metrics import brier_score_loss, log_loss

    if not (weight := part.weights.sum()):
        return np.zeros(3)
    logarithmic = log_loss(part.actual, part.scores, sample_weight=part.weights, labels=[False, True])
    squared = brier_score_loss(part.actual, part.scores, sample_weight=part.weights, pos_label=True)
    return weight * np.array([logarithmic, squared, 1])


def _cells(part: Answers, predicted: np.ndarray) -> np.ndarray:
    """The confusion matrix, line after line."""
    return np.bincount(2 * part.actual + predicted, part.weights, minlength=4)


def _of_classes(cells: np.ndarray) -> np.ndarray:
    """Four weighted rows stand for all, which spares a pass over them."""
    from sklearn.metrics import precision_recall_fscore_support

    options = {"sample_weight": cells, "average": "binary", "zero_division": 0}
    return np.array(precision_recall_fscore_support([0, 0, 1, 1], [0, 1, 0, 1], **options)[:3])


def _costs(part: Answers, costs: np.ndarray) -> np.ndarray:
    totals = [_cells(part, predicted) @ costs.ravel() for predicted in (part.decided, part.predicted)]
    return np.array([*totals, part.weights.sum()])
