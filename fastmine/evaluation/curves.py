"""ROC, precision-recall, lift and calibration curves, as points that pictures and pages both draw."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastmine.core import parameters
from fastmine.core.style import COLOURS, short
from fastmine.evaluation import text
from fastmine.evaluation.measures import Answers, separate_folds

_STEPS = np.linspace(0, 1, 201)
_BINS = 10


class Kind(NamedTuple):
    title: str
    x: str
    y: str
    measure: str  # that sums the curve up


KINDS = {
    "roc": Kind("ROC", "false positive rate", "true positive rate", "AUC"),
    "precision-recall": Kind("Precision and recall", "recall", "precision", "average_precision"),
    "lift": Kind("Lift", "share of rows, likeliest first", "lift", ""),
    "calibration": Kind("Calibration", "predicted probability", "share of positives", "Brier"),
}


class Line(NamedTuple):
    name: str
    figure: str  # the curve's measure
    colour: str
    x: np.ndarray
    y: np.ndarray


class Chart(NamedTuple):
    kind: Kind
    lines: list[Line]
    guide: tuple[float, float]  # the heights at 0 and 1 of guessing, or of perfect calibration
    top: float
    has_dots: bool


def has_curves(evaluation: Any) -> bool:
    return evaluation._answers is not None and evaluation._answers.has_both_classes


def curve_table(evaluation: Any, kind: str) -> pd.DataFrame:
    x, y = _points(evaluation, kind)
    return pd.DataFrame({KINDS[kind].x: x, KINDS[kind].y: y})


def charts(evaluations: list[Any], kind: str) -> list[Chart]:
    """One chart, or "all" that can be had, of as many of the models as there are colours."""
    if not evaluations:
        raise ValueError("Every model failed, so there is no curve.")
    # Among others, the baseline is what the dashed line shows.
    shown = ([one for one in evaluations if one.model != "baseline"] or evaluations)[: len(COLOURS)]
    if kind != "all":
        return [_chart(shown, kind)]
    return [_chart(shown, own) for own in KINDS if own != "calibration" or any(one._has_probabilities for one in shown)]


def _chart(evaluations: list[Any], kind: str) -> Chart:
    lines = []
    skips = kind == "calibration" and any(one._has_probabilities for one in evaluations)
    for one, colour in zip(evaluations, COLOURS, strict=False):
        if one._has_probabilities or not skips:
            x, y = _points(one, kind)
            figure = text.figure(one.scores["estimate"].get(KINDS[kind].measure, np.nan))
            lines.append(Line(short(one.model, 30), figure, colour, x, y))
    share = _share(evaluations[0]._answers)
    guide = {"precision-recall": (share, share), "lift": (1.0, 1.0)}.get(kind, (0.0, 1.0))
    top = max(1.0, *(1.05 * line.y.max() for line in lines)) if kind == "lift" else 1.0
    return Chart(KINDS[kind], lines, guide, top, kind == "calibration")


def _points(evaluation: Any, kind: str) -> tuple[np.ndarray, np.ndarray]:
    if kind not in KINDS:
        parameters.refuse("curve", kind, f"one of {', '.join(map(repr, KINDS))}")
    if not has_curves(evaluation):
        raise ValueError("Curves need two classes, and a run that kept their probabilities: name a positive class.")
    if kind == "calibration":
        if not evaluation._has_probabilities:
            raise ValueError(f"A calibration curve needs probabilities, which {evaluation.model} does not give.")
        return _calibration(evaluation._answers)
    # As with AUC, the folds' curves are averaged, since each fold's model has a scale of its own.
    folds = separate_folds(evaluation._answers, evaluation.folds) or [evaluation._answers]
    x = _STEPS if kind == "roc" else _STEPS[2:]
    y = np.mean([_heights(fold, kind, x) for fold in folds], axis=0)
    return (np.append(0, x), np.append(0, y)) if kind == "roc" else (x, y)


def _heights(answers: Answers, kind: str, x: np.ndarray) -> np.ndarray:
    from sklearn.metrics import roc_curve

    false, true, _ = roc_curve(answers.actual, answers.scores, sample_weight=answers.weights, drop_intermediate=False)
    if kind == "roc":
        return np.interp(x, false, true)
    share = _share(answers)
    called = share * true + (1 - share) * false  # the share of rows that are called positive
    if kind == "lift":
        return np.interp(x, called, true) / x
    reached = np.searchsorted(true, x)  # precision moves in steps: a straight line between two would flatter it
    return share * true[reached] / called[reached]


def _calibration(answers: Answers) -> tuple[np.ndarray, np.ndarray]:
    """Over bins of equal width. One with few rows would be noise, so it joins the next."""
    bins = np.minimum((answers.scores * _BINS).astype(np.intp), _BINS - 1)
    terms = answers.weights, answers.weights * answers.scores, answers.weights * answers.actual, answers.weights > 0
    sums = np.transpose([np.bincount(bins, own, _BINS) for own in terms])
    merged = [sums[0]]
    for own in sums[1:]:
        if merged[-1][-1] < 2 * _BINS:
            merged[-1] = merged[-1] + own
        else:
            merged.append(own)
    if len(merged) > 1 and merged[-1][-1] < 2 * _BINS:
        merged[-2:] = [merged[-2] + merged[-1]]
    weight, predicted, positive, _ = np.transpose(merged)
    return predicted / weight, positive / weight


def _share(answers: Answers) -> float:
    return float(np.average(answers.actual, weights=answers.weights))
