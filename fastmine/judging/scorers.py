"""scikit-learn's scorers: fold by fold, or on all predictions together where single folds would mislead."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from fastmine import parameters
from fastmine.judging.folds import Folds
from fastmine.judging.rows import Data

Scorer = Callable[..., float]
_MOST_BLOCKS = 30  # of folds, each of which costs a pass over all predictions


def check_scorer(scorer: Scorer) -> None:
    if next(iter(inspect.signature(scorer).parameters), None) == "y_true":
        name = getattr(scorer, "__name__", "metric")
        raise parameters.ParameterError(f"scoring takes a scorer, not a metric. Give make_scorer({name}).")


def needs_probabilities(scorer: Scorer | None) -> bool:
    return "predict_proba" in getattr(scorer, "_response_method", ())


def needs_pooling(scorer: Scorer | None, folds: Folds, labels: np.ndarray | None) -> bool:
    """Whether a fold has one row or lacks a class. Its F1, say, would then measure something else."""
    if getattr(scorer, "_response_method", None) != "predict" and not needs_probabilities(scorer):
        return False  # it may ask anything of the model
    if labels is None:
        return bool(folds.sizes.min() == 1)
    n_classes = len(np.unique(labels[folds.tested]))
    return any(len(np.unique(labels[folds.test(fold)])) < n_classes for fold in range(len(folds)))


def apply(scorer: Scorer, model: Any, X: Any, y: Any, data: Data, rows: np.ndarray) -> float:
    if not np.isfinite(score := float(scorer(model, X, y, **data.weighting(rows)))):
        raise ValueError(f"The score is {score}. A fold may be too small for it, or lack a class.")
    return score


def of_fold(scorer: Scorer, model: Any, data: Data, rows: np.ndarray) -> float:
    X, n_classes = data.inputs(rows), len(getattr(model, "classes_", ()))
    if needs_probabilities(scorer) and data.classes is not None and n_classes > len(data.classes):
        # C4.5 keeps declared classes that no row has, and a scorer would take two classes for three.
        model, X = _EchoClasses(data.classes), data.encode_probabilities(model, X, len(rows))
    return apply(scorer, model, X, data.targets(rows), data, rows)


def pooled_scores(scorer: Scorer, data: Data, folds: Folds, answers: np.ndarray) -> list[float]:
    """Stand-ins for the folds' scores, whose mean is the score of all answers. That of any training rows follows.

    A fold's share of the shortfall is what the score would gain if its answers were right.
    """
    echo = _EchoNumbers() if data.classes is None else _EchoClasses(data.classes)

    def score(answers: np.ndarray, rows: np.ndarray) -> float:
        return apply(scorer, echo, answers, data.targets(rows), data, rows)

    tested, training = np.split(answers, [len(folds.tested)])
    truth, whole, n_blocks = data.truth[folds.tested], score(tested, folds.tested), min(len(folds), _MOST_BLOCKS)
    right = truth if answers.ndim == 1 else truth[:, None] == np.arange(answers.shape[1])
    blocks = np.repeat(np.arange(len(folds)) % n_blocks, folds.sizes).reshape(-1, *[1] * (answers.ndim - 1))
    with warnings.catch_warnings(action="ignore"):  # the whole has given them
        mended = np.array([score(np.where(blocks == at, right, tested), folds.tested) for at in range(n_blocks)])
    scores = (whole - n_blocks * (mended - mended.mean())).tolist()
    return [*scores, score(training, np.arange(data.n_rows))] if len(training) else scores


class _EchoNumbers(RegressorMixin, BaseEstimator):
    """A model whose input is its answer, as a scorer insists on asking one."""

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X


class _EchoClasses(ClassifierMixin, BaseEstimator):
    def __init__(self, classes: np.ndarray) -> None:
        self.classes = self.classes_ = classes

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_.take(X)

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return X
