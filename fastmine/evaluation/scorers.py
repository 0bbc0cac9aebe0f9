"""scikit-learn's scorers: fold by fold, or on all predictions together where single folds would mislead."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from fastmine.core import parameters
from fastmine.core.protocols import gives_probabilities
from fastmine.evaluation.decisions import rarer_class
from fastmine.evaluation.folds import Folds
from fastmine.evaluation.rows import EvaluationData

Scorer = Callable[..., float]
MOST_BLOCKS = 30  # of folds, each of which costs a pass over all predictions
_FEWEST_ROWS_OF_A_CLASS = 5


def check_scorer(scorer: Scorer) -> None:
    if next(iter(inspect.signature(scorer).parameters), None) == "y_true":
        name = getattr(scorer, "__name__", "metric")
        raise parameters.ParameterError(f"scoring takes a scorer, not a metric. Give make_scorer({name}).")


def needs_probabilities(scorer: Scorer | None) -> bool:
    return "predict_proba" in getattr(scorer, "_response_method", ())


def with_positive_class(scorer: Scorer, data: EvaluationData, chosen: int | None = None) -> Scorer:
    """A scorer such as F1 takes the label 1 for the positive class. It gets the chosen one, or the rarer if it must."""
    if data.classes is None or len(data.classes) != 2 or not _asks_only_answers(scorer):
        return scorer
    relabelled = _Relabelled(scorer, data.classes[rarer_class(data) if chosen is None else chosen])
    is_needed = chosen is not None or not _takes(scorer, data.classes)
    return relabelled if is_needed and _takes(relabelled, data.classes) else scorer


def positive_class(scorer: Scorer | None) -> Any:
    return plain_label(scorer.positive) if isinstance(scorer, _Relabelled) else None


def plain_label(label: Any) -> Any:
    return label.item() if isinstance(label, np.str_ | np.number | np.bool_) else label


def _takes(scorer: Scorer, classes: np.ndarray) -> bool:
    """Whether it can score two classes. A scorer does not tell which it counts as positive, except by refusing."""
    try:
        with warnings.catch_warnings(action="ignore"):
            scorer(_IdentityClassifier(classes), np.eye(2) if needs_probabilities(scorer) else np.arange(2), classes)
    except (ValueError, TypeError):
        return False
    return True


def _asks_only_answers(scorer: Scorer | None) -> bool:
    """Whether it needs just predictions or probabilities. Another may ask anything of the model."""
    return getattr(scorer, "_response_method", None) == "predict" or needs_probabilities(scorer)


def needs_pooling(scorer: Scorer | None, folds: Folds, labels: np.ndarray | None) -> bool:
    """Whether a fold has one row or lacks a class. Its F1, say, would then measure something else."""
    if not _asks_only_answers(scorer):
        return False
    if labels is None:
        return bool(folds.sizes.min() == 1)
    return lacks_a_class(folds, labels)


def lacks_a_class(folds: Folds, labels: np.ndarray) -> bool:
    n_classes = len(np.unique(labels[folds.tested]))
    return any(len(np.unique(labels[folds.test(fold)])) < n_classes for fold in range(len(folds)))


def apply(scorer: Scorer, model: Any, X: Any, y: Any, data: EvaluationData, rows: np.ndarray) -> float:
    if not np.isfinite(score := float(scorer(model, X, y, **data.weighting(rows)))):
        raise ValueError(f"The score is {score}. A fold may be too small for it, or lack a class.")
    return score


def of_fold(scorer: Scorer, model: Any, data: EvaluationData, rows: np.ndarray) -> float:
    X, n_classes = data.inputs(rows), len(getattr(model, "classes_", ()))
    if needs_probabilities(scorer) and data.classes is not None and n_classes > len(data.classes):
        # C4.5 keeps declared classes that no row has, and a scorer would take two classes for three.
        model, X = _IdentityClassifier(data.classes), data.encode_probabilities(model, X, len(rows))
    return apply(scorer, model, X, data.targets(rows), data, rows)


def pooled_scores(scorer: Scorer, data: EvaluationData, folds: Folds, answers: np.ndarray) -> list[float]:
    """Stand-ins for the folds' scores, whose mean is the score of all answers. That of any training rows follows.

    They are the jackknife's pseudo-values, from the score without each fold. But that takes a very rare class that is
    always right for certain. A fold's share of the shortfall is then what the score would gain if its answers were
    right, which varies too much: safe for a test, and of no use for an interval.
    """
    identity = _IdentityRegressor() if data.classes is None else _IdentityClassifier(data.classes)

    def score(answers: np.ndarray, rows: np.ndarray) -> float:
        return apply(scorer, identity, answers, data.targets(rows), data, rows)

    tested, training = np.split(answers, [len(folds.tested)])
    whole, n_blocks = score(tested, folds.tested), min(len(folds), MOST_BLOCKS)
    blocks = np.repeat(np.arange(len(folds)) % n_blocks, folds.sizes)
    truth, is_rare = data.truth[folds.tested], has_rare_class(folds, data.labels)
    right = truth if answers.ndim == 1 else truth[:, None] == np.arange(answers.shape[1])

    def without(block: int) -> float:
        kept = blocks != block
        if data.labels is not None:  # a class that no other fold has stays, or the score would be another measure
            kept |= ~np.isin(truth, truth[kept])
        return score(tested[kept], folds.tested[kept]) if np.count_nonzero(kept) > 1 else whole

    def corrected(block: int) -> float:
        return score(np.where(blocks == block, right.T, tested.T).T, folds.tested)

    with warnings.catch_warnings(action="ignore"):  # the whole has given them
        changed = np.array(list(map(corrected if is_rare else without, range(n_blocks))))
    scores = (whole - (n_blocks if is_rare else n_blocks - 1) * (changed - changed.mean())).tolist()
    return [*scores, score(training, np.arange(data.n_rows))] if len(training) else scores


def has_rare_class(folds: Folds, labels: np.ndarray | None) -> bool:
    """Whether a tested class has too few rows to tell how far its part of a pooled score may be off."""
    if labels is None:
        return False
    return bool(np.unique(labels[np.unique(folds.tested)], return_counts=True)[1].min() < _FEWEST_ROWS_OF_A_CLASS)


class _Relabelled:
    """A scorer that sees the class `positive` as 1, and the other as 0."""

    def __init__(self, scorer: Any, positive: Any) -> None:
        self.scorer, self.positive, self._response_method = scorer, positive, scorer._response_method

    def __call__(self, model: Any, X: Any, y: Any, **weighting: Any) -> float:
        return self.scorer(_AsZeroOrOne(model, self.positive), X, _is(y, self.positive), **weighting)


class _AsZeroOrOne(ClassifierMixin, BaseEstimator):
    classes_ = np.arange(2)

    def __init__(self, model: Any, positive: Any) -> None:
        self.model, self.positive = model, positive

    def predict(self, X: Any) -> np.ndarray:
        return _is(self.model.predict(X), self.positive)

    @available_if(lambda self: gives_probabilities(self.model))
    def predict_proba(self, X: Any) -> np.ndarray:
        share = self.model.predict_proba(X) @ _is(self.model.classes_, self.positive)
        return np.column_stack([1 - share, share])

    @available_if(lambda self: hasattr(self.model, "decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        return self.model.decision_function(X) * (1 if self.model.classes_[-1] == self.positive else -1)


def _is(labels: Any, positive: Any) -> np.ndarray:
    return (np.asarray(labels) == positive).astype(int)


class _IdentityRegressor(RegressorMixin, BaseEstimator):
    """A model whose input is its answer, as a scorer insists on asking one."""

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X


class _IdentityClassifier(ClassifierMixin, BaseEstimator):
    def __init__(self, classes: np.ndarray) -> None:
        self.classes = self.classes_ = classes

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_.take(X)

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return X
